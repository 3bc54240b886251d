"""Downloads the outside suites that 3rdparty/manifest.json lists."""

from __future__ import annotations

import hashlib
import json
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from benchmarks.backends import PROJECT

DEFAULT_FOLDER = PROJECT / "3rdparty"
MANIFEST = json.loads((DEFAULT_FOLDER / "manifest.json").read_text())["sources"]


def fetch(source: str, folder: Path = DEFAULT_FOLDER) -> Path:
    """The folder that holds `source`, downloaded first if it is not there."""
    target = (folder / source).resolve()  # pytest names its cases wrongly under a link
    if target.is_dir():
        return target
    entry = MANIFEST[source]
    print(f"Downloading {entry['name']} {entry['version']} to {target}", file=sys.stderr)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        archive = _download(entry, Path(scratch))
        unpack(archive, entry["sha256"], entry["keep"], Path(scratch) / source, entry.get("keep_python_with"))
        (Path(scratch) / source).rename(target)
    return target


def _download(entry: Mapping[str, Any], scratch: Path) -> Path:
    # pip runs a source archive's build backend to read its metadata, so pip checks the hash as well.
    name, version, requirement = entry["name"], entry["version"], scratch / "requirements.txt"
    requirement.write_text(f"{name}=={version} --hash=sha256:{entry['sha256']}\n")
    options = ["--quiet", "--no-deps", "--ignore-requires-python", "--dest", str(scratch / "download")]
    if "wheel" in entry:  # the same file on every machine, since only its Python text is used
        options += ["--only-binary", name, "--python-version", "3.12", "--platform", entry["wheel"]]
    else:
        options += ["--no-binary", name]
    if subprocess.run([sys.executable, "-m", "pip", "download", *options, "-r", str(requirement)]).returncode:
        raise SystemExit(f"pip could not download {name} {version}. Without a network, pass --sources FOLDER.")
    return next((scratch / "download").iterdir())


def unpack(archive: Path, sha256: str, keep: Sequence[str], target: Path, keep_python_with: str | None = None) -> None:
    """Write to `target` the files and folders `keep`, and any Python file that holds the text `keep_python_with`."""
    found = hashlib.sha256(archive.read_bytes()).hexdigest()
    if found != sha256:
        raise SystemExit(f"{archive.name} has sha256 {found}, but the manifest says {sha256}.")
    for name, read in _files(archive):
        if name.is_absolute() or ".." in name.parts:
            continue
        is_listed = any(map(name.is_relative_to, keep))
        if is_listed or (keep_python_with and name.suffix == ".py" and keep_python_with.encode() in read()):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(read())


def _files(archive: Path) -> Iterator[tuple[PurePosixPath, Callable[[], bytes]]]:
    """The regular files of a wheel, or of a source distribution without their common first folder."""
    if archive.suffix == ".whl":
        with zipfile.ZipFile(archive) as wheel:
            for entry in wheel.infolist():
                if not entry.is_dir():
                    yield PurePosixPath(entry.filename), partial(wheel.read, entry)
    else:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.isfile() and (content := tar.extractfile(member)):
                    yield PurePosixPath(*PurePosixPath(member.name).parts[1:]), cache(content.read)
