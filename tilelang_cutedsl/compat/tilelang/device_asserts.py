"""`T.device_assert`, which TileLang leaves out where it finds no CUDA toolkit, and whose message has absolute paths."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from tilelang import tvm
from tilelang.cuda import debug

_OPS = ("tl.device_assert", "tl.device_assert_with_msg")
_FOLDER = re.compile(r"^  at .*/(?=.*:\d+ in .*$)", re.MULTILINE)


class _UnlessForAnotherDevice(int):
    """The frontend warns of a condition that is not a number."""

    def __bool__(self) -> bool:
        target = tvm.target.Target.current(allow_none=True)
        return target is None or target.kind.name == "cuda"


def keep() -> None:
    """Have the frontend keep asserts from now on, as it does where there is a toolkit."""
    if not has_toolkit():
        debug._IS_CUDA_AVAILABLE = _UnlessForAnotherDevice()


def has_toolkit() -> bool:
    """Whether TileLang keeps asserts by itself."""
    return debug._IS_CUDA_AVAILABLE is True


def were_dropped(func: Any) -> bool:
    """Whether a PrimFunc's own code asserts, and TileLang leaves that out."""
    code = getattr(getattr(func, "orig_func", None), "__code__", None)
    return debug._IS_CUDA_AVAILABLE is False and code is not None and "device_assert" in code.co_names


def without_folders(message: str) -> str:
    return _FOLDER.sub("  at ", message)


def with_short_messages(func: Any) -> Any:
    def shorten(call: Any) -> Any:
        condition, *message = call.args
        texts = (tvm.tirx.StringImm(without_folders(text.value)) for text in message)
        return tvm.tirx.Call(call.dtype, call.op, [condition, *texts])

    return _rewrite(func, shorten)


def without_asserts(func: Any) -> Any:
    """What the frontend builds where there is no toolkit."""
    return _rewrite(func, lambda call: tvm.tirx.const(0))


def _rewrite(func: Any, change: Callable[[Any], Any]) -> Any:
    def visit(stmt: Any) -> Any:
        is_assert = isinstance(stmt.value, tvm.tirx.Call) and getattr(stmt.value.op, "name", None) in _OPS
        return tvm.tirx.Evaluate(change(stmt.value)) if is_assert else None

    return func.with_body(tvm.tirx.stmt_functor.ir_transform(func.body, None, visit, ["tirx.Evaluate"]))
