"""`pass_configs` and nvcc's `compile_flags` -> what they mean for our toolchain."""

from __future__ import annotations

import functools
import os
import re
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any

from tilelang_cutedsl.errors import BackendWarning
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import includes, nvcc_flags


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
    """Macros, folders to search and forced includes, a word each."""

    @property
    def sm(self) -> int:
        match = re.match(r"sm_(\d+)", self.arch)
        return int(match[1]) if match else 0

    def target_keywords(self) -> dict[str, Any]:
        changed = (f.name for f in fields(self)[1:-1] if getattr(self, f.name) != f.default)
        return {name: getattr(self, name) for name in changed}


_SWITCHES = {
    "use_fast_math": "fast_math",
    "ftz": "flush_subnormals",
    "prec-div": "precise_division",
    "prec-sqrt": "precise_sqrt",
    "fmad": "fuse_multiply_add",
}
# These concern C++, the host or diagnostics, or ask for what is always done.
_HARMLESS = re.compile(
    r"optimize|std|expt-relaxed-constexpr|(expt-)?extended-lambda|diag-\w+|disable-warnings|W.*|verbose"
    r"|linker-options|compiler-bindir|threads"
)


def resolve_settings(options: CompileOptions) -> Settings:
    configs, flags = dict(options.pass_configs), nvcc_flags.of(options)
    switches: dict[str, Any] = {_SWITCHES[name]: on for name, on in nvcc_flags.float_switches(options).items()}
    settings = Settings(options.arch, preprocessor_flags=includes.Preprocessor.of(flags).words(), **switches)
    if (level := configs.get("tl.ptxas_register_usage_level")) is not None:
        flags.append(nvcc_flags.Flag("ptxas-options", f"--register-usage-level={int(level)}"))
    for flag in flags:
        settings = _apply(settings, *flag)
    return settings


def _apply(settings: Settings, name: str, value: str) -> Settings:
    match name:
        case "pre-include" if os.path.isabs(value) and not os.path.isfile(value):
            warnings.warn(f"there is no file {value}, which -include names", BackendWarning, stacklevel=1)
        case _ if name in (*_SWITCHES, *nvcc_flags.PATHS, *nvcc_flags.MACROS):
            pass
        case "generate-line-info":
            return replace(settings, line_info=True)
        case "maxrregcount":
            return replace(settings, ptxas_options=(*settings.ptxas_options, f"--maxrregcount={value}"))
        case "ptxas-options" if re.fullmatch(r"[\w=,. -]+", value):
            wanted = (option for option in re.split("[, ]+", value) if option not in ("", "-v", "--verbose"))
            return replace(settings, ptxas_options=(*settings.ptxas_options, *wanted))
        case _ if not _HARMLESS.fullmatch(name):
            _warn_once(f"{name}={value}" if value else name)
    return settings


@functools.cache
def _warn_once(flag: str) -> None:
    warnings.warn(
        f"the compile flag {flag!r} has no equivalent in CuTeDSL and is ignored", BackendWarning, stacklevel=2
    )
