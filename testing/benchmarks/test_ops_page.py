"""docs/ops.md is complete and current, and its statuses are true."""

import re
from types import SimpleNamespace

import pytest
import tilelang.language as T
from support.compiling import built, compilation, emitted
from tilelang import tvm

from benchmarks import ops
from benchmarks.suite.recorder import Recorder
from tilelang_cutedsl import lowering
from tilelang_cutedsl.emit import rules
from tilelang_cutedsl.errors import UnsupportedError


def call(dtype, op, *args):
    return tvm.tirx.call_intrin(dtype, tvm.ir.Op.get(op), *args)


def test_the_page_lists_every_op():
    listed = set(re.findall(r"^\| `(\S+)` \| [a-z]", ops.PAGE.read_text(), re.MULTILINE))
    assert listed == ops.cuda_ops() >= {"tl.ptx_wgmma_ss", "tl.ieee_add", "tirx.exp", "tirx.shift_left"}


def test_the_page_is_current():
    assert ops.PAGE.read_text() == ops.render(ops.read_evidence()), "run: python -m benchmarks.ops"


def test_an_op_without_a_rule_stops_the_page(monkeypatch):
    monkeypatch.delitem(rules.OPS, "tl.tma_load")
    with pytest.raises(SystemExit, match=r"tl\.tma_load$"):
        ops.render(ops.read_evidence())


@pytest.mark.parametrize("op", ["tirx.ptx_wait_barrier", "tirx.ptx_cp_async_bulk"])
def test_a_refused_op_is_named(op):
    @T.prim_func
    def kernel(A: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            T.evaluate(call("int32", op, *[0] * (1 if "wait" in op else 6)))
            A[0] = 1

    with pytest.raises(UnsupportedError, match=rf"(?s){op}.*test_ops_page\.py:\d+"):
        emitted(kernel)


def test_ops_that_tilelang_rewrites_compile():
    @T.prim_func
    def kernel(X: T.Tensor((8,), "float32"), N: T.Tensor((8,), "int32"), Bits: T.Tensor((1,), "uint32")):
        with T.Kernel(1, threads=32):
            word = T.alloc_local((1,), "float32")
            X[0] = T.sigmoid(X[0]) + call("float32", "tl.pow_of_int", X[1], 3)
            X[1] = T.min(call("float32", "tl.round_ties_away_from_zero", X[2]), T.infinity("float32"))
            Bits[0] = call("uint32", "tirx.popcount", Bits[0]) + call("uint32", "tirx.tvm_warp_activemask")
            N[0] = call("int32", "tirx.tvm_warp_shuffle", Bits[0], N[0], 1, 32, 32)
            N[1] = call("int32", "tirx.tvm_warp_shuffle_up", Bits[0], N[1], 1, 32, 32)
            N[2] = call("int32", "tirx.tvm_warp_shuffle_down", Bits[0], N[2], 1, 32, 32)
            N[3] = call("int32", "tirx.q_multiply_shift", N[3], 12345, 31, 1)
            N[4] = call("int32", "tirx.q_multiply_shift_per_axis", N[5], N[6], 1, 2, 31, True, True)
            word[0] = 1
            T.evaluate(call("float32", "tirx.ptx_ldg32", word.data, N[7], X[3], 0))
            X[4] = word[0]

    without_rules = ops.rewritten_ops() - set(rules.OPS)
    assert without_rules - ops.ops_in(kernel) == {"tirx.tvm_access_ptr"}  # every T.copy makes that one
    ptx = built(kernel).ptx
    assert all(name in ptx for name in ("popc.b32", "activemask", "shfl.sync.idx", "shfl.sync.up", "shfl.sync.down"))
    assert re.search(r"@%p\d+ ld\.global", ptx)


def case(name, outcome, *kernels):
    identity = {"suite": "s", "case": name, "backend": "ours", "phase": "test", "repeat": 0}
    return {"kind": "case", **identity, "outcome": outcome, "kernels": [{"backend": "ours", **k} for k in kernels]}


def test_only_kernels_that_passing_cases_launch_count():
    records = [
        case("lowers it and fails", "failed", {"key": "a", "ops": ["tl.tma_load"], "launched": True}),
        case("reuses it", "passed", {"key": "a", "launched": True}),
        case("fails", "failed", {"key": "b", "ops": ["tl.tma_store"], "launched": True}),
        case("only compiles", "passed", {"key": "c", "ops": ["tl.tcgen05_ld"]}),
        case("another backend", "passed", {"key": "c", "launched": True, "backend": "cuda"}),
    ]
    before = {"version": 1, "cards": [], "ops": ["tirx.exp"]}
    after = ops.merged(before, [*records, {"kind": "pass", "card": "H100"}])
    assert after == {"version": 1, "cards": ["H100"], "ops": ["tirx.exp", "tl.tma_load"]}
    assert "| `tl.tma_load` | run on a GPU |\n" in ops.render(after)
    assert "| `tl.tma_store` | compiled only |\n" in ops.render(after)
    with pytest.raises(SystemExit, match="no op on a GPU"):
        ops.merged(before, records)


@pytest.mark.parametrize("in_a_new_thread", [False, True])
def test_the_recorder_notes_ops_from_before_and_after_lowering(in_a_new_thread, tmp_path, monkeypatch):
    monkeypatch.setattr("tilelang_cutedsl.compat.prover.NEEDS_A_NEW_THREAD", in_a_new_thread)

    @T.prim_func
    def kernel(A: T.Tensor((64,), "float32")):
        with T.Kernel(1, threads=64):
            A[T.get_thread_binding()] = T.exp(A[0])
            T.sync_threads()

    class Kernel:
        adapter = type("Adapter", (), {"__module__": "tilelang_cutedsl"})()
        torch_function = SimpleNamespace

    notes = []
    recorder = Recorder(notes.append, tmp_path)
    monkeypatch.setattr(lowering, "lower", recorder._lowering(lowering.lower))
    compile_kernel = recorder._compiling(lambda func: compilation(func).lowered and Kernel(), False)
    compile_kernel(kernel).torch_function()
    (launched,) = (note for note in notes if note.get("launched"))
    assert {"tirx.exp", "tirx.call_pure_extern", "tirx.tvm_storage_sync"} <= set(launched["ops"])
