"""Barriers over a warp, a block or the grid, and programmatic dependent launch."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.ops.warp import mask_keyword, returning
from tilelang_cutedsl.emit.rules import extern, forward, rule
from tilelang_cutedsl.support.dtypes import BOOL, I32
from tilelang_cutedsl.support.python_code import Code

rule("tl.sync_grid")(forward("sync_grid"))
extern("__syncthreads", "tl::__sync_thread_partial")(forward("sync_threads"))
extern("tl::__named_barrier_arrive")(rule("tl.named_barrier_arrive")(forward("barrier_arrive")))

for _name, _result in (("count", I32), ("and", BOOL), ("or", BOOL)):
    extern(f"__syncthreads_{_name}")(rule(f"tl.syncthreads_{_name}")(returning(f"sync_threads_{_name}", _result)))


@rule("tirx.tvm_storage_sync")
def _storage_sync(emit: Expressions, call: ir.Call) -> Code | None:
    match emit.text(call.args[0]):
        case "shared" | "shared.dyn":
            return emit.call("sync_threads", *call.args[1:])
        case "cluster":
            return emit.effect(ir.Call(call.dtype, "tl.cluster_sync"))
        case "global":
            raise emit.unsupported("use T.sync_grid to wait for the whole grid")
    return None


@rule("tl.sync_warp")
@extern("__syncwarp")
def _sync_warp(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("sync_warp", **(mask_keyword(call.args[0]) if call.args else {}))


@rule("tl.pdl_sync", "tl.pdl_trigger")
@extern("cudaGridDependencySynchronize", "cudaTriggerProgrammaticLaunchCompletion")
def _dependent_launch(emit: Expressions, call: ir.Call) -> Code:
    if emit.settings.sm < 90:
        raise emit.unsupported("programmatic dependent launch needs sm_90 or later")
    return emit.call("pdl_trigger" if "trigger" in call.op.lower() else "pdl_wait")
