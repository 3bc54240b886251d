"""`tilelang-cutedsl bundle`."""

from __future__ import annotations

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tilelang_cutedsl import bundle, options
from tilelang_cutedsl.errors import SetupError, attempting
from tilelang_cutedsl.toolchain import scratch


def run_recording(command: Sequence[str], folder: Path, arch: str | None) -> int:
    """Run a command with the backend on, recording into `folder`, and return its exit status."""
    variables = {"TILELANG_TARGET": "cutedsl", "TILELANG_CUTEDSL_RECORD": str(folder.absolute())}
    if arch:
        variables["TILELANG_CUTEDSL_ARCH"] = arch
    with attempting(f"run {command[0]}"):
        return subprocess.run(command, env=options.child_environment(**variables), check=False).returncode


def record(output: Path, arch: str | None, command: Sequence[str]) -> int:
    with attempting(f"write the bundle {output}"):  # Before the command, which may take hours.
        output.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=output.parent).close()
    if output.is_dir():
        raise SetupError(f"cannot write the bundle {output}: it is a folder")
    with scratch.folder() as folder:
        if status := run_recording(command, Path(folder), arch):
            raise SetupError(f"the command ended with status {status}, so {output} was not written")
        return pack(output, [Path(folder)])


def pack(output: Path, sources: Sequence[Path]) -> int:
    items: dict[str, bundle.Item] = {}
    records: dict[str, Any] = {}
    choices = []
    for source in sources:
        if source.is_dir():
            recording = bundle.Recording(source)
            items.update((item.key, item) for item, _ in recording.kernels())
            records.update(recording.records())
            choices += recording.choices()
        else:
            other = bundle.Bundle(source)
            for key, listing in other.kernels.items():
                items[key] = bundle.Item(key, listing.signature, other.artifact(key))
            records.update(other.records)
            choices += other.choices
    if not items:
        raise SetupError(
            "no kernel was recorded. Kernels that say target='cuda' need TILELANG_CUTEDSL_FORCE=1; "
            "otherwise run `tilelang-cutedsl doctor`."
        )
    bundle.write(output, items.values(), records, choices)
    print(f"wrote {output}: {len(items)} kernels, {len(records)} tuning records, {output.stat().st_size} bytes")
    return 0


def show(path: Path) -> int:
    contents = bundle.Bundle(path)
    print("built with", ", ".join(f"{name} {version}" for name, version in contents.toolchain.items()))
    for arch in contents.archs:
        for label, key in sorted(contents.labels(arch).items()):
            contents.artifact(key)
            print(f"{arch}  {label}  {contents.kernels[key].signature}")
        for label, choices in contents.tuned_functions(arch).items():
            print(*(f"{arch}  tuned  {label}{choice.describe()}" for choice in choices), sep="\n")
    for name in contents.records:
        print(f"record  {name}")
    return 0
