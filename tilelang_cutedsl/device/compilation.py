"""Compile a module's launch function to a cubin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cutlass.cute as cute

from tilelang_cutedsl.device.trace import Target


@dataclass(frozen=True)
class Built:
    ptx: str
    cubin: bytes
    symbols: tuple[str, ...]
    """The kernels' names in the cubin, in the order that they are launched."""


def name_kernel(kernel: Any, name: str) -> None:
    """Profilers show this name, with a number after it."""
    kernel.set_name_prefix(name, remove_cutlass_symbol=True, keep_mangled_name=False)


def _pipeline(target: Target, stem: Path) -> str:
    nvvm = {
        "ftz": target.flush_subnormals,
        "prec-div": target.precise_division,
        "prec-sqrt": target.precise_sqrt,
        "fma": target.fuse_multiply_add,
    }
    ptxas = [*target.ptxas_options, *([] if target.fuse_multiply_add else ["--fmad=false"])]
    options = {
        "check-inline-asm": "false",
        "cubin-format": "bin",
        "opt-level": 3,
        "preserve-line-info": str(target.line_info).lower(),
        "nvvm-options": "'" + " ".join(f"-{name}={int(on)}" for name, on in nvvm.items()) + "'",
        "dump-ptx-path": f"'{stem}'",
        "dump-cubin-path": f"'{stem}'",
        **({"ptx-options": f"'{' '.join(ptxas)}'"} if ptxas else {}),
    }
    return "builtin.module(cute-to-nvvm{" + " ".join(f"{name}={value}" for name, value in options.items()) + "})"


def build(launch: Callable[..., None], fakes: Sequence[Any], target: Target, directory: str | Path) -> Built:
    """Needs no GPU. The PTX and the cubin are also left in `directory`."""
    stem = Path(directory) / "kernel"
    options = f"--gpu-arch {target.arch}" + (" --generate-line-info" if target.line_info else "")
    # The DSL's other compiler drops unused parameters, which would shift the ones that the launcher passes.
    compiled = cute.compile[cute.DisableCuteExtCompile](
        launch, *fakes, options=options, pipeline=_pipeline(target, stem), no_jit_engine=True
    )
    ptx = stem.with_name(f"kernel.{target.arch}.ptx").read_text(errors="replace").rstrip("\0")
    return Built(ptx, stem.with_name(f"kernel.{target.arch}.cubin").read_bytes(), tuple(compiled.kernel_info))
