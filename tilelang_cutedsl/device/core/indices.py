"""Where a thread is in its launch."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.values import Value, i32


def special_register(name: str, limit: int | None = None) -> Value:
    """Read %name, which is known to be under `limit`. On the CPU the caller supplies it in the trace's state."""
    kernel = trace.current()
    key = "%" + name
    if key not in kernel.state:
        with kernel.in_prologue():
            raw = trace.intrinsic(f"llvm.nvvm.read.ptx.sreg.{name}", "i32")
        if limit:
            bounds = f"[{{llvm.range = #llvm.constant_range<i32, 0, {limit}>}}]"
            raw.owner.attributes["res_attrs"] = trace.attribute(bounds)
        kernel.state[key] = Value(raw, i32)
    return kernel.state[key]


def thread_idx(axis: str = "x", extent: int | None = None) -> Value:
    return special_register(f"tid.{axis}", extent)


def block_idx(axis: str = "x", extent: int | None = None) -> Value:
    return special_register(f"ctaid.{axis}", extent)


def block_dim(axis: str = "x") -> Value:
    return special_register(f"ntid.{axis}")


def grid_dim(axis: str = "x") -> Value:
    return special_register(f"nctaid.{axis}")


def linear_thread_idx() -> Value:
    """The thread's position in its block, x fastest."""
    return thread_idx("x") + block_dim("x") * (thread_idx("y") + block_dim("y") * thread_idx("z"))
