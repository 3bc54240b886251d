"""Room for recursion. TVM's C++ overflows an ordinary stack at an expression some 3,000 deep, and Python's sooner."""

from __future__ import annotations

import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from tilelang_cutedsl.errors import UnsupportedError

T = TypeVar("T")

MAX_EXPRESSION_DEPTH = 20_000
_FRAMES_PER_LEVEL = 5
_STACK_BYTES = 512 << 20
_LONGEST_SHALLOW_LINE = 4000
"""A level of an expression prints as four characters or more."""


def _make_locks() -> None:
    global _size_lock, _limit_lock
    _size_lock, _limit_lock = threading.Lock(), threading.Lock()


_size_lock: threading.Lock
_limit_lock: threading.Lock
_make_locks()
os.register_at_fork(after_in_child=_make_locks)


def run(job: Callable[[], T]) -> T:
    """Run a job in a thread with a large stack, and wait for it."""
    return start(job)()


def start(job: Callable[[], T]) -> Callable[[], T]:
    """As `run`, but returns at once, with a function that waits for the result."""
    outcome: Future[T] = Future()

    def work() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    with _size_lock:
        usual_size = threading.stack_size(_STACK_BYTES)
        try:
            thread.start()
        except RuntimeError:  # Threads or address space are limited, or Python is shutting down.
            return functools.cache(job)
        finally:
            threading.stack_size(usual_size)

    def result() -> T:
        thread.join()
        return outcome.result()

    return result


def runner_for(func: Any) -> Callable[[Callable[[], Any]], Any]:
    """What runs long jobs in TVM on this PrimFunc. Ordinary ones stay in this thread, where Ctrl-C can stop them."""
    longest_line = max(map(len, run(func.script).splitlines()))
    return run if longest_line > _LONGEST_SHALLOW_LINE else lambda job: job()


def retry_if_deep(job: Callable[[], T]) -> T:
    """For a recursive, repeatable job in Python."""
    try:
        return job()
    except RecursionError:
        pass
    with _limit_lock:
        usual_limit = sys.getrecursionlimit()
        sys.setrecursionlimit(max(usual_limit, MAX_EXPRESSION_DEPTH * _FRAMES_PER_LEVEL))
        try:
            return run(job)
        except RecursionError:
            raise UnsupportedError(f"an expression is nested over {MAX_EXPRESSION_DEPTH:,} deep") from None
        finally:
            sys.setrecursionlimit(usual_limit)
