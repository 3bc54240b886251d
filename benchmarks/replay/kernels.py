"""The kernels to replay. Each is the JSON of a program: `func`, `out_idx`, `pass_configs`, `compile_flags`, `arch`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilelang_cutedsl.bundle import Recording


@dataclass(frozen=True)
class Kernel:
    label: str
    path: Path
    digest: str


def collect(sources: Sequence[Path], scratch: Path) -> list[Kernel]:
    """From JSON files, folders of them, and folders that TILELANG_CUTEDSL_RECORD has filled."""
    found = (kernel for source in sources for kernel in _in_source(source, scratch))
    return list({kernel.digest: kernel for kernel in found}.values())


def _in_source(source: Path, scratch: Path) -> Iterator[Kernel]:
    if source.is_file():
        yield _kernel(source.stem, source)
        return
    for path in sorted(source.rglob("*.json")):
        yield _kernel(str(path.relative_to(source).with_suffix("")), path)
    for item, program in Recording(source).kernels():
        path = scratch / f"{item.key}.json"
        path.write_text(program, encoding="utf-8")
        yield _kernel(f"{item.artifact.name}-{item.key[:10]}", path)


def _kernel(label: str, path: Path) -> Kernel:
    return Kernel(label, path.absolute(), hashlib.sha256(path.read_bytes()).hexdigest()[:20])
