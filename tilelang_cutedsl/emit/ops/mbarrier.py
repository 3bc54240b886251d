"""Barriers in shared memory, and the fences that go with them."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, chosen, place, require_sm
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import BOOL
from tilelang_cutedsl.support.python_code import Code


def _on_barrier(function: str, sm: int, fewest: int, most: int | None = None, **keywords: Any) -> Rule:
    """Arguments past the `fewest` name another block of the cluster."""

    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        barrier, *rest = arguments(emit, call, fewest, most)
        require_sm(emit, 90 if len(call.args) > fewest else sm)
        is_wide = function in ("mbarrier_arrive", "mbarrier_wait") and _stores_to_other_blocks(emit)
        return emit.call(function, place(emit, barrier), *rest, **keywords, **chosen(cluster_scope=is_wide))

    return emit_call


def _stores_to_other_blocks(emit: Expressions) -> bool:
    """A barrier orders only its own block's plain stores unless asked for more, which is slower."""
    if _stores_to_other_blocks not in emit.state:
        calls = (node for node in ir.walk(emit.kernel) if isinstance(node, ir.Call))
        emit.state[_stores_to_other_blocks] = any(call.op == "tl.ptx_cluster_store" for call in calls)
    return bool(emit.state[_stores_to_other_blocks])


def _fence(function: str) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        require_sm(emit, 90)
        return emit.call(function)

    return emit_call


for _ops, _function, _rule in (
    (["tirx.ptx_init_barrier_thread_count"], "mbarrier_init", _on_barrier("mbarrier_init", 80, 2)),
    (
        ["tirx.ptx_arrive_barrier", "tl.ptx_arrive_cluster_barrier"],
        "mbarrier_arrive",
        _on_barrier("mbarrier_arrive", 80, 1, 3),
    ),
    (
        ["tirx.ptx_arrive_barrier_expect_tx"],
        "mbarrier_arrive_expect_tx",
        _on_barrier("mbarrier_arrive_expect_tx", 90, 2, 4),
    ),
    (["tl.mbarrier_expect_tx"], "mbarrier_expect_tx", _on_barrier("mbarrier_expect_tx", 90, 2)),
    (["tl.mbarrier_wait_parity"], "mbarrier_wait", _on_barrier("mbarrier_wait", 80, 2)),
    (["tirx.ptx_cp_async_barrier"], "mbarrier_cp_async_arrive", _on_barrier("mbarrier_arrive_after_cp_async", 80, 1)),
    (
        ["tl.ptx_cp_async_barrier_noinc"],
        "mbarrier_cp_async_arrive_noinc",
        _on_barrier("mbarrier_arrive_after_cp_async", 80, 1, counted=True),
    ),
    (["tl.ptx_fence_barrier_init"], "fence_barrier_init", _fence("fence_mbarrier_init")),
    (["tl.fence_proxy_async"], "fence_proxy_async", _fence("fence_proxy_async")),
):
    extern(f"tl::{_function}")(rule(*_ops)(_rule))


@extern("tl::mbarrier_try_wait")
def _try_wait(emit: Expressions, call: ir.Call) -> Code:
    barrier, parity = arguments(emit, call, 2)
    return emit.cast(emit.call("mbarrier_try_wait", place(emit, barrier), parity), BOOL, call.dtype)


@rule("tirx.create_barriers")
def _create_barriers(emit: Expressions, call: ir.Call) -> None:
    """No op can refer to these barriers: each takes an element of a buffer."""
