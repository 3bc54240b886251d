from collections.abc import Callable
from typing import Any

from tilelang_cutedsl.runtime.hooks import Hooks

class Launcher:
    """Executes a launch plan. Raises ValueError if the plan is damaged.

    `connect` returns the result of `open_platform`. It is not called before the first launch.
    """

    def __new__(cls, plan: dict[str, Any], cubin: bytes, arch: str, connect: Callable[[], object], /) -> Launcher: ...
    def __call__(self, *args: Any) -> Any: ...

def open_platform(hooks: Hooks, /) -> object:
    """Load and start the driver, or raise SetupError."""
