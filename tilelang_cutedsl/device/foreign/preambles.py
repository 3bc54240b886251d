"""What goes before the user's CUDA C, with as few headers as will do.

TileLang's headers take seconds to parse and most helpers need next to nothing of them. So NVRTC first compiles a unit
against a few typedefs, in which the narrow floats can be copied and nothing else; any other use fails to compile.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tilelang_cutedsl.compat import advice
from tilelang_cutedsl.errors import SetupError
from tilelang_cutedsl.support.maths import EXACT, LIBRARY

_WIDTHS = {8: "char", 16: "short", 32: "int", 64: "long"}
_INTEGERS = [f"{sign}int{bits}_t" for bits in _WIDTHS for sign in ("", "u")]
_NARROW_FLOATS = {
    **dict.fromkeys(("half_t", "bfloat16_t"), "short"),
    **dict.fromkeys(("fp8_e4_t", "fp8_e5_t", "fp8_e8_t", "fp4_e2_t"), "char"),
}
_TYPEDEFS = "\n".join(
    [
        *(f"using int{bits}_t = signed {c}; using uint{bits}_t = unsigned {c};" for bits, c in _WIDTHS.items()),
        "using uintptr_t = unsigned long; using intptr_t = long;",
        *(f"#define u{name} unsigned {name}" for name in ("char", "short", "int")),
        "#define TL_DEVICE __forceinline__ __device__",
        "#define TL_DEVICE_NOINLINE __noinline__ __device__",
        *(f"class {name} {{ unsigned {bits} opaque_bits; }};" for name, bits in _NARROW_FLOATS.items()),
    ]
)
_ASKS_FOR_HEADERS = re.compile(
    r"\b(tl|cute|cutlass|tl_templates)\s*(::|/)|^\s*#\s*(el)?if.*\b(TL_|CUTE_|CUTLASS_|CUDA|CCCL)", re.MULTILINE
)
# The CUDA backend includes the first group in every kernel, and the others when a kernel's types or ops need them.
_USUAL_HEADERS = ("reduce.h", "scan.h", "ldsm.h", "threadblock_swizzle.h", "debug.h")
_TYPE_HEADERS = {"fp8_e": "tl_templates/cuda/cuda_fp8.h", "fp4_e": "tl_templates/cuda/cuda_fp4.h", "_fp6": "cuda_fp6.h"}
_OTHER_HEADERS = ("intrin.h", "atomic.h", "math.h", "barrier.h", "copy.h", "copy_sm90.h", "cluster.h", "cuda_fp8.h")
_FROM_LIBCUDACXX = ("cmath", "cstddef", "cstring", "type_traits", "limits", "utility", "array", "tuple", "bit")
# As under nvcc, `std::exp` is CUDA's own `exp`. A name that `std` does not declare is then looked for in libcu++.
_STANDARD_LIBRARY = "\n".join(
    [
        *(f"#include <cuda/std/{name}>" for name in ("cstdint", *_FROM_LIBCUDACXX)),
        "namespace std {",
        *(f"using ::{name};" for name in (*LIBRARY, *EXACT)),
        "using namespace ::cuda::std;",
        "}",
    ]
)
_USES_STANDARD_LIBRARY = re.compile(r"(?<!cuda::)\bstd\b")
# NVRTC has no host library. What device code can use of these is built in, is above, or is among the constants below.
STANDARD_HEADERS = {
    **dict.fromkeys(("stdint.h", "stddef.h", "stdio.h", "stdlib.h", "string.h", "assert.h", "math.h"), ""),
    **dict.fromkeys(("cstddef", "cstdio", "cstdlib", "cstring", "cassert", "cmath", "type_traits"), ""),
    **dict.fromkeys(("float.h", "cfloat", "limits.h", "climits", "cuda.h", "cuda_runtime.h"), ""),
    **dict.fromkeys(("stdbool.h", "inttypes.h", "cinttypes", "algorithm", *_FROM_LIBCUDACXX), ""),
    "cstdint": f"namespace std {{ {' '.join(f'using ::{name};' for name in _INTEGERS)} }}\n",
}
_CONSTANTS = "".join(
    f"#ifndef {name}\n#define {name} {value}\n#endif\n"
    for name, value in {
        "INFINITY": "__builtin_bit_cast(float, 0x7f800000)",
        "NAN": "__builtin_bit_cast(float, 0x7fc00000)",
        "HUGE_VALF": "INFINITY",
        "HUGE_VAL": "((double)INFINITY)",
        # C's mathematical constants. Each is the nearest double.
        "M_E": math.e,
        "M_LOG2E": math.log2(math.e),
        "M_LOG10E": math.log10(math.e),
        "M_LN2": math.log(2),
        "M_LN10": math.log(10),
        "M_PI": math.pi,
        "M_PI_2": math.pi / 2,
        "M_PI_4": math.pi / 4,
        "M_1_PI": 1 / math.pi,
        "M_2_PI": 2 / math.pi,
        "M_2_SQRTPI": 2 / math.sqrt(math.pi),
        "M_SQRT2": math.sqrt(2),
        "M_SQRT1_2": math.sqrt(0.5),
        "FLT_MAX": "0x1.fffffep127f",
        "FLT_MIN": "0x1p-126f",
        "FLT_EPSILON": "0x1p-23f",
        "DBL_MAX": sys.float_info.max.hex(),
        "DBL_MIN": sys.float_info.min.hex(),
        "DBL_EPSILON": sys.float_info.epsilon.hex(),
        "INT_MAX": "0x7fffffff",
        "INT_MIN": "(-INT_MAX - 1)",
        "UINT_MAX": "0xffffffffu",
    }.items()
)
# Of GCC's builtins, these are the common ones that nvcc allows in device code and NVRTC lacks.
_BUILTINS = {
    "memcpy": ("void* to, const void* from, size_t size", "memcpy(to, from, size)"),
    "memset": ("void* to, int byte, size_t size", "memset(to, byte, size)"),
    **{
        name + suffix: (f"unsigned {c} x", f"__{own}{'ll' if suffix else ''}(x)")
        for name, own in (("popcount", "popc"), ("clz", "clz"), ("ffs", "ffs"))
        for suffix, c in (("", "int"), ("l", "long"), ("ll", "long long"))
    },
    **{
        name + suffix: (", ".join(f"{c} {x}" for x in operands), f"{name}{suffix}({', '.join(operands)})")
        for name, operands in (("fabs", "x"), ("sqrt", "x"), ("copysign", "xy"), ("fma", "xyz"))
        for suffix, c in (("f", "float"), ("", "double"))
    },
    **dict.fromkeys(("inff", "huge_valf"), ("", "INFINITY")),
    **dict.fromkeys(("inf", "huge_val"), ("", "HUGE_VAL")),
}
_WORD_TYPES = "using ushort = unsigned short; using uint = unsigned; using ulong = unsigned long;"
_TILELANG_FOLDERS = ("src", "3rdparty/cutlass/include")
_CUDA_HEADER_WHEELS = {
    "cuda_fp16.h": "nvidia-cuda-runtime",
    "crt/host_defines.h": "nvidia-cuda-crt",
    "cccl/cuda/std/version": "nvidia-cuda-cccl",
}


def for_nvrtc(text: str, forced: str) -> Iterator[str]:
    """From the quickest to the fullest. `text` is all the user's C, and `forced` the includes that flags ask for."""
    if not _ASKS_FOR_HEADERS.search(text):
        yield "\n".join([_WORD_TYPES, _TYPEDEFS, _CONSTANTS, _builtins(text), forced])
    if missing := [wheel for header, wheel in _CUDA_HEADER_WHEELS.items() if _cuda_folder(header) is None]:
        command = advice.how_to_install(*(f"{wheel}>=13,<13.5" for wheel in missing))
        raise SetupError(f"this kernel's CUDA C needs CUDA's headers. {command}")
    start = f"{_templates(['nvrtc_std.h'])}{_WORD_TYPES}"
    for extra in ((), _OTHER_HEADERS):
        for library in ["", _STANDARD_LIBRARY] if _USES_STANDARD_LIBRARY.search(text) else [""]:
            yield "\n".join([start, _CONSTANTS, _builtins(text), library, forced, _headers(text, extra)])


