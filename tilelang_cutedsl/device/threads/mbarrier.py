"""Barriers in shared memory that count arrivals and bytes, and the fences that go with them."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.control import when
from tilelang_cutedsl.device.core.pointers import Pointer, shared_address
from tilelang_cutedsl.device.core.ptx import ptx, ptx_value
from tilelang_cutedsl.device.core.values import Operand, Value, boolean, u32
from tilelang_cutedsl.device.threads.cluster import cluster_address

__all__ = [
    "fence_mbarrier_init",
    "fence_proxy_async",
    "mbarrier_arrive",
    "mbarrier_arrive_after_cp_async",
    "mbarrier_arrive_expect_tx",
    "mbarrier_expect_tx",
    "mbarrier_init",
    "mbarrier_try_wait",
    "mbarrier_wait",
]


def mbarrier_init(barrier: Pointer, arrivals: Operand) -> None:
    ptx("mbarrier.init.shared::cta.b64 [$0], $1;", shared_address(barrier), u32(arrivals))


def mbarrier_arrive(
    barrier: Pointer, block: Operand | None = None, predicate: Operand = True, cluster_scope: bool = False
) -> None:
    """With `block`, arrive at that block's copy of the barrier. `cluster_scope` publishes stores to other blocks."""
    _arrive(".release.cluster" * cluster_scope, barrier, block, predicate)


def mbarrier_arrive_expect_tx(
    barrier: Pointer, size: Operand, block: Operand | None = None, predicate: Operand = True
) -> None:
    """Arrive, and make the phase also wait for `size` bytes."""
    _arrive(".expect_tx", barrier, block, predicate, u32(size))


def _arrive(form: str, barrier: Pointer, block: Operand | None, predicate: Operand, *size: Value) -> None:
    operands = "_, [$0]" + ", $1" * len(size)
    if block is None:
        ptx(f"mbarrier.arrive{form}.shared::cta.b64 {operands};", shared_address(barrier), *size)
        return
    with when(boolean(predicate)):
        ptx(f"mbarrier.arrive{form}.shared::cluster.b64 {operands};", cluster_address(barrier, block), *size)


def mbarrier_expect_tx(barrier: Pointer, size: Operand) -> None:
    ptx("mbarrier.expect_tx.shared::cta.b64 [$0], $1;", shared_address(barrier), u32(size))


def mbarrier_arrive_after_cp_async(barrier: Pointer, counted: bool = False) -> None:
    """Arrive once this thread's `cp.async` copies land. `counted` says that the barrier's count includes it."""
    ptx(f"cp.async.mbarrier.arrive{'.noinc' * counted}.shared::cta.b64 [$0];", shared_address(barrier))


def _probe(cluster_scope: bool = False) -> str:
    """Only sm_90 and later can suspend a thread on a barrier."""
    form = "try_wait" if trace.current().sm >= 90 else "test_wait"
    return f"mbarrier.{form}.parity{'.acquire.cluster' * cluster_scope}.shared::cta.b64"


def mbarrier_try_wait(barrier: Pointer, parity: Operand) -> Value:
    return ptx_value(f"{_probe()} $0, [$1], $2;", boolean, shared_address(barrier), u32(parity), memory=True)


def mbarrier_wait(barrier: Pointer, parity: Operand, cluster_scope: bool = False) -> None:
    """The loop is inside the PTX, so that LLVM sees straight-line code around it.

    It has no time hint: with one, ptxas adds a sleep, which costs a pipelined GEMM up to 4%.
    """
    code = f"{{ .reg .pred done; again: {_probe(cluster_scope)} done, [$0], $1; @done bra over; bra again; over: }}"
    ptx(code, shared_address(barrier), u32(parity))


def fence_mbarrier_init() -> None:
    ptx("fence.mbarrier_init.release.cluster;")


def fence_proxy_async() -> None:
    """Order plain accesses to shared memory with those of TMA and the tensor cores."""
    ptx("fence.proxy.async.shared::cta;")
