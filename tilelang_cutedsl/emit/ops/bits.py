"""CUDA's integer built-ins."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.ops.math import expect_arguments, operands
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import I32, I64, U32, U64, DType
from tilelang_cutedsl.support.python_code import Code

# C's name -> the device function, its result and its parameters.
_BUILT_INS: dict[str, tuple[str, DType, tuple[DType, ...]]] = {
    **{f"__{name}": (name, I32, (U32,)) for name in ("popc", "clz", "ffs")},
    **{f"__{name}ll": (name, I32, (U64,)) for name in ("popc", "clz", "ffs")},
    "__brev": ("brev", U32, (U32,)),
    "__brevll": ("brev", U64, (U64,)),
    "__byte_perm": ("byte_perm", U32, (U32, U32, U32)),
    "__funnelshift_l": ("funnel_shift_left", U32, (U32, U32, U32)),
    "__funnelshift_r": ("funnel_shift_right", U32, (U32, U32, U32)),
    "__mulhi": ("mulhi", I32, (I32, I32)),
    "__umulhi": ("mulhi", U32, (U32, U32)),
    "__mul64hi": ("mulhi", I64, (I64, I64)),
    "__umul64hi": ("mulhi", U64, (U64, U64)),
    "__mul24": ("mul24", I32, (I32, I32)),
    "__umul24": ("mul24", U32, (U32, U32)),
    "labs": ("abs", I64, (I64,)),
    "llabs": ("abs", I64, (I64,)),
    **{
        f"{prefix}{name}": (name, dtype, (dtype, dtype))
        for name in ("min", "max")
        for prefix, dtype in (("u", U32), ("ll", I64), ("ull", U64))
    },
}


def _built_in(function: str, result: DType, parameters: tuple[DType, ...], **keywords: bool) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, len(parameters))
        return emit.cast(emit.call(function, *operands(emit, call, parameters), **keywords), result, call.dtype)

    return emit_call


for _name, _signature in _BUILT_INS.items():
    extern(_name)(_built_in(*_signature))
for _name in ("__funnelshift_l", "__funnelshift_r"):
    extern(f"{_name}c")(_built_in(*_BUILT_INS[_name], clamp=True))


@rule("tl.__ffs")
def _find_first_set(emit: Expressions, call: ir.Call) -> Code | None:
    dtype = call.args[0].dtype.element
    if dtype not in (I32, U32, I64, U64):
        raise emit.unsupported(f"it needs a 32-bit or 64-bit integer, not {dtype}")
    return _built_in("ffs", I32, (dtype,))(emit, call)


@rule("tl.__fns")
@extern("__fns")
def _find_nth_set(emit: Expressions, call: ir.Call) -> Code | None:
    if not emit.settings.sm:
        raise emit.unsupported("it needs a GPU")
    return _built_in("fns", U32, (U32, U32, I32))(emit, call)


@rule("tirx.clz")
def _leading_zeros(emit: Expressions, call: ir.Call) -> Code | None:
    """Only the widths that CUDA has no built-in for stay an op."""
    dtype = call.args[0].dtype.element
    if not dtype.is_integer or dtype.bits < 8:
        raise emit.unsupported(f"it needs an integer of 8 bits or more, not {dtype}")
    return _built_in("clz", I32, (dtype,))(emit, call)


@extern("__dp4a")
def _dp4a(emit: Expressions, call: ir.Call) -> Code | None:
    first = call.args[0].dtype if call.args else I32
    word = U32 if first.kind == "uint" and first.bits * first.lanes >= 32 else I32
    return _built_in("dp4a", word, (word, word, word))(emit, call)


@extern("DP4A")
def _dp4a_accumulate(emit: Expressions, call: ir.Call) -> Code:
    expect_arguments(emit, call, 3)
    return emit.call("dp4a_accumulate", *call.args)
