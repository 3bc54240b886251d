"""Code outside T.Kernel, and what the plan records about a program."""

import dataclasses
import math
import struct

import pytest
import tilelang.language as T
import torch
from launcher import programs as P

from tilelang_cutedsl import host
from tilelang_cutedsl.errors import ArgumentError, CompileError, ToolchainError, UnsupportedError
from tilelang_cutedsl.runtime import Kernel


def test_loops_and_branches_choose_the_launches(build, driver):
    out = torch.empty(64, dtype=torch.int32)
    build(P.host_control)(out, 4)
    launches = [(launch.grid[0], launch.block[0], launch.params[1]) for launch in driver.launches()]
    assert launches == [(1, 32, 0), (1, 64, 1), (3, 32, 2), (1, 64, 3)]


def test_a_late_assertion_stops_the_earlier_launches_too(build, driver):
    with pytest.raises(ArgumentError, match="seven steps are too many"):
        build(P.host_control)(torch.empty(64, dtype=torch.int32), 7)
    assert driver.events() == []


def test_an_endless_loop_is_refused(build, driver):
    with pytest.raises(ArgumentError, match="more than 1048576 times"):
        build(P.host_control)(torch.empty(64, dtype=torch.int32), 2**31 - 1)
    assert driver.events() == []


def test_while_with_a_mutable_scalar(build, driver):
    build(P.halving)(torch.empty(64, dtype=torch.int32), 20)
    assert [launch.grid[0] for launch in driver.launches()] == [20, 10, 5, 2]


def test_assumptions_are_checked(build):
    kernel = build(P.assuming)
    kernel(torch.empty(8))
    with pytest.raises(RuntimeError, match="Assume: n % 4 == 0"):
        kernel(torch.empty(9))


def as_float32(value):
    return struct.unpack("I", struct.pack("f", value))[0]


def division(a, b):
    return T.floordiv(a, b) * 1000 + T.floormod(a, b) * 100 + T.truncdiv(a, b) * 10 + T.truncmod(a, b)


def guarded(a, b):
    return T.if_then_else(T.And(b != 0, a // b > 1), a // b, T.min(a, b) >> 1)


HOST_VALUES = {
    "division": (division, "int32", "int32", {(-7, 2): -3931, (7, -2): -4129, (6, 3): 2020}),
    "lazy": (guarded, "int32", "int32", {(9, 2): 4, (-9, 0): -5}),
    "unsigned": (lambda a, b: (a - b) // 3 + (~a >> 28), "uint32", "uint32", {(1, 2): 0x55555555 + 15}),
    "unsigned64": (lambda a, b: T.max(a, b) // T.uint64(2**63 + 1), "uint64", "uint64", {(2**64 - 1, 1): 1}),
    "promotion": (lambda a, b: T.cast(a << b, "uint32"), "uint16", "uint32", {(0xFFF, 20): 0xFFF00000}),
    "bit_counts": (lambda a, b: T.popcount(a) * 100 + T.clz(b), "uint32", "uint32", {(2**32 - 1, 1): 3231}),
    "float": (lambda a, b: T.rsqrt(a) + b / 3, "float32", "float32", {(4, 1): as_float32(0.5 + 11184811 / 2**25)}),
    "to_int": (lambda a, b: T.cast(T.ceil(T.log2(a)) + b, "int32"), "float32", "int32", {(9, -5.5): -1}),
    "bits": (lambda a, b: T.reinterpret(T.max(a, b), "int32"), "float32", "int32", {(1, math.inf): 0x7F800000}),
}


@pytest.mark.parametrize("name", HOST_VALUES)
def test_host_arithmetic(build, driver, name):
    function, dtype, result, answers = HOST_VALUES[name]
    kernel = build(P.host_value, function, dtype, result, out_idx=[0])
    for arguments, answer in answers.items():
        kernel(*arguments)
        assert driver.launch().params[1:] == [answer % 2**32]


def test_division_by_zero_is_an_error(build):
    with pytest.raises(ArgumentError, match="division by zero"):
        build(P.host_value, division, "int32", "int32", out_idx=[0])(1, 0)


def test_alignment_and_writes_come_from_the_accesses():
    found = {p.name: (p.alignment, p.written, p.optional) for p in Kernel(P.artifact(P.accesses)).parameters}
    assert found == {
        "Scalar": (2, False, False),
        "Pair": (8, True, False),
        "Async": (8, False, False),
        "Counter": (4, True, False),
        "Opaque": (16, True, False),
        "Unused": (1, False, True),
        "Wide": (16, True, False),
    }


def test_parameters_describe_the_program():
    x, w, y = Kernel(P.artifact(P.linear, out_idx=[-1])).parameters
    assert (x.name, x.kind, x.dtype, x.shape, x.torch_dtype) == ("X", "tensor", "bfloat16", ("tokens", 128), "bfloat16")
    assert [(p.alignment, p.written, p.output) for p in (x, w, y)] == [(16, False, False)] * 2 + [(16, True, True)]


def test_a_cubin_with_other_parameters_is_refused():
    plan = P.plan_of(P.affine)
    (info,) = P.kernel_infos(plan)
    for infos, message in (
        ([dataclasses.replace(info, param_sizes=(8, 4))], r"\[8, 4\].*\[8, 8, 4\]"),
        ([], "no kernel"),
    ):
        with pytest.raises(ToolchainError, match=message):
            host.with_symbols(plan, infos)


@pytest.mark.parametrize(
    "out_idx, error, message",
    [
        ([6], ValueError, "out of range"),
        ([5, -1], ValueError, "duplicate"),
        ([3], ValueError, "'count', which is not a tensor"),
        ([1, 4], CompileError, "cannot work out 'n'"),
        ([0, 1, 2, 4], CompileError, "'n' has no value at launch"),
    ],
)
def test_impossible_outputs_are_refused(out_idx, error, message):
    with pytest.raises(error, match=message):
        P.artifact(P.derived_sizes, out_idx=out_idx)


def test_reading_a_tensor_on_the_host_is_refused_with_its_line():
    def program():
        @T.prim_func
        def peek(Flag: T.Tensor((1,), "int32")):
            if Flag[0] > 0:
                with T.Kernel(1, threads=1):
                    Flag[0] = 0

        return peek

    with pytest.raises(
        UnsupportedError, match=r"tensor 'Flag' is not supported outside T.Kernel\s+at .*test_host_code"
    ):
        P.artifact(program)
