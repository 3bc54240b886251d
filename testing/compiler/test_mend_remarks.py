"""Each mend says where it acts, and leaves a program that does not need it untouched."""

import pytest
import tilelang.language as T
from support import branch_shapes, end_shapes, float_shapes, fragment_shapes, integer_shapes, pipeline_shapes
from support import window_shapes as windows
from support.compiling import compilation
from support.releases import is_before

from tilelang_cutedsl import lowering
from tilelang_cutedsl.passes import pipeline


def per_thread(body, dtype="float32"):
    @T.prim_func
    def main(X: T.Tensor((256,), dtype), Y: T.Tensor((256,), dtype)):
        with T.Kernel(1, threads=256):
            body(X, Y, T.get_thread_binding())

    return main


@T.macro
def ordinary_floats(X, Y, t):
    a, b = X[t], X[255 - t]
    Y[t] = T.if_then_else(a > b or a == b, (a + b) - a * b, a - b)


@T.macro
def wide_row(X, Y, t):
    row = T.cast(X[t], "int64")
    Y[t] = X[row * 4 + 1]


@T.macro
def own_value(X, Y, t):
    T.atomic_add(Y, X[t])


@T.macro
def common_value(X, Y, t):
    T.atomic_add(Y, X[0])


@T.macro
def branch_without_a_barrier(X, Y, t):
    tile = T.alloc_shared((256,), "float32")
    tile[t] = X[t]
    with T.ws(0):
        Y[t] = tile[255 - t]


@T.macro
def whole_fragment(A, held):
    for i, j in T.Parallel(16, 64):
        held[i, j] *= 2


def chain(steps):
    @T.macro
    def body(X, Y, t):
        Y[t] = integer_shapes.repeated(lambda v: v * v + 1, X[t], steps)

    return per_thread(body)


def looking_up(expression):
    return integer_shapes.lookups([expression])


# For each pass, a program that needs it and one like it that does not.
PROGRAMS = {
    "long-chains": (lambda: chain(12), lambda: chain(6)),
    "float-rules": (float_shapes.identities, lambda: per_thread(ordinary_floats)),
    "integer-overflow": (
        lambda: looking_up(lambda f, v: v.a * v.a),
        lambda: looking_up(lambda f, v: (v.a & 255) * 65599),
    ),
    "wide-names": (lambda: looking_up(lambda f, v: v.wide * v.wide), lambda: per_thread(wide_row, "int32")),
    "thread-atomics": (lambda: per_thread(own_value), lambda: per_thread(common_value)),
    "safe-values": (lambda: end_shapes.copying((9,), "int32", 4, 1), lambda: end_shapes.copying((9,), "int32", 4, 0)),
    "tensor-ends": (lambda: end_shapes.adding(10, 4, False), lambda: end_shapes.adding(12, 4, False)),
    "pipeline-hazards": (
        lambda: pipeline_shapes.looping(pipeline_shapes.feeding_the_next_step, 2, 8, 1),
        lambda: pipeline_shapes.looping(pipeline_shapes.updating_in_place, 2, 8, 1),
    ),
    "vector-ends": (lambda: end_shapes.slicing(10), lambda: end_shapes.slicing(12)),
    "loading-warps": (
        lambda: pipeline_shapes.indexed(("load", "use"), 2, 8, 1),
        lambda: pipeline_shapes.indexed(("T.copy(A[k, :], tile)", "use", "at += 1"), 2, 8, 1),
    ),
    "branch-barriers": (branch_shapes.mirroring, lambda: per_thread(branch_without_a_barrier)),
    "fragment-layouts": (
        lambda: fragment_shapes.changing(fragment_shapes.first_rows),
        lambda: fragment_shapes.changing(whole_fragment),
    ),
    "tma-windows": (
        lambda: windows.storing(windows.GAPS["left columns"], 128),
        lambda: windows.storing(windows.SWIZZLED_HALF, 128),
    ),
}


def run(name, func):
    program = compilation(func)
    with lowering.session(func, program.options):
        result = program.passes.run([each for each in pipeline.TILE if each.name == name], func)
    return result, program.passes.remarks


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_names_a_line_of_the_program(name):
    func = PROGRAMS[name][0]()
    result, (remark, *_) = run(name, func)
    assert not result.same_as(func)
    assert remark.outcome == "applied" and remark.message
    assert is_before("0.1.13") or "testing" in remark.location.file or "<loop" in remark.location.file


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_leaves_a_sound_program_alone(name):
    func = PROGRAMS[name][1]()
    result, (remark,) = run(name, func)
    assert result.same_as(func) and remark.outcome == "idle"
