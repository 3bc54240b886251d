"""Take a PrimFunc through our stages in this process, with no cache and no GPU."""

import functools
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import host_model

from tilelang_cutedsl import emit
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import pipeline
from tilelang_cutedsl.toolchain import dsl


def compilation(func, arch="sm_90a", pass_configs=None, compile_flags=None):
    return Compilation(func, CompileOptions.create(arch, pass_configs, compile_flags))


def emitted(func, arch="sm_90a", pass_configs=None, compile_flags=None):
    return compilation(func, arch, pass_configs, compile_flags).source


def built(func, arch="sm_90a", pass_configs=None, compile_flags=None):
    """Its `.ptx`, `.cubin` and `.kernels`."""
    return dsl.build(emitted(func, arch, pass_configs, compile_flags))


def run_on_cpu(func, *arguments, pass_configs=None, compile_flags=None):
    """Execute the emitted code on numpy arrays and numbers, given in the order of `func`'s parameters.

    Threads run one after another, so the kernel must not use barriers or warp ops.
    """
    hopper = compilation(func, "sm_90a", pass_configs, compile_flags)
    options = replace(hopper.options, arch="cpu")
    module = pipeline.manager_for(options).run(pipeline.AFTER_LOWERING, hopper.as_read)
    functions = dict(zip([kernel.name for kernel in module.kernels], emit.function_names(module), strict=True))

    def trace_launch(launch):
        params = (param.var for param in module.kernel(launch.kernel).params)
        values = [_traced(value, var.pointee or var.dtype) for var, value in zip(params, launch.values, strict=True)]
        _for_each_thread(launch, lambda: getattr(loaded, functions[launch.kernel]).__wrapped__.staged(*values))

    source = emit.emit_module(module, options)
    with tempfile.TemporaryDirectory() as directory, dsl.loaded(source, Path(directory)) as loaded:
        for launch in host_model.launches(module.host, arguments):
            trace_on_cpu(functools.partial(trace_launch, launch))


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


def _traced(argument, dtype):
    from tilelang_cutedsl.device.core.values import TYPES

    return pointer_to(argument, TYPES[dtype.name]) if isinstance(argument, np.ndarray) else TYPES[dtype.name](argument)


def _for_each_thread(launch, body):
    from tilelang_cutedsl.device.core import control, trace
    from tilelang_cutedsl.device.core.values import i32

    kernel, loops = trace.current(), []
    for extents, register in ((launch.grid, "ctaid"), (launch.block, "tid")):
        for axis, extent in zip("zyx", reversed(extents), strict=True):
            loops.append(control.For(extent))
            kernel.state[f"%{register}.{axis}"], kernel.state[f"%n{register}.{axis}"] = loops[-1].index, i32(extent)
    exit_block, kernel.exit = kernel.exit, loops[-1].next  # `return` moves on to the next thread
    body()
    kernel.exit = exit_block
    for loop in reversed(loops):
        loop.end()