def for_nvcc(text: str, forced: str) -> str:
    return f"{forced}#include <cuda.h>\n{_headers(text, _OTHER_HEADERS)}"


def is_light(preamble: str) -> bool:
    """Whether a failure may be only for want of headers."""
    return _TYPEDEFS in preamble


def tilelang_folders() -> list[Path]:
    tilelang = importlib.util.find_spec("tilelang")  # importing it would take seconds
    package = [Path(tilelang.origin).parent] if tilelang and tilelang.origin else []
    roots = (*package, *(folder.parent for folder in package))  # the second is for a source checkout
    return [root / part for root in roots if (root / "src/tl_templates").is_dir() for part in _TILELANG_FOLDERS]


def cuda_folders() -> list[Path]:
    cuda = dict.fromkeys(filter(None, map(_cuda_folder, _CUDA_HEADER_WHEELS)))
    return [*cuda, *(folder / "cccl" for folder in cuda)]


def _builtins(text: str) -> str:
    """They are templates, so that the user's own definition of one wins."""
    return "\n".join(
        f"template <int = 0> __forceinline__ {'constexpr ' * (not parameters)}auto __builtin_{name}({parameters}) "
        f"{{ return {value}; }}"
        for name, (parameters, value) in _BUILTINS.items()
        if re.search(rf"\b__builtin_{name}\b", text)
    )


def _headers(text: str, extra: Sequence[str]) -> str:
    for_types = (f"#include <{header}>\n" for mention, header in _TYPE_HEADERS.items() if mention in text)
    return _templates([*_USUAL_HEADERS, *extra]) + "".join(for_types)


def _templates(names: Sequence[str]) -> str:
    return "".join(f"#include <tl_templates/cuda/{name}>\n" for name in names)


@functools.cache
def _cuda_folder(header: str) -> Path | None:
    """Wheels come first, as they do for NVRTC itself."""
    folders = [*(Path(entry, "nvidia/cu13/include") for entry in sys.path), Path("/usr/local/cuda/include")]
    return next((folder for folder in folders if (folder / header).is_file()), None)
