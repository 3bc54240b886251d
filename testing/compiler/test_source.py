"""The emitted module: how it reads, what it does with awkward names and sizes, and how it refuses."""

import ast
import functools
import inspect
import operator
import re

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from tilelang import tvm

import tilelang_cutedsl
from tilelang_cutedsl import BackendWarning, UnsupportedError
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import deep_stack


def kernel_tree(func):
    return next(node for node in ast.parse(emitted(func)).body if isinstance(node, ast.FunctionDef))


def test_it_has_the_users_names_and_real_control_flow():
    @T.prim_func
    def first_positive(Scores: T.Tensor((32, 9), "float32"), Found: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            row = T.get_thread_binding()
            for column in T.serial(9):
                if Scores[row, column] > 0:
                    Found[row] = column
                    break

    tree = kernel_tree(first_positive)
    (loop,) = (node for node in ast.walk(tree) if isinstance(node, ast.For))
    assert {argument.arg for argument in tree.args.args} == {"Scores", "Found"}
    assert loop.target.id == "column"
    assert ast.unparse(loop.body[0].test) == "0.0 < Scores[row * 9 + column]"
    assert isinstance(loop.body[-1].body[-1], ast.Break)


def test_any_name_stays_a_name():
    names = ["lambda", "tl", "i32", "launch", "a b", "a_b", "x'); import os #", "名前", "__control", "1st"]
    tirx = tvm.tirx

    @T.prim_func
    def chain(X: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            X[0] = T.call_extern("int32", "placeholder")

    def expand(call):
        if not isinstance(call.args[0], tirx.StringImm):
            return None
        variables = [tirx.Var(name, "int32") for name in names]
        body = functools.reduce(operator.add, (variable * variable for variable in variables))
        for number, variable in enumerate(variables):
            body = tirx.Let(variable, chain.buffer_map[chain.params[0]][0] + number, body)
        return body

    func = chain.with_body(tirx.stmt_functor.ir_transform(chain.body, None, expand, ["tirx.Call"]))
    x = np.array([3], np.int32)
    run_on_cpu(func, x)
    assert x[0] == sum((3 + number) ** 2 for number in range(len(names)))


def test_thirty_nested_loops():
    depth = 30

    @T.macro
    def nest(level, Counts, Total):
        if level == depth:
            Total[0] += 1
        else:
            for _ in T.serial(Counts[level]):
                nest(level + 1, Counts, Total)

    @T.prim_func
    def count(Counts: T.Tensor((depth,), "int32"), Total: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1):
            nest(0, Counts, Total)

    counts, total = np.ones(depth, np.int32), np.zeros(1, np.int32)
    counts[[0, 17, 18, 29]] = 2, 3, 5, 7
    run_on_cpu(count, counts, total)
    assert total[0] == 210


def long_sum(terms):
    def total(X):
        return functools.reduce(operator.add, (X[term % 64] for term in range(terms)))

    @T.prim_func
    def summed(X: T.Tensor((64,), "float32"), Y: T.Tensor((1,), "float32")):
        with T.Kernel(1, threads=1):
            Y[0] = total(X)

    return summed


def test_an_expression_of_ten_thousand_terms():
    program = Program.from_json(Program(long_sum(10_000), CompileOptions("sm_90a")).to_json())
    ptx = tilelang_cutedsl.compile(program.func, arch="sm_90a").ptx
    assert len(re.findall(r"\badd(\.rn)?\.f32", ptx)) == 9_999


def test_an_expression_past_the_limit_is_refused():
    with pytest.raises(UnsupportedError, match="nested over 20,000 deep"):
        deep_stack.run(lambda: tilelang_cutedsl.compile(long_sum(55_000), arch="sm_90a"))  # for the frontend


def test_tilelang_can_dump_its_passes(tmp_path):
    emitted(long_sum(2), pass_configs={"tl.enable_dump_ir": True, "tl.dump_ir_path": str(tmp_path)})
    assert any("LowerTileOp" in path.name for path in tmp_path.iterdir())


def test_an_unknown_op_is_named_with_the_users_line():
    line = inspect.currentframe().f_lineno + 6

    @T.prim_func
    def strange(X: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32):
            X[0] = 1
            X[1] = T.call_intrin("int32", "tirx.tvm_stack_make_shape", X[2])

    with pytest.raises(UnsupportedError, match="tvm_stack_make_shape") as caught:
        emitted(strange)
    assert caught.value.location == (__file__, line)


@T.prim_func
def ratio(X: T.Tensor((256,), "float32"), Y: T.Tensor((256,), "float32")):
    with T.Kernel(1, threads=256):
        T.annotate_min_blocks_per_sm(3)
        thread = T.get_thread_binding()
        Y[thread] = X[thread] / Y[thread]


def test_launch_bounds():
    ptx = built(ratio).ptx
    assert "ntid 256" in ptx
    assert ".minnctapersm 3" in ptx


@pytest.mark.parametrize(
    ("settings", "division"),
    [
        ({}, "div.rn.f32"),
        ({"pass_configs": {"tl.enable_fast_math": True}}, "div.approx.ftz.f32"),
        ({"compile_flags": ["--use_fast_math", "--prec-div=true"]}, "div.rn.ftz.f32"),
        ({"compile_flags": "-O3 --ftz=true"}, "div.rn.ftz.f32"),
    ],
)
def test_flags_take_effect(settings, division):
    assert division in built(ratio, **settings).ptx


def test_a_flag_with_no_equivalent_warns_once(recwarn):
    for _ in range(2):
        emitted(ratio, compile_flags=["--no-such-flag"])
    (warning,) = (each for each in recwarn if each.category is BackendWarning)
    assert "no-such-flag" in str(warning.message)


def test_a_program_whose_kernel_does_nothing_has_nothing_to_launch():
    @T.prim_func
    def idle(X: T.Tensor((1,), "float32")):
        with T.Kernel():
            T.annotate_l2_hit_ratio({X: 0.9})
            T.evaluate(0)

    assert tilelang_cutedsl.compile(idle, arch="sm_90a").artifact.plan["kernels"] == []


def test_a_card_older_than_cutedsl_knows_is_refused():
    with pytest.raises(UnsupportedError, match="needs sm_80 or later"):
        tilelang_cutedsl.compile(ratio, arch="sm_75")
