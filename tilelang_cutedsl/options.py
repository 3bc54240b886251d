"""Frozen options, and what each environment variable means. No other module asks for one."""

from __future__ import annotations

import contextlib
import difflib
import enum
import numbers
import os
import re
import shlex
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilelang_cutedsl import variables
from tilelang_cutedsl.errors import BackendWarning, OptionError, SetupError, UnsupportedError

ARCH_WITHOUT_GPU = "sm_90a"
OWN_FLAG_PREFIX = "--cutedsl-"
"""Such flags are for the pass manager. nvcc does not know them."""
Z3_SHORTCUTS = "z3-shortcuts"
"""Switched off as a pass is, though it is none."""
_OWN_FLAG = re.compile(rf"(?<!\S){OWN_FLAG_PREFIX}\S*")
_LINE_INFO_FLAGS = frozenset({"lineinfo", "generate-line-info"})
ARCHS = (
    *("sm_80", "sm_86", "sm_87", "sm_89", "sm_90a"),
    *(f"sm_{number}{suffix}" for number in (100, 103, 107, 110, 120, 121) for suffix in "af"),
)
"""Those that CuTeDSL compiles for."""

_PREFIX = "TILELANG_CUTEDSL_"
_PATH_VARIABLES = tuple(_PREFIX + name for name in ("BUNDLE", "EDIT", "RECORD", "REPORT", "TUNINGS"))
VARIABLES = (
    *_PATH_VARIABLES,
    *(_PREFIX + name for name in ("ARCH", "CACHE_MB", "DISABLE", "EXCLUDE", "FORCE", "LINE_INFO")),
    *(_PREFIX + name for name in ("STRICT", "TUNE", "VERIFY", "WORKERS")),
)


@dataclass(frozen=True)
class CompileOptions:
    """Everything besides the program that shapes what a compile produces."""

    arch: str
    pass_configs: tuple[tuple[str, Any], ...] = ()
    compile_flags: tuple[str, ...] = ()

    @classmethod
    def create(
        cls,
        arch: str,
        pass_configs: Mapping[Any, Any] | None = None,
        compile_flags: Iterable[str] | str | None = None,
    ) -> CompileOptions:
        """Normalise the arguments that TileLang's `compile` takes, into plain Python values."""
        configs = {_plain(key): _plain(value) for key, value in (pass_configs or {}).items()}
        flags = _flags(configs.pop("tl.device_compile_flags", None)) + _flags(compile_flags)
        return cls(arch, tuple(sorted(configs.items())), flags)

    @property
    def sm(self) -> int:
        """90 for sm_90a."""
        return int(re.sub(r"\D", "", self.arch))

    def allows(self, optimisation: str) -> bool:
        return flag_without(optimisation) not in self.own_flags

    @property
    def own_flags(self) -> list[str]:
        return _OWN_FLAG.findall(" ".join(self.compile_flags))

    def with_flags(self, *flags: str) -> CompileOptions:
        return replace(self, compile_flags=(*self.compile_flags, *flags))

    @property
    def nvcc_flags(self) -> list[str]:
        """`compile_flags` without those that only this backend knows."""
        return [rest for flag in self.compile_flags if (rest := _OWN_FLAG.sub("", flag).strip())]

    @property
    def line_info(self) -> bool:
        """Whether the result may carry the user's file names and lines. The cache key covers them only then."""
        words = {word for flag in self.compile_flags for word in re.findall(r"\w[\w-]*", flag)}
        return bool(dict(self.pass_configs).get("tl.emit_line_directives") or words & _LINE_INFO_FLAGS)


def flag_without(optimisation: str) -> str:
    return f"{OWN_FLAG_PREFIX}no-{optimisation}"


def flags_from_environment() -> list[str]:
    """What TILELANG_CUTEDSL_DISABLE and _LINE_INFO ask of every kernel. As flags, it is part of each kernel's key."""
    names = re.findall(r"[^\s,;:]+", variables.text("TILELANG_CUTEDSL_DISABLE").lower().replace("_", "-"))
    return [*map(flag_without, sorted(set(names))), *["-lineinfo"] * variables.switch("TILELANG_CUTEDSL_LINE_INFO")]


