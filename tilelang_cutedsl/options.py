"""Frozen options. This is the only module that reads the environment."""

from __future__ import annotations

import enum
import numbers
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tilelang_cutedsl.errors import SetupError

ARCH_WITHOUT_GPU = "sm_90a"
OWN_FLAG_PREFIX = "--cutedsl-"
"""Such flags are for the pass manager. nvcc does not know them."""
_OWN_FLAG = re.compile(rf"(?<!\S){OWN_FLAG_PREFIX}\S*")
_LINE_INFO_FLAGS = frozenset({"lineinfo", "generate-line-info"})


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
    """What TILELANG_CUTEDSL_DISABLE switches off for every kernel. As flags, it is part of each kernel's key."""
    names = re.findall(r"[^\s,;:]+", _variable("TILELANG_CUTEDSL_DISABLE").lower().replace("_", "-"))
    return [flag_without(name) for name in sorted(set(names))]


def _flags(flags: Iterable[str] | str | None) -> tuple[str, ...]:
    return tuple(map(_plain, (flags,) if isinstance(flags, str) else flags or ()))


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
    match = re.fullmatch(r"sm_(\d{2,3})([af]?)", arch.strip().lower())
    if match is None:
        raise ValueError(f"{arch!r} is not a GPU architecture; write it like 'sm_90a'")
    number, suffix = match.groups()
    return f"sm_{number}{suffix or ('a' if int(number) >= 90 else '')}"


def gpu_arch() -> str | None:
    """The architecture of torch's current CUDA device, if there is one."""
    import torch

    if torch.version.hip is not None or not torch.cuda.is_available():
        return None
    return normalize_arch("sm_{}{}".format(*torch.cuda.get_device_capability()))


def known_arch() -> str | None:
    """The architecture that the user named, or else the GPU's."""
    named = _variable("TILELANG_CUTEDSL_ARCH")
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
    return _variable("TILELANG_TARGET").lower() == "cutedsl"


def force() -> bool:
    return _is_on(_variable("TILELANG_CUTEDSL_FORCE"))


def cache_folders() -> tuple[Path, ...]:
    """Where kernels are looked for, in order. Only the first is written."""
    roots = _tilelang_variable("TILELANG_CACHE_DIR", "~/.tilelang/cache").split(os.pathsep)
    if not all(roots):
        raise SetupError("TILELANG_CACHE_DIR holds an empty path; unset it or name a folder")
    return tuple(Path(root).expanduser() / "tilelang-cutedsl" for root in roots)


def cache_enabled() -> bool:
    env = _tilelang_env()
    return bool(env.is_cache_enabled()) if env else not _is_on(_variable("TILELANG_DISABLE_CACHE"))


def cache_limit_bytes() -> int:
    return int(_number("TILELANG_CUTEDSL_CACHE_MB", 4096) * 2**20)


def compile_time_limit() -> float | None:
    """Seconds, or None for no limit."""
    return _number("TILELANG_COMPILE_TIMEOUT_SECONDS", 600) or None


def announce_compiles() -> bool:
    return _is_on(_tilelang_variable("TILELANG_PRINT_ON_COMPILATION", "1"))


def worker_count() -> int:
    return int(_number("TILELANG_CUTEDSL_WORKERS", 0)) or len(os.sched_getaffinity(0))


def bundle_paths() -> tuple[Path, ...]:
    return tuple(Path(path) for path in _variable("TILELANG_CUTEDSL_BUNDLE").split(os.pathsep) if path)


def strict() -> bool:
    return _is_on(_variable("TILELANG_CUTEDSL_STRICT"))


def verify() -> str | None:
    """What a difference from the CUDA backend does: "raise" or "warn". None if kernels are not compared with it."""
    value = _variable("TILELANG_CUTEDSL_VERIFY").lower()
    return "raise" if _is_on(value) else "warn" if value == "warn" else None


def record_folder() -> Path | None:
    return _folder("TILELANG_CUTEDSL_RECORD")


def edit_folder() -> Path | None:
    return _folder("TILELANG_CUTEDSL_EDIT")


def tune_everything() -> bool:
    return _is_on(_variable("TILELANG_CUTEDSL_TUNE"))


def tuning_folders() -> tuple[Path, ...]:
    """Where tuning records are looked for, in order. Only the first is written."""
    named = _folder("TILELANG_CUTEDSL_TUNINGS")
    return (named,) if named else tuple(folder / "tunings" for folder in cache_folders())


def tuning_cache_enabled() -> bool:
    """A folder that the user named for records is used even when the kernel cache is off."""
    if _is_on(_tilelang_variable("TILELANG_AUTO_TUNING_DISABLE_CACHE", "")):
        return False
    return cache_enabled() or _folder("TILELANG_CUTEDSL_TUNINGS") is not None


def child_environment(**changes: str) -> dict[str, str]:
    return {**os.environ, **changes}


def worker_environment() -> dict[str, str]:
    """No GPU, no plugin, and none of the DSL's own variables: they would change cubins behind the cache key."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CUTE_DSL_")}
    kept.pop("TILELANG_TARGET", None)
    return {**kept, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _tilelang_env() -> Any:
    return getattr(sys.modules.get("tilelang.env"), "env", None)


def _tilelang_variable(name: str, default: str) -> str:
    """Programs may also set TileLang's variables by assigning to `tilelang.env`."""
    return str(getattr(_tilelang_env(), name, os.environ.get(name, default))).strip()


def _is_on(value: str) -> bool:
    return value.lower() in ("1", "true", "yes", "on")


def _folder(name: str) -> Path | None:
    value = _variable(name)
    return Path(value).expanduser() if value else None


def _number(name: str, default: float) -> float:
    text = _tilelang_variable(name, "")
    if text and not re.fullmatch(r"\d+\.?\d*|\.\d+", text):
        raise SetupError(f"{name} must be a number that is not negative, not {text!r}")
    return float(text) if text else default
