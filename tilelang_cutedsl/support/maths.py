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
