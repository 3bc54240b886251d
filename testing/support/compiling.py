"""Take a PrimFunc through our stages in this process, with no cache and no GPU."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from tilelang_cutedsl import lowering
from tilelang_cutedsl.driver import stages
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.toolchain import dsl


def emitted(func, arch="sm_90a", pass_configs=None, compile_flags=None):
    options = CompileOptions.create(arch, pass_configs, compile_flags)
    return stages.emit_source(lowering.lower(func, options), options)


def built(func, arch="sm_90a", pass_configs=None, compile_flags=None):
    """Its `.ptx`, `.cubin` and `.kernels`."""
    return dsl.build(emitted(func, arch, pass_configs, compile_flags))


def run_on_cpu(func, *arguments, pass_configs=None):
    """Execute the emitted code on numpy arrays and numbers, given in the order of `func`'s parameters.

    Threads run one after another, so the kernel must not use barriers or warp ops. Shapes and the grid are static.
    """
    options = CompileOptions.create("sm_90a", pass_configs)
    lowered = lowering.lower(func, options)
    source = stages.emit_source(lowered, replace(options, arch="cpu"))
    names = [str(func.buffer_map[p].data.name if p in func.buffer_map else p.name) for p in func.params]
    given = dict(zip(names, arguments, strict=True))
    (kernel,) = lowered.device.functions.values()
    extents = {str(tag): int(extent) for tag, extent in kernel.attrs["thread_extent"].items()}

    def trace_kernel():
        from tilelang_cutedsl.ir import read_dtype

        values = []
        for param in kernel.params:
            is_tensor = str(param.dtype) == "handle"
            dtype = read_dtype(str(param.type_annotation.element_type.dtype if is_tensor else param.dtype))
            values.append(_traced(given[str(param.name)], dtype.name))
        body = getattr(module, next(name for name in vars(module) if _is_kernel(getattr(module, name))))
        _for_each_thread(extents, lambda: body.__wrapped__.staged(*values))

    with tempfile.TemporaryDirectory() as directory, dsl.loaded(source, Path(directory)) as module:
        trace_on_cpu(trace_kernel)


def trace_on_cpu(function):
    """Trace `function`, which may call the device library, and run the result once on the CPU."""
    import cutlass.cute as cute

    from tilelang_cutedsl.device.core import trace

    @cute.jit(preprocess=False)
    def host():
        with trace.tracing(trace.Target("cpu")):
            function()

    cute.compile(host, options="--gpu-arch sm_90a")()


def pointer_to(array, type):
    """Inside `trace_on_cpu`: a device pointer to a numpy array."""
    from tilelang_cutedsl.device.core import pointers

    assert array.flags.c_contiguous and array.ctypes.data % 16 == 0
    return pointers.pointer_at(array.ctypes.data, type).to_space(pointers.Space.GLOBAL)


def _traced(argument, type_name):
    from tilelang_cutedsl.device.core.values import TYPES

    return pointer_to(argument, TYPES[type_name]) if isinstance(argument, np.ndarray) else TYPES[type_name](argument)


def _is_kernel(candidate):
    return hasattr(getattr(candidate, "__wrapped__", None), "staged")


def _for_each_thread(extents, body):
    from tilelang_cutedsl.device.core import control, trace
    from tilelang_cutedsl.device.core.values import i32

    kernel, loops = trace.current(), []
    for tag, register in (("blockIdx", "ctaid"), ("threadIdx", "tid")):
        for axis in "zyx":
            extent = extents.get(f"{tag}.{axis}", 1)
            loops.append(control.For(extent))
            kernel.state[f"%{register}.{axis}"], kernel.state[f"%n{register}.{axis}"] = loops[-1].index, i32(extent)
    exit_block, kernel.exit = kernel.exit, loops[-1].next  # `return` moves on to the next thread
    body()
    kernel.exit = exit_block
    for loop in reversed(loops):
        loop.end()
