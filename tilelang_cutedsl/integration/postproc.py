"""Warns of a kernel that `register_cuda_postproc` would change under the CUDA backend."""

from __future__ import annotations

import warnings

from tilelang_cutedsl import bundle, cache
from tilelang_cutedsl.artifact import Artifact, Binary
from tilelang_cutedsl.compat.tilelang import detours, postproc
from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.driver import naming
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import BackendWarning
from tilelang_cutedsl.integration import exclusion, targets
from tilelang_cutedsl.support import deep_stack


def warn_if_changed(program: Program) -> None:
    """Not for a kernel in a bundle, whose point is that nothing is lowered."""
    if (hook := postproc.hook()) is None or any(bundle.find_kernels(program.key, program.options.arch)):
        return
    try:
        source = cache.get_or_build(f"{program.key}+cuda", lambda: _printed(program)).source
    except Exception:
        return  # The CUDA backend has no source for it, so the hook would never see it.
    try:
        if hook(source, targets.cuda_target(program.options.arch)) == source:
            return
        finding = "changes"
    except Exception as error:
        finding = f"raises {type(error).__name__} for"
    names = naming.of_kernel(program.func)
    message = f"the hook of register_cuda_postproc {finding} the CUDA source of `{names[0]}`, and has no effect here. "
    warnings.warn(message + exclusion.advice(names), BackendWarning, stacklevel=1)


def _printed(program: Program) -> Artifact:
    """The CUDA backend's source, in the form that the cache keeps."""
    options = program.options

    def lower() -> str:
        context = tvm.transform.PassContext(opt_level=3, config=dict(options.pass_configs))
        with targets.standing_aside(), postproc.bypassed(), context:
            return str(detours.lower(program.func, targets.cuda_target(options.arch), runtime_only=True).kernel_source)

    return Artifact(program.name, options.arch, deep_stack.run(lower), Binary("", b"", ()), {})
