"""Compile a module's launch function to a cubin."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilelang_cutedsl.compat import cutedsl
from tilelang_cutedsl.compat.jit_link import Form
from tilelang_cutedsl.device.core.trace import Target
from tilelang_cutedsl.device.foreign.cuda_source import CudaSource


@dataclass(frozen=True)
class Built:
    ptx: str | None
    """None if CUDA C was linked in: then the cubin holds it."""
    cubin: bytes
    symbols: tuple[str, ...]
    """The kernels' names in the cubin, in the order that they are launched, and then those given as CUDA C."""
    headers: tuple[str, ...] = ()
    """The files that the compiler of the CUDA C read."""


def build(
    launch: Callable[..., None],
    fakes: Sequence[Any],
    target: Target,
    directory: str | Path,
    cuda: CudaSource | None = None,
) -> Built:
    """Needs no GPU. The cubin is also left in `directory`. `cuda` is what the kernels call, if anything."""
    # With a second thread, ptxas makes the same code of a kernel and its variant, side by side.
    ptxas_options = [*["--split-compile=2"] * (cuda is None), *_ptxas_options(target)]
    job = cutedsl.Build(target.arch, Path(directory), _nvvm_options(target), ptxas_options, target.line_info)
    compiled = cutedsl.compile_launch(launch, fakes, job, for_linking=cuda is not None)
    if cuda is not None and cuda.kernels and not compiled.symbols:
        whole = cuda.compile_as(target, "cubin", is_whole=True)
        return Built(None, whole.code, cuda.kernels_in(whole.code), tuple(whole.files_read))
    if not compiled.symbols:  # TileLang removes a kernel that does nothing
        return Built("", b"", ())
    if cuda is None:
        return Built(job.ptx, job.cubin, compiled.symbols)
    # The DSL does not pass floating-point options to the link, which always fuses. So code that must not is linked as
    # machine code, at the price of real calls. Nor does it flush subnormals in plain arithmetic. That is left
    # so: the function attribute that asks for it stops inlining.
    form: Form = "ptx" if cutedsl.links_only_ptx() else "ltoir" if target.fuse_multiply_add else "cubin"
    library = cuda.compile_as(target, form)
    try:
        cutedsl.link(compiled, library.code, job, form)
    except cutedsl.LinkError as error:
        raise cuda.blame("the linker", str(error)) from None
    return Built(None, job.cubin, (*compiled.symbols, *cuda.kernels_in(job.cubin)), tuple(library.files_read))


def _ptxas_options(target: Target) -> list[str]:
    return [*target.ptxas_options, *([] if target.fuse_multiply_add else ["--fmad=false"])]


def _nvvm_options(target: Target) -> list[str]:
    switches = {
        "ftz": target.flush_subnormals,
        "prec-div": target.precise_division,
        "prec-sqrt": target.precise_sqrt,
        "fma": target.fuse_multiply_add,
    }
    return [f"-{name}={int(on)}" for name, on in switches.items()]
