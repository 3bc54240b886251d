"""Clusters of blocks: their barrier, each other's shared memory, and taking over blocks that have not started."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.indices import special_register
from tilelang_cutedsl.device.core.pointers import Pointer, Space, generic_address, pointer_at, shared_address
from tilelang_cutedsl.device.core.ptx import ptx, ptx_results, ptx_value
from tilelang_cutedsl.device.core.values import Operand, Value, boolean, i32, u32, u64

__all__ = [
    "block_rank_in_cluster",
    "cancelled_block_idx",
    "cluster_arrive",
    "cluster_store",
    "cluster_sync",
    "cluster_wait",
    "try_cancel_cluster",
    "was_cluster_cancelled",
]


def cluster_arrive(relaxed: bool = False) -> None:
    trace.intrinsic(f"llvm.nvvm.barrier.cluster.arrive{'.relaxed' * relaxed}.aligned", None)


def cluster_wait() -> None:
    trace.intrinsic("llvm.nvvm.barrier.cluster.wait.aligned", None)


def cluster_sync() -> None:
    cluster_arrive()
    cluster_wait()


def block_rank_in_cluster() -> Value:
    return special_register("cluster.ctarank")


def cluster_address(pointer: Pointer, block: Operand) -> Value:
    """The address of the same place in the shared memory of the block with this rank."""
    return ptx_value("mapa.shared::cluster.u32 $0, $1, $2;", u32, shared_address(pointer), u32(block))


def cluster_store(pointer: Pointer, value: Operand, block: Operand) -> None:
    """Write to another block's shared memory."""
    remote = ptx_value("mapa.u64 $0, $1, $2;", u64, generic_address(pointer.to_space(Space.SHARED)), u32(block))
    pointer_at(remote, pointer.type).store(0, value)


def try_cancel_cluster(response: Pointer, barrier: Pointer, multicast: bool = False) -> None:
    """Ask for the work of a cluster that has not started. The 16-byte answer completes on `barrier`."""
    to = ".multicast::cluster::all" * multicast
    code = f"clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes{to}.b128 [$0], [$1];"
    ptx(code, shared_address(response), shared_address(barrier))


def _read_response(response: Pointer) -> list[Value]:
    """The fence keeps the next answer, which arrives asynchronously, from overtaking this read."""
    code = (
        "{ .reg .b128 answer; ld.shared.b128 answer, [$4];"
        " clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 $3, answer;"
        " mov.b32 $0, 0; mov.b32 $1, 0; mov.b32 $2, 0;"
        " @$3 clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {$0, $1, $2, _}, answer;"
        " fence.proxy.async.shared::cta; }"
    )
    return ptx_results(code, [u32, u32, u32, boolean], shared_address(response), memory=True)


def was_cluster_cancelled(response: Pointer) -> Value:
    return i32(_read_response(response)[3])


def cancelled_block_idx(response: Pointer, axis: str) -> Value:
    """The index of the cancelled cluster's first block."""
    return _read_response(response)["xyz".index(axis)]
