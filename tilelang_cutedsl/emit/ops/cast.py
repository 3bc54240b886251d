"""Casts with a rounding mode, CUDA's conversion functions, and packing small values into words."""

from __future__ import annotations

import itertools

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.ops.math import expect_arguments, operands
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import BF16, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, DType
from tilelang_cutedsl.support.python_code import Code

_STOCHASTIC_TARGETS = ("f16", "bf16", "e4m3", "e5m2", "e2m3", "e3m2", "e2m1")
# As they are spelt in the names of CUDA's functions.
_FLOATS = {"half": F16, "bfloat16": BF16, "float": F32, "double": F64}
_INTEGERS = {"short": I16, "ushort": U16, "int": I32, "uint": U32, "ll": I64, "ull": U64}
_MODES = {"rn": "rn", "rz": "rz", "ru": "rp", "rd": "rm"}


@rule("own.rounded_cast")
def _rounded_cast(emit: Expressions, call: ir.Call) -> Code:
    value, to = call.args[0], call.dtype
    mode, saturate = call.annotations["rounding"], call.annotations["saturate"]
    if mode == "rs":
        is_available = value.dtype.element == F32 and to.name in _STOCHASTIC_TARGETS
    else:
        is_available = mode in _MODES.values() and not (to.is_float and to.bits <= 8)
    if not is_available:
        raise emit.unsupported(f"round={mode!r} is not supported for a cast from {value.dtype.element} to {to.element}")
    if mode == "rs":
        return _stochastic(emit, call, saturate)
    return emit.call("rounded_cast", emit.value(value), to, mode, **({"saturate": True} if saturate else {}))


def _stochastic(emit: Expressions, call: ir.Call, saturate: bool) -> Code:
    value, to = call.args[0], call.dtype
    if not saturate:
        raise emit.unsupported("stochastic rounding always saturates, so sat=false is not supported")
    if len(call.args) != 2 or not call.args[1].dtype.is_integer:
        raise emit.unsupported("T.cast with round='rs' needs an integer as rbits")
    random = call.args[1].value if isinstance(call.args[1], ir.Broadcast) else call.args[1]
    return emit.call("stochastic_cast", emit.value(value), to, emit.value(random))


@rule("own.cast_lanes")
def _cast_lanes(emit: Expressions, call: ir.Call) -> Code:
    word, first = call.args
    return emit.call("cast_lanes", word, call.dtype, first, call.dtype.lanes)


def _conversion(source: DType, to: DType, mode: str | None) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, 1)
        (value,) = operands(emit, call, [source])
        code = emit.call("rounded_cast", value, to, mode) if mode else Code(f"{emit.type(to)}({value})")
        return emit.cast(code, to, call.dtype)

    return emit_call


def _register_conversions() -> None:
    types = _FLOATS | _INTEGERS
    for (source_name, source), (name, to) in itertools.permutations(types.items(), 2):
        if not source.is_float and not to.is_float:
            continue
        function = f"__{source_name}2{name}"
        if source.is_float and to.is_float:
            extern(function)(_conversion(source, to, "rn" if source == F64 else None))
        for suffix, mode in _MODES.items():
            extern(f"{function}_{suffix}")(_conversion(source, to, mode))
    for half in ("half", "bfloat16"):
        extern(f"__{half}2char_rz")(_conversion(_FLOATS[half], I8, "rz"))
        extern(f"__{half}2uchar_rz")(_conversion(_FLOATS[half], U8, "rz"))


def _bit_cast(source: DType, to: DType) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, 1)
        return emit.cast(emit.call("reinterpret", *operands(emit, call, [source]), to), to, call.dtype)

    return emit_call


def _register_bit_casts() -> None:
    types = _FLOATS | _INTEGERS | {"longlong": I64}
    pairs = [("float", "int"), ("float", "uint"), ("double", "longlong")]
    for first, second in (*pairs, *itertools.product(("half", "bfloat16"), ("short", "ushort"))):
        extern(f"__{first}_as_{second}")(_bit_cast(types[first], types[second]))
        extern(f"__{second}_as_{first}")(_bit_cast(types[second], types[first]))


def _as_result(emit: Expressions, call: ir.Call, word: Code) -> Code:
    """C's packed types are not TIR's, so the call may declare any type of the same size."""
    to = call.dtype
    if to in (I64, U64):
        return emit.cast(emit.call("reinterpret", word, U32), U32, to)
    if to.bits * to.lanes != 32:
        raise emit.unsupported(f"it gives 32 bits, which {to} is not")
    return emit.call("reinterpret", word, to)


@extern("__pack_half2", "__pack_nv_bfloat162", "__halves2half2", "__halves2bfloat162")
def _pack_halves(emit: Expressions, call: ir.Call) -> Code:
    expect_arguments(emit, call, 2)
    low, high = call.args
    if any(part.dtype.lanes > 1 or part.dtype.kind in ("handle", "void") for part in call.args):
        raise emit.unsupported("it needs two numbers")
    named = BF16 if "bfloat" in call.op else F16
    half = low.dtype if low.dtype == high.dtype and low.dtype in (F16, BF16) else named
    return _as_result(emit, call, emit.call("vector", emit.value(low, half), emit.value(high, half)))


def _convert_pair(to: DType) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        if sum(part.dtype.lanes for part in call.args) != 2:
            raise emit.unsupported("it takes two floats")
        pair = emit.call("vector", *(emit.value(part, F32.with_lanes(part.dtype.lanes)) for part in call.args))
        return _as_result(emit, call, emit.cast(pair, F32, to))

    return emit_call


_register_conversions()
_register_bit_casts()
extern("__floats2half2_rn", "__float22half2_rn")(_convert_pair(F16))
extern("__floats2bfloat162_rn", "__float22bfloat162_rn")(_convert_pair(BF16))
