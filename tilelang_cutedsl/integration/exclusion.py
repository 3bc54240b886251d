"""TILELANG_CUTEDSL_EXCLUDE: the kernels that are left to TileLang's CUDA backend, and the advice to use it."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import logging
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tilelang_cutedsl import options
from tilelang_cutedsl.driver import naming
from tilelang_cutedsl.errors import Error
from tilelang_cutedsl.integration import targets

# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


def applies(names: Sequence[str]) -> bool:
    """`names` are a kernel's, from `naming`."""
    for pattern in options.exclusions():
        if any(_matches(pattern, name) for name in names):
            _announce(names[0], pattern)
            return True
    return False


@contextlib.contextmanager
def route(func: Any, target: Any, execution_backend: Any) -> Iterator[dict[str, Any]]:
    """Surrounds one compile, and gives the arguments that send it to the CUDA backend if it belongs there."""
    if options.exclusions() and targets.claim(target, execution_backend) and applies(naming.of_kernel(func)):
        changes = targets.for_cuda_backend(target, execution_backend)
        with targets.standing_aside():
            yield changes
    else:
        with advising(lambda: naming.of_kernel(func)):
            yield {}


@contextlib.contextmanager
def advising(names: Callable[[], Sequence[str]], first_step: str = "") -> Iterator[None]:
    try:
        yield
    except Error as error:
        if error.is_refusal:
            error.advice = advice(names(), first_step)
        raise


def advice(names: Sequence[str], first_step: str = "") -> str:
    pattern = re.sub(r"[^\w.-]|(?<=\.p)y$", "?", names[0])
    value = shlex.quote(",".join(dict.fromkeys([*options.exclusions(), pattern])))
    return f"To leave this kernel to TileLang's CUDA backend, {first_step}set TILELANG_CUTEDSL_EXCLUDE={value}"


def _matches(pattern: str, name: str) -> bool:
    """Any run of whole parts counts. So does the name that profilers show, if it is spelt out."""
    return fnmatch.fnmatchcase(f".{name}.", f"*.{pattern}.*") or pattern == f"{name}_kernel"


@functools.cache
def _announce(name: str, pattern: str) -> None:
    _log.warning("Leaving `%s` to the CUDA backend, since TILELANG_CUTEDSL_EXCLUDE has `%s`", name, pattern)
