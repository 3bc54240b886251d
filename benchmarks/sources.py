"""Downloads the outside suites that 3rdparty/manifest.json lists."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from benchmarks.backends import PROJECT

DEFAULT_FOLDER = PROJECT / "3rdparty"
MANIFEST = json.loads((DEFAULT_FOLDER / "manifest.json").read_text())["sources"]


def fetch(source: str, folder: Path = DEFAULT_FOLDER) -> Path:
    """The folder that holds `source`, downloaded first if it is not there."""
    target = folder.resolve() / source
    if target.is_dir():
        return target
    entry = MANIFEST[source]
    print(f"Downloading {entry['name']} {entry['version']} to {target}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive = _download(entry["name"], entry["version"], entry["sha256"], Path(scratch))
        unpack(archive, entry["sha256"], entry["keep"], Path(scratch) / source)
        (Path(scratch) / source).rename(target)
    return target


def _download(name: str, version: str, sha256: str, scratch: Path) -> Path:
    # pip runs the archive's build backend to read its metadata, so pip checks the hash as well.
    requirement = scratch / "requirements.txt"
    requirement.write_text(f"{name}=={version} --hash=sha256:{sha256}\n")
    options = ["--quiet", "--no-deps", "--ignore-requires-python", "--no-binary", name, "--dest", str(scratch)]
    if subprocess.run([sys.executable, "-m", "pip", "download", *options, "-r", str(requirement)]).returncode:
        raise SystemExit(f"pip could not download {name} {version}. Without a network, pass --sources FOLDER.")
    return next(scratch.glob("*.tar.gz"))


def unpack(archive: Path, sha256: str, keep: Sequence[str], target: Path) -> None:
    """Write the regular files under the top-level entries `keep` of a source distribution to `target`."""
    found = hashlib.sha256(archive.read_bytes()).hexdigest()
    if found != sha256:
        raise SystemExit(f"{archive.name} has sha256 {found}, but the manifest says {sha256}.")
    with tarfile.open(archive) as tar:
        for member in tar:
            parts = PurePosixPath(member.name).parts[1:]
            if member.isfile() and parts and parts[0] in keep and ".." not in parts:
                content = tar.extractfile(member)
                assert content is not None
                path = target.joinpath(*parts)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
