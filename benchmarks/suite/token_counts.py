"""`--tokens`: one number of tokens in place of those that TileKernels' generators give its cases."""

from __future__ import annotations

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any


def fix(generators: str, tokens: int) -> None:
    """Call this before the tests are imported. `generators` names the module that has them."""
    module = importlib.import_module(generators)
    own_counts, own_routings = module.generate_num_tokens, module.generate_moe_params

    def counts(*args: Any, **kwargs: Any) -> list[int]:
        alignment = inspect.signature(own_counts).bind(*args, **kwargs).arguments.get("alignment", 1)
        return [-(-tokens // alignment) * alignment]

    def routings(*args: Any, **kwargs: Any) -> list[dict[str, int]]:
        return [{**routing, "num_send_tokens": tokens} for routing in own_routings(*args, **kwargs)]

    _replace_everywhere(own_counts, counts)
    _replace_everywhere(own_routings, routings)


def _replace_everywhere(original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
    """The suite's packages have imported it by name already."""
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get(original.__name__) is original:
            setattr(module, original.__name__, replacement)
