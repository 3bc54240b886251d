"""Have a kernel wait for the one before it, so that a CUDA graph may launch it while that one drains.

The wait is the first thing that every thread does, so the kernel ends only after all earlier ones, even if its threads
return at once. It comes after the other passes, whose promises about memory hold from the wait on. It gives no early
signal to the next kernel, which measures slower.

Precondition: the kernel has no such call of its own. The launcher overlaps it only if its machine code does nothing
before the wait: see `toolchain/first_wait.py`.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import HANDLE

_WAIT = "tl.pdl_sync"
_OWN_CALLS = (_WAIT, "tl.pdl_trigger", "cudaGridDependencySynchronize", "cudaTriggerProgrammaticLaunchCompletion")
_OLDEST_SM = 90


@optional("dependent-launch")
def wait_for_earlier_kernels(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    facts = context.facts
    if context.target.sm < _OLDEST_SM:
        return kernel
    if any(map(facts.has_call, _OWN_CALLS)):
        context.declined("the kernel has waits or triggers of its own")
        return kernel
    if facts.has_call("own.cuda_kernel"):
        context.declined("the kernel is CUDA source")
        return kernel
    if any(launch.cooperative for launch in facts.launches):
        context.declined("a cooperative grid needs the whole card")
        return kernel
    context.applied("in a CUDA graph it may start while the kernel before it drains")
    return ir.updated(kernel, body=(ir.Evaluate(ir.Call(HANDLE, _WAIT, ()), location=kernel.location), *kernel.body))
