"""Random numbers. The pass `random-states` has given each call its generator as a first argument."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.rules import rule
from tilelang_cutedsl.support.dtypes import F32, F64, U32
from tilelang_cutedsl.support.python_code import Code

_GENERATORS = {
    "curandStatePhilox4_32_10_t": "Philox",
    "curandStateXORWOW_t": "Xorwow",
    "curandStateMRG32k3a_t": "Mrg32k3a",
}


def _method(emit: Expressions, call: ir.Call, name: str, *args: object) -> Code:
    if not call.args or not isinstance(call.args[0], ir.Var):
        raise emit.unsupported("T.rng_init must come before the first random number is drawn")
    lanes = [call.dtype.lanes] if call.dtype.lanes > 1 else []
    return Code(f"{emit.expr(call.args[0])}.{name}({', '.join(emit.argument(arg).text for arg in (*args, *lanes))})")


@rule("own.random_state")
def _state(emit: Expressions, call: ir.Call) -> Code:
    if (generator := emit.text(call.args[0])) not in _GENERATORS:
        raise emit.unsupported(f"T.rng_init's generator must be one of {', '.join(_GENERATORS)}")
    return emit.call(_GENERATORS[generator])


@rule("tl.rng_init")
def _seed(emit: Expressions, call: ir.Call) -> Code:
    return _method(emit, call, "seed", *call.args[1:])


@rule("tl.rng_rand")
def _bits(emit: Expressions, call: ir.Call) -> Code:
    return emit.cast(_method(emit, call, "bits"), U32, call.dtype)


@rule("tl.rng_rand_float")
def _float(emit: Expressions, call: ir.Call) -> Code:
    distribution = emit.text(call.args[-1])
    if distribution not in ("uniform", "normal") or call.dtype.element not in (F32, F64):
        raise emit.unsupported("it draws uniform or normal numbers, of float32 or float64")
    return _method(emit, call, distribution, call.dtype)
