from collections.abc import Callable
from typing import Any, TypeVar

from tilelang_cutedsl.runtime.hooks import Hooks

_Class = TypeVar("_Class", bound=type)

class Launcher:
    """Executes a launch plan. Raises ValueError if the plan is damaged.

    `connect` returns the result of `open_platform`. It is not called before the first launch.
    """

    def __new__(cls, plan: dict[str, Any], cubin: bytes, arch: str, connect: Callable[[], object], /) -> Launcher: ...
    def __call__(self, *args: Any) -> Any: ...

def calling_directly(kind: _Class, /) -> _Class:
    """Calls of its instances go to their `torch_function` from now on, whatever its `__call__` is."""

def open_platform(hooks: Hooks, /) -> object:
    """Load and start the driver, or raise SetupError."""
