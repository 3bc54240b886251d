"""Float maths: C's library under its f64, f32 and 16-bit names, CUDA's fast and rounded forms, and packed pairs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import Rule, extern, rule
from tilelang_cutedsl.support.dtypes import BF16, BOOL, F16, F32, F64, I32, U32, DType
from tilelang_cutedsl.support.maths import APPROXIMATE, EXACT, LIBRARY
from tilelang_cutedsl.support.python_code import Code, infix

Typing = Callable[[ir.Call], DType]
"""Gives the element type that a call is computed in."""

_DEVICE_NAMES = {"fabs": "abs", "nearbyint": "rint", "scalbn": "ldexp", "fmin": "min", "fmax": "max"}
# C's name -> the device function and its number of arguments.
_FUNCTIONS = {
    name: (_DEVICE_NAMES.get(name, name), count)
    for name, count in {**LIBRARY, **EXACT, "rsqrt": 1, "scalbn": 2}.items()
}
_ROUNDED = {"add": 2, "sub": 2, "mul": 2, "div": 2, "rcp": 1, "sqrt": 1, "fma": 3}
_ROUNDING_MODES = ("rn", "rz", "ru", "rd")


def _first(call: ir.Call) -> DType:
    return call.args[0].dtype.element


def _result(call: ir.Call) -> DType:
    return call.dtype.element


def _always(dtype: DType) -> Typing:
    return lambda _: dtype


def _overloaded(call: ir.Call) -> DType:
    """C++ picks a double for an integer or a double, and otherwise a float."""
    operands = call.args[:1] if call.op in ("ldexp", "scalbn") else call.args
    return F32 if all(x.dtype.is_float and x.dtype.bits <= 32 for x in operands) else F64


def _half(call: ir.Call) -> DType:
    return next((x.dtype.element for x in (*call.args, call) if x.dtype.element in (F16, BF16)), F16)


def _float(call: ir.Call) -> DType:
    return _first(call) if _first(call).is_float else F64


def _as_word(value: ir.Expr) -> ir.Expr:
    """In CUDA C, four bytes or eight nibbles are one `int` or `uint`."""
    dtype = value.dtype
    if not dtype.is_integer or dtype.bits > 8 or dtype.bits * dtype.lanes != 32:
        return value
    return ir.Call(I32 if dtype.kind == "int" else U32, "tirx.reinterpret", (value,))


def operands(emit: Expressions, call: ir.Call, types: Sequence[DType]) -> list[Code]:
    """The call's leading arguments as `types`, each with the call's lanes."""
    codes = []
    for given, dtype in zip(call.args, types, strict=False):
        argument = _as_word(given) if call.dtype.lanes == 1 else given
        if argument.dtype.kind in ("handle", "void") or argument.dtype.lanes not in (1, call.dtype.lanes):
            raise emit.unsupported(f"it cannot take an argument of type {argument.dtype} and give {call.dtype}")
        code = emit.expr(argument) if argument.dtype.element == dtype else emit.value(argument, dtype)
        codes.append(
            emit.call("broadcast", code, call.dtype.lanes) if argument.dtype.lanes < call.dtype.lanes else code
        )
    return codes


def expect_arguments(emit: Expressions, call: ir.Call, count: int) -> None:
    if len(call.args) != count:
        raise emit.unsupported(f"it takes {count} argument{'s' * (count != 1)}, not {len(call.args)}")


def _argument_types(function: str, call: ir.Call, dtype: DType) -> list[DType]:
    last = call.args[-1].dtype.element
    if function == "ldexp":
        return [dtype, I32]
    if function in ("copysign", "nextafter") and dtype.bits == 16 and last in (F32, F64):
        return [dtype, last]  # narrowing could lose the sign or the direction
    return [dtype] * len(call.args)


def _function(function: str, count: int, typing: Typing, gives: DType | None = None) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, count)
        dtype = typing(call)
        if not dtype.is_float and function not in ("min", "max", "min_nan", "max_nan", "abs"):
            raise emit.unsupported(f"it needs floats, not {dtype}")
        code = emit.call(function, *operands(emit, call, _argument_types(function, call, dtype)))
        return emit.cast(code, gives or dtype, call.dtype)

    return emit_call


def _rounded(emit: Expressions, call: ir.Call, operation: str, mode: str, dtype: DType) -> Code:
    if dtype not in (F16, BF16, F32, F64):
        raise emit.unsupported(f"it needs float16, bfloat16, float32 or float64, not {dtype}")
    if mode not in _ROUNDING_MODES or (mode != "rn" and (dtype.bits == 16 or not emit.settings.sm)):
        raise emit.unsupported(f"the rounding mode {mode!r} is not available for {dtype}")
    values = operands(emit, call, [dtype] * _ROUNDED[operation])
    if dtype.bits == 16 and operation == "div":
        code = infix(values[0], "/", values[1])
    elif (dtype.bits == 16 and operation in ("rcp", "sqrt")) or (operation, mode) == ("fma", "rn"):
        code = emit.call(operation, *values)
    else:
        code = emit.call("ieee", operation, mode, *values)
    return emit.cast(code, dtype, call.dtype)


def _in_mode(operation: str, mode: str | None, typing: Typing) -> Rule:
    """With no `mode`, the last argument names it."""

    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, _ROUNDED[operation] + (mode is None))
        return _rounded(emit, call, operation, mode or emit.text(call.args[-1]), typing(call))

    return emit_call


def _operator(operator: str, typing: Typing) -> Rule:
    def emit_call(emit: Expressions, call: ir.Call) -> Code:
        expect_arguments(emit, call, 2)
        dtype = typing(call)
        first, second = operands(emit, call, [dtype, dtype])
        first = emit.value(call.args[0], dtype) if isinstance(call.args[0], ir.Const) else first
        return emit.cast(infix(first, operator, second), dtype, call.dtype)

    return emit_call


def _fast(name: str) -> Rule:
    """Only f32 has fast forms. For these names, the CUDA backend computes some 16-bit results in f32."""
    forms = {F32: _function(f"fast_{name}", 1, _result)}
    if name in ("exp", "log", "sin", "cos"):
        forms |= dict.fromkeys((BF16,) if name == "exp" else (F16, BF16), _function(name, 1, _always(F32)))
    return lambda emit, call: forms.get(call.dtype.element, _function(name, 1, _result))(emit, call)


def _register_library() -> None:
    for name, (function, count) in _FUNCTIONS.items():
        extern(name)(_function(function, count, _overloaded))
        extern(f"{name}f")(_function(function, count, _always(F32)))
        extern(f"h{name}")(_function(function, count, _half))
        extern(f"__{name}", f"__{name}ll")(_function(function, count, _result))  # TileLang's names for it on integers
        # These stay ops for the types that CUDA has no name for, such as FP8. TIR's `round` breaks ties to even.
        rule(f"tirx.{name}")(_function("rint" if name == "round" else function, count, _result))
    for name in APPROXIMATE:
        extern(f"__{name}f")(_function(f"fast_{name}", LIBRARY[name], _always(F32)))
        if LIBRARY[name] == 1:
            rule(f"tl.__{name}")(_fast(name))
    for name in ("isnan", "isinf", "isfinite", "signbit"):
        extern(name)(_function(name, 1, _float, BOOL))
        rule(f"tirx.{name}")(_function(name, 1, _float, BOOL))


def _register_rounded() -> None:
    for operation in _ROUNDED:
        is_fma = operation == "fma"
        op = "fmaf" if is_fma else operation if operation in ("add", "sub", "mul") else f"f{operation}"
        rule(f"tl.ieee_{op}")(_in_mode(operation, None, _result))
        for mode in _ROUNDING_MODES:
            extern(f"__{'fmaf' if is_fma else 'f' + operation}_{mode}")(_in_mode(operation, mode, _always(F32)))
            extern(f"__{'fma' if is_fma else 'd' + operation}_{mode}")(_in_mode(operation, mode, _always(F64)))
    rule("tl.fma")(_in_mode("fma", "rn", _result))
    rule("own.fused_sum")(_function("fused_sum", 3, _result))
    rule("own.quotients")(_function("quotients", 2, _result))
    rule("tl.fmul")(_in_mode("mul", "rn", _result))


def _register_sixteen_bit() -> None:
    for name, operator in (("add", "+"), ("sub", "-"), ("mul", "*")):
        rule(f"tl.{name}2")(_operator(operator, _result))
        extern(f"__h{name}")(_operator(operator, _half))
        extern(f"__h{name}_rn")(_in_mode(name, "rn", _half))
    for name, count in (("min", 2), ("max", 2), ("abs", 1), ("fma", 3)):
        rule(f"tl.{name}2")(_function(name, count, _result))
        extern(f"__h{name}")(_function(name, count, _half))
    for name in ("min", "max"):
        rule(f"tl.{name}_nan", f"tl.{name}2_nan")(_function(f"{name}_nan", 2, _result))
        extern(f"__h{name}_nan")(_function(f"{name}_nan", 2, _half))
    extern("__hdiv")(_operator("/", _half))
    extern("hrcp")(_function("rcp", 1, _half))


_register_library()
_register_rounded()
_register_sixteen_bit()
extern("tl::RoundTiesAwayFromZero")(_function("round", 1, _first))
extern("__fdividef")(_function("fast_divide", 2, _always(F32)))
extern("__tanhf")(_function("fast_tanh", 1, _always(F32)))
extern("__saturatef")(_function("saturate", 1, _always(F32)))
extern("__frsqrt_rn")(_function("rsqrt_rn", 1, _always(F32)))
extern("fdividef")(_operator("/", _always(F32)))
extern("tl::fast_rcp")(rule("tl.fast_rcp")(_function("fast_rcp", 1, _always(F32))))


@rule("tl.ieee_frsqrt")
def _rounded_rsqrt(emit: Expressions, call: ir.Call) -> Code | None:
    if call.dtype.element == F64:
        raise emit.unsupported("frsqrt is not supported for float64; use ieee_fsqrt, then ieee_frcp")
    return _function("rsqrt_rn" if call.dtype.element == F32 else "rsqrt", 1, _result)(emit, call)


@rule("tl.clamp_symmetric")
def _clamp_symmetric(emit: Expressions, call: ir.Call) -> Code | None:
    if call.dtype.element not in (F16, BF16, F32):
        raise emit.unsupported(f"it needs float16, bfloat16 or float32, not {call.dtype.element}")
    return _function("clamp_symmetric", 2, _result)(emit, call)


@extern("tl::pow_of_int")
def _pow_of_int(emit: Expressions, call: ir.Call) -> Code:
    expect_arguments(emit, call, 1)
    exponent = next(iter(call.template), "1")
    if not exponent.isdecimal():
        raise emit.unsupported("the exponent must be a whole number")
    return emit.cast(emit.call("pow_of_int", call.args[0], int(exponent)), _first(call), call.dtype)


def _common(call: ir.Call) -> DType:
    """The type that C converts the arguments to."""
    types = [argument.dtype.element for argument in call.args]
    floats = [dtype for dtype in types if dtype.is_float]
    return max(floats or [I32, *types], key=lambda dtype: (dtype.bits, dtype.kind == "uint"))


for _name, _count in (("min", 2), ("max", 2), ("abs", 1)):
    extern(_name)(_function(_name, _count, _common))
