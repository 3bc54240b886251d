"""`pass_configs` and nvcc's `compile_flags` -> what they mean for our toolchain."""

from __future__ import annotations

import functools
import os
import re
import shlex
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from tilelang_cutedsl.errors import BackendWarning
from tilelang_cutedsl.options import CompileOptions


@dataclass(frozen=True)
class Settings:
    """The fields of `device.Target`, and the flags that only imported CUDA C can use."""

    arch: str
    fast_math: bool = False
    flush_subnormals: bool = False
    precise_division: bool = True
    precise_sqrt: bool = True
    fuse_multiply_add: bool = True
    line_info: bool = False
    ptxas_options: tuple[str, ...] = ()
    preprocessor_flags: tuple[str, ...] = ()
    """-D, -U and -I."""

    @property
    def sm(self) -> int:
        match = re.match(r"sm_(\d+)", self.arch)
        return int(match[1]) if match else 0

    def target_keywords(self) -> dict[str, Any]:
        changed = (f.name for f in fields(self)[1:-1] if getattr(self, f.name) != f.default)
        return {name: getattr(self, name) for name in changed}


_FAST_MATH: dict[str, Any] = {
    "fast_math": True,
    "flush_subnormals": True,
    "precise_division": False,
    "precise_sqrt": False,
}
_SWITCHES = {
    "ftz": "flush_subnormals",
    "prec-div": "precise_division",
    "prec-sqrt": "precise_sqrt",
    "fmad": "fuse_multiply_add",
}
_TAKE_A_VALUE = {*_SWITCHES, "Xptxas", "ptxas-options", "maxrregcount", "Xcompiler", "compiler-options", "D", "U", "I"}
# These concern C++, the host or diagnostics, or ask for what is always done.
_HARMLESS = re.compile(
    r"O[0-3]?|std|w|expt-relaxed-constexpr|(expt-)?extended-lambda|Xcompiler|compiler-options|diag-suppress|W.*|v|verbose"
)


def resolve_settings(options: CompileOptions) -> Settings:
    configs = dict(options.pass_configs)
    settings = Settings(options.arch)
    flags = [*_tokens(configs.get("tl.device_compile_flags")), *_tokens(options.nvcc_flags)]
    if configs.get("tl.enable_fast_math"):
        flags.append("--use_fast_math")
    if (level := configs.get("tl.ptxas_register_usage_level")) is not None:
        flags.append(f"--ptxas-options=--register-usage-level={int(level)}")
    # As in nvcc, a switch that is spelt out wins over --use_fast_math wherever it stands.
    for name, value in sorted(dict.fromkeys(_parse(flags)), key=lambda flag: flag[0] != "use_fast_math"):
        settings = _apply(settings, name, value)
    return settings


def _tokens(flags: Any) -> list[str]:
    return [token for flag in ([flags] if isinstance(flags, str) else flags or ()) for token in shlex.split(str(flag))]


def _parse(tokens: list[str]) -> Iterator[tuple[str, str]]:
    remaining = iter(tokens)
    for token in remaining:
        joined = re.fullmatch(r"-([DUI])(.+)", token)
        name, _, value = (joined[1], "", joined[2]) if joined else token.lstrip("-").partition("=")
        yield name, value or (next(remaining, "") if name in _TAKE_A_VALUE else "")


def _apply(settings: Settings, name: str, value: str) -> Settings:
    match name:
        case "use_fast_math":
            return replace(settings, **_FAST_MATH)
        case _ if name in _SWITCHES and value in ("true", "false", "1", "0"):
            switch: dict[str, Any] = {_SWITCHES[name]: value in ("true", "1")}
            return replace(settings, **switch)
        case "lineinfo" | "generate-line-info":
            return replace(settings, line_info=True)
        case "maxrregcount" if value.isdigit():
            return replace(settings, ptxas_options=(*settings.ptxas_options, f"--maxrregcount={value}"))
        case "Xptxas" | "ptxas-options" if re.fullmatch(r"[\w=,. -]+", value):
            wanted = (option for option in re.split("[, ]+", value) if option not in ("-v", "--verbose"))
            return replace(settings, ptxas_options=(*settings.ptxas_options, *wanted))
        case "D" | "U" | "I":
            value = os.path.abspath(value) if name == "I" else value  # workers have their own directory
            return replace(settings, preprocessor_flags=(*settings.preprocessor_flags, f"-{name}{value}"))
        case _ if not _HARMLESS.fullmatch(name):
            _warn_once(f"{name}={value}" if value else name)
    return settings


@functools.cache
def _warn_once(flag: str) -> None:
    warnings.warn(
        f"the compile flag {flag!r} has no equivalent in CuTeDSL and is ignored", BackendWarning, stacklevel=2
    )
