"""`tilelang-cutedsl inspect`."""

from __future__ import annotations

import contextlib
import functools
import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tilelang_cutedsl import bundle, toolchain
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.cli.bundles import run_recording
from tilelang_cutedsl.errors import Error, SetupError
from tilelang_cutedsl.support import container, deep_stack
from tilelang_cutedsl.toolchain import sass
from tilelang_cutedsl.toolchain.cubin import describe_kernel

_ROW = "  {:8}{:>10}{:>13}{:>15}{:>14}{:>14}  {}"
_HEADING = _ROW.format("backend", "registers", "stack bytes", "local ld + st", "shared bytes", "instructions", "kernel")


def run(
    script: Path, script_arguments: Sequence[str], output: Path, kernel: str, compare: bool, arch: str | None
) -> int:
    with tempfile.TemporaryDirectory(prefix="tilelang-cutedsl-") as folder:
        status = run_recording([sys.executable, str(script), *script_arguments], Path(folder), arch)
        used = bundle.Recording(Path(folder)).kernels()
    if status:
        print(f"{script} ended with status {status}; showing what it compiled until then", file=sys.stderr)
    chosen = [(item, program) for item, program in used if kernel in item.artifact.name]
    if not chosen:
        raise SetupError(f"{script} compiled no kernel{f' with {kernel!r} in its name' if kernel else ''}")
    for item, program in chosen:
        kernel_folder = output / container.file_stem(item.artifact.name, item.key)
        deep_stack.run(functools.partial(_inspect, item, program, kernel_folder, compare))
    return 1 if status else 0


def _inspect(item: bundle.Item, program_json: str, folder: Path, compare: bool) -> None:
    # Not at the top: the other commands should not wait for TileLang to load.
    from tilelang_cutedsl.driver.program import Program
    from tilelang_cutedsl.driver.transcript import Transcript
    from tilelang_cutedsl.integration.reference import build_with_cuda

    artifact, program = item.artifact, Program.from_json(program_json)
    transcript = Transcript(program)
    compilation = transcript.compilation
    transcript.save(folder)
    toolchain.build(artifact.source, keep_dir=folder)
    (folder / "plan.json").write_text(json.dumps(artifact.plan, indent=1), encoding="utf-8")

    def show(
        backend: str, dynamic_shared: Mapping[str, Any], cubin: bytes, kernels: Sequence[KernelInfo], sass_file: str
    ) -> None:
        listing = _save_sass(cubin, folder / sass_file)
        for info in kernels:
            print(_row(backend, info, dynamic_shared[info.name], listing))

    print(f"\n{item.signature}\n  files in {folder}")
    for line in (*transcript.remarks(in_full=False), *transcript.warnings()):
        print(f"  {line}")
    print(_HEADING)
    ours = {facts.kernel.name: facts.geometry.shared_bytes for facts in compilation.facts}
    show("CuTeDSL", ours, artifact.binary.cubin, artifact.binary.kernels, "kernel.sass")
    if compare:
        try:
            source, cubin, theirs = build_with_cuda(program)
        except Exception as error:
            print(f"  The CUDA backend could not build it: {str(error).strip().splitlines()[:1]}")
            return
        (folder / "cuda.cu").write_text(source, encoding="utf-8")
        kernels = [describe_kernel(cubin, name, name) for name in theirs]
        show("CUDA", theirs, cubin, kernels, "cuda.sass")


def _save_sass(cubin: bytes, path: Path) -> str | None:
    try:
        listing = sass.disassemble(cubin)
    except Error as error:
        print(f"  {error}")
        return None
    path.write_text(listing, encoding="utf-8")
    return listing


def _row(backend: str, info: KernelInfo, dynamic_shared: object, listing: str | None) -> str:
    shared: object = f"{info.static_shared_bytes} + dynamic"
    with contextlib.suppress(TypeError):
        shared = info.static_shared_bytes + int(getattr(dynamic_shared, "value", dynamic_shared))  # type: ignore[call-overload]
    local: object = "-"
    total: object = "-"
    if listing is not None:
        opcodes = _opcodes(listing, info.symbol)
        local, total = sum(opcode in ("LDL", "STL") for opcode in opcodes), len(opcodes)
    return _ROW.format(backend, info.registers, info.local_bytes, local, shared, total, info.name)


def _opcodes(listing: str, symbol: str) -> list[str]:
    """Those of one kernel, without the padding at its end."""
    section = listing.partition(f"\n.text.{symbol}:")[2].partition(".section")[0]
    return [opcode for opcode in re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?\w+\s+)?(\w+)", section) if opcode != "NOP"]
