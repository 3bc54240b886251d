"""What an op may do comes from the table, and from nothing else."""

import pytest
import tilelang.language as T
from support.compiling import compilation

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit import rules
from tilelang_cutedsl.ir.op_traits import ANYTHING
from tilelang_cutedsl.ir.ops import TABLE
from tilelang_cutedsl.support.dtypes import HANDLE, I32, VOID


def test_every_op_with_an_emit_rule_has_an_entry():
    assert "tl.shfl_sync" in rules.OPS and "__syncthreads" in rules.EXTERNS
    assert sorted({*rules.OPS, *rules.EXTERNS} - TABLE.keys()) == []


@pytest.mark.parametrize("name", ["own.imported_call", "tl.unheard_of", "expf_of_mine", "tl.shfl_sync2", "EXPF"])
def test_an_unknown_op_may_do_anything_whatever_its_name_resembles(name):
    assert ir.traits(ir.Call(VOID, name)) == ANYTHING


def test_a_malformed_call_may_do_anything():
    assert ir.traits(ir.Call(VOID, "tl.ptx_cp_async")) == ANYTHING
    assert ir.traits(ir.Call(VOID, "tl::AllReduce::run", template=("tl::SumOp", "many"))) == ANYTHING


@pytest.mark.parametrize(("threads", "scope"), [("32", ir.Scope.WARP), ("64", ir.Scope.BLOCK)])
def test_a_reduction_reaches_as_far_as_its_threads(threads, scope):
    assert ir.traits(ir.Call(VOID, "tl::AllReduce::run", template=("tl::SumOp", threads))).convergent is scope


def test_a_packed_index_that_is_shuffled_needs_its_whole_warp():
    assert ir.traits(ir.Call(I32, "own.packed_block_index")).convergent is ir.Scope.THREAD
    assert ir.traits(ir.Call(I32, "own.packed_block_index", annotations={"uniform": True})).convergent is ir.Scope.WARP


def test_a_word_load_needs_a_words_alignment_whatever_the_element():
    assert ir.traits(ir.Call(VOID, "tirx.ptx_ldg32", (ir.Var(HANDLE, "bytes"),))).width == 4


@pytest.mark.parametrize("message", ["cluster id", "tl.pdl_sync atomic __syncthreads"])
def test_a_users_words_change_no_promise(message):
    @T.prim_func
    def add(atomic_cluster: T.Tensor((32,), "float32"), pdl_sync: T.Tensor((32,), "float32")):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            T.print(msg=message)
            pdl_sync[thread] += atomic_cluster[thread]

    compiled = compilation(add)
    assert message in compiled.source
    promises = {each.var.name: (each.readonly, each.noalias) for each in compiled.module.kernels[0].params}
    assert promises == {"atomic_cluster": (True, True), "pdl_sync": (False, True)}
