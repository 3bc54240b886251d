"""The functions of C's maths library that kernels may call, shared by the compiler and the device library."""

from __future__ import annotations

LIBRARY = {
    **dict.fromkeys(("exp", "exp2", "exp10", "expm1", "log", "log2", "log10", "log1p", "logb", "sqrt", "cbrt"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh"), 1),
    **dict.fromkeys(("atanh", "erf", "erfc", "lgamma", "tgamma", "round"), 1),
    **dict.fromkeys(("pow", "atan2", "hypot", "ldexp", "fdim", "remainder"), 2),
}
"""Each function's number of arguments."""

APPROXIMATE = ("exp", "exp10", "log", "log2", "log10", "sin", "cos", "tan", "pow")
"""These also have a fast f32 form, such as `__expf`, which `--use_fast_math` substitutes."""

EXACT = {
    **dict.fromkeys(("floor", "ceil", "trunc", "rint", "nearbyint", "fabs"), 1),
    **dict.fromkeys(("fmod", "copysign", "nextafter", "fmin", "fmax"), 2),
    "fma": 3,
}
"""The functions whose result IEEE 754 fixes."""

PURE_CALLS = frozenset(
    (
        *(form.format(name) for name in (*LIBRARY, *EXACT, "rsqrt") for form in ("{}", "{}f", "h{}")),
        *(form.format(name) for name in APPROXIMATE for form in ("__{}f", "tl.__{}")),
        *(f"tl.{name}2" for name in ("add", "sub", "mul", "fma", "min", "max", "abs")),
        *("tl.fma", "tl.fmul", "tl.min_nan", "tl.max_nan", "tirx.fabs", "tirx.isnan", "isfinite", "__habs"),
        *("__popc", "__popcll"),
    )
)
"""Calls that only give a value, so that passes may move or drop them."""
