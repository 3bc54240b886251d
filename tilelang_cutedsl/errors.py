"""The errors and warnings that users meet."""

from __future__ import annotations

import contextlib
import linecache
from collections.abc import Iterator
from typing import NamedTuple


class Location(NamedTuple):
    """A line of the user's TileLang source."""

    file: str
    line: int

    def describe(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f"{self.file}:{self.line}" + (f"\n    {text}" if text else "")


class Error(Exception):
    """Base of the errors that this package defines."""

    is_refusal = False
    """Whether another backend may take the kernel."""
    advice = ""
    """A last line, from a caller that knows a way round."""

    def __str__(self) -> str:
        return "\n".join(filter(None, [self._text(), self.advice]))

    def _text(self) -> str:
        return super().__str__()


class SetupError(Error, RuntimeError):
    """The installation or the machine cannot do what was asked; the message says how to fix it."""


class CompileError(Error, RuntimeError):
    """A kernel could not be compiled."""

    is_refusal = True
    module_line: int | None = None
    """The line of the CuTeDSL module that was running, if one was."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        super().__init__(message, location)
        self.message = message
        self.location = location

    def _text(self) -> str:
        if self.location is None:
            return self.message
        return f"{self.message}\n  at {self.location.describe()}"


class UnsupportedError(CompileError):
    """A kernel uses an op or a type that this backend does not compile."""


class OptionError(CompileError, ValueError):
    """A compile flag or the name of an architecture cannot be read."""


class ToolchainError(CompileError):
    """CuTeDSL, NVRTC or ptxas rejected a kernel, crashed or hung."""


class ForeignCallError(CompileError):
    """The user's own CUDA C or `@cute.jit` function does not compile, or not with the arguments that it is given."""

    function = ""
    """As the kernel names it, so that the call's line can be looked up."""

    @classmethod
    def of(cls, function: str, reason: str) -> ForeignCallError:
        error = cls(f"cannot compile the call of `{function}`: {reason}")
        error.function = function
        return error


class ArgumentError(Error, RuntimeError, ValueError, TypeError):
    """A kernel was called with arguments that it cannot take; nothing was launched.

    TileLang's backends raise any of the three built-in bases for these mistakes, so callers catch any of them.
    """


class LaunchError(Error, RuntimeError):
    """The CUDA driver refused to load or launch a kernel."""


class MismatchError(Error, RuntimeError):
    """Under TILELANG_CUTEDSL_VERIFY, a kernel's results differ from those of TileLang's CUDA backend."""


class BackendWarning(UserWarning):
    """Something was ignored or worked around, and the result is still right."""


@contextlib.contextmanager
def attempting(action: str) -> Iterator[None]:
    """Report an OSError as a SetupError. `action` completes the sentence "cannot ...", and names the file or folder."""
    try:
        yield
    except OSError as error:
        raise SetupError(f"cannot {action}: {error.strerror or error}") from None