def _flags(flags: Iterable[str] | str | None) -> tuple[str, ...]:
    """Strings are split as by a shell later on, and a path is one word."""
    given = (flags,) if isinstance(flags, str) else flags or ()
    return tuple(shlex.quote(_plain(flag)) if isinstance(flag, os.PathLike) else str(_plain(flag)) for flag in given)


def _plain(value: Any) -> Any:
    """`value` without enums or TVM objects, which is how settings attached to a PrimFunc arrive."""
    if isinstance(value, enum.Enum):
        return _plain(value.value)
    if value is None or isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, (str, os.PathLike)):
        return "".join(os.fspath(value))
    if isinstance(value, Mapping):
        return dict(sorted((_plain(key), _plain(item)) for key, item in value.items()))
    if hasattr(value, "value"):
        return bool(value.value) if str(getattr(value, "dtype", "")) == "bool" else _plain(value.value)
    if isinstance(value, Iterable):
        return tuple(map(_plain, value))
    raise TypeError(f"cannot use {value!r} as a compiler setting")


def normalize_arch(arch: str) -> str:
    """From Hopper on, the plain name means the card's full instruction set, as it does to TileLang."""
    match = re.fullmatch(r"sm_(\d{2,3})([af]?)", str(arch).strip().lower())
    if match is None:
        raise OptionError(f"{arch!r} is not a GPU architecture; write it like 'sm_90a'")
    number, suffix = match.groups()
    return f"sm_{number}{suffix or ('a' if int(number) >= 90 else '')}"


def require_compilable(arch: str) -> None:
    """Cards older than the oldest have their own refusal, which says what to do instead."""
    if arch not in ARCHS and CompileOptions(arch).sm >= 80:
        is_named = variables.text("TILELANG_CUTEDSL_ARCH") and known_arch() == arch
        origin = ", which TILELANG_CUTEDSL_ARCH names" if is_named else ""
        raise UnsupportedError(f"CuTeDSL knows no card {arch}{origin}; it compiles for {', '.join(ARCHS)}")


def gpu_arch() -> str | None:
    """The architecture of torch's current CUDA device, if there is one."""
    import torch

    if torch.version.hip is not None or not torch.cuda.is_available():
        return None
    return normalize_arch("sm_{}{}".format(*torch.cuda.get_device_capability()))


def known_arch() -> str | None:
    """The architecture that the user named, or else the GPU's."""
    named = variables.text("TILELANG_CUTEDSL_ARCH")
    if not named:
        return gpu_arch()
    try:
        return normalize_arch(named)
    except ValueError as error:
        raise SetupError(f"TILELANG_CUTEDSL_ARCH: {error}") from None


def default_arch() -> str:
    return known_arch() or ARCH_WITHOUT_GPU


def request_backend() -> None:
    """Make child processes use this backend too."""
    os.environ["TILELANG_TARGET"] = "cutedsl"


def backend_requested() -> bool:
    return variables.text("TILELANG_TARGET").lower() == "cutedsl"


def anchor_paths(*others: str) -> None:
    """Tie the relative paths in our variables, and in `others`, to the working folder of this moment."""
    for name in (*_PATH_VARIABLES, *others):
        with contextlib.suppress(SetupError):  # Reported when the variable is used.
            variables.paths(name)


def warn_of_misspelt_variables() -> None:
    """A name that is unlike all of ours may be for TileLang's own backend, which shares the prefix."""
    endings = [name.removeprefix(_PREFIX) for name in VARIABLES]
    for name in [name for name in os.environ if name.startswith(_PREFIX) and name not in VARIABLES]:
        for meant in difflib.get_close_matches(name.removeprefix(_PREFIX).upper(), endings, n=1):
            warnings.warn(f"{name} has no effect; did you mean {_PREFIX}{meant}?", BackendWarning, stacklevel=1)


def default_execution_backend() -> str:
    return variables.tilelang_env().get_default_execution_backend()


def force() -> bool:
    return variables.switch("TILELANG_CUTEDSL_FORCE")


def exclusions() -> list[str]:
    """The patterns of the kernels to leave to the CUDA backend. An env file may have kept their quotes."""
    words = re.findall(r"""[^\s,;"']+""", variables.text("TILELANG_CUTEDSL_EXCLUDE"))
    if unclear := [word for word in words if re.search(r"[:/]|\.py$", word)]:
        raise SetupError(
            f"TILELANG_CUTEDSL_EXCLUDE has {unclear[0]!r}, but takes the names of modules and kernels, with dots "
            "inside each and commas between them, as in package.module.function,other_kernel"
        )
    return list(filter(None, (word.strip(".") for word in words)))


def cache_folders() -> tuple[Path, ...]:
    """Where kernels are looked for, in order. Only the first is written."""
    default = "~/.tilelang/cache"
    if not all(root.strip() for root in variables.setting("TILELANG_CACHE_DIR", default).split(os.pathsep)):
        raise SetupError("TILELANG_CACHE_DIR holds an empty path; unset it or name a folder")
    return tuple(root / "tilelang-cutedsl" for root in variables.paths("TILELANG_CACHE_DIR", default))


def cache_enabled() -> bool:
    env = variables.tilelang_env()
    return not variables.switch("TILELANG_DISABLE_CACHE") and (env is None or bool(env.is_cache_enabled()))


def cache_limit_bytes() -> int:
    return int(variables.number("TILELANG_CUTEDSL_CACHE_MB", 4096) * 2**20)


def compile_time_limit() -> float | None:
    """Seconds, or None for no limit."""
    return variables.number("TILELANG_COMPILE_TIMEOUT_SECONDS", 600) or None


def announce_compiles() -> bool:
    return variables.switch("TILELANG_PRINT_ON_COMPILATION", default="1")


def worker_count() -> int:
    return int(variables.number("TILELANG_CUTEDSL_WORKERS", 0)) or len(os.sched_getaffinity(0))


def bundle_paths() -> tuple[Path, ...]:
    return variables.paths("TILELANG_CUTEDSL_BUNDLE")


def strict() -> bool:
    return variables.switch("TILELANG_CUTEDSL_STRICT")


def verify() -> str | None:
    """What a difference from the CUDA backend does: "raise" or "warn". None if kernels are not compared with it."""
    return {"on": "raise", "warn": "warn"}.get(variables.choice("TILELANG_CUTEDSL_VERIFY", others=("warn",)))


def record_folder() -> Path | None:
    return variables.folder("TILELANG_CUTEDSL_RECORD")


def report_file() -> Path | None:
    return next(iter(variables.paths("TILELANG_CUTEDSL_REPORT")), None)


def edit_folder() -> Path | None:
    return variables.folder("TILELANG_CUTEDSL_EDIT")


def tune_everything() -> bool:
    return variables.switch("TILELANG_CUTEDSL_TUNE")


def tuning_folders() -> tuple[Path, ...]:
    """Where tuning records are looked for, in order. Only the first is written."""
    named = variables.folder("TILELANG_CUTEDSL_TUNINGS")
    return (named,) if named else tuple(folder / "tunings" for folder in cache_folders())


def tuning_cache_enabled() -> bool:
    """A folder that the user named for records is used even when the kernel cache is off."""
    if variables.switch("TILELANG_AUTO_TUNING_DISABLE_CACHE"):
        return False
    return cache_enabled() or variables.folder("TILELANG_CUTEDSL_TUNINGS") is not None


def child_environment(**changes: str) -> dict[str, str]:
    return {**os.environ, **changes}


def worker_environment() -> dict[str, str]:
    """No GPU, no plugin, and none of the DSL's own variables: they would change cubins behind the cache key."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CUTE_DSL_")}
    kept.pop("TILELANG_TARGET", None)
    return {**kept, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def nvcc_homes() -> list[Path]:
    """The toolkits that the user names."""
    return [Path(os.path.expanduser(home)) for home in map(variables.text, ("CUDA_HOME", "CUDA_PATH")) if home]


def nvcc_environment() -> dict[str, str]:
    """Without the variables that add flags or folders, which no key covers."""
    dropped = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
    return {name: value for name, value in os.environ.items() if name not in dropped}
