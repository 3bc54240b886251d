"""Checks an installed release against `names`."""

from __future__ import annotations

import dis
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from tilelang_cutedsl.compat import names, versions
from tilelang_cutedsl.errors import SetupError

_ANY_OTHERS = "..."


class Clause(NamedTuple):
    """One entry of the tables."""

    module: str
    name: str
    parameters: tuple[str, ...] | None
    """None if it is not called."""
    is_replaced: bool

    @classmethod
    def parse(cls, module: str, text: str, is_replaced: bool = False) -> Clause:
        name, is_called, rest = text.removesuffix(")").partition("(")
        return cls(module, name, tuple(filter(None, rest.split(", "))) if is_called else None, is_replaced)

    def breach(self) -> str | None:
        """What is wrong, if anything. This imports the module."""
        try:
            found = importlib.import_module(self.module)
        except ImportError as error:
            return f"{self.module} cannot be imported ({error})"
        *owners, last = self.name.split(".")
        try:
            for owner in owners:
                found = getattr(found, owner)
            if self.parameters is None and _instances_get(found, last):
                return None
            found = getattr(found, last)
        except AttributeError:
            return f"{self.module}.{self.name} is missing"
        if self.parameters is None or (callable(found) and _takes(found, self.parameters, self.is_replaced)):
            return None
        actual = ", ".join(inspect.signature(found).parameters) if callable(found) else "no call"
        return f"{self.module}.{self.name} takes ({actual}), not ({', '.join(self.parameters)})"


def clauses(distribution: str, release: str | None = None) -> list[Clause]:
    """Those that hold of a release, by default the installed one."""
    numbers = versions.numbers(release or _release(distribution))
    return [
        Clause.parse(module.partition(";")[0], text.partition(";")[0], is_replaced)
        for table, is_replaced in ((names.USED, False), (names.REPLACED, True))
        for module, texts in table[distribution].items()
        for text in texts
        if _holds_of(module, numbers) and _holds_of(text, numbers)
    ]


def breaches(distribution: str) -> list[str]:
    """A line for each name that the installed release lacks or has changed. This loads the distribution."""
    return list(dict.fromkeys(filter(None, (clause.breach() for clause in clauses(distribution)))))


def require(distribution: str) -> None:
    """Raise SetupError, naming each breach, if there are any."""
    if found := breaches(distribution):
        heading = f"tilelang-cutedsl cannot work with this build of {distribution} {_release(distribution)}:"
        raise SetupError("\n  ".join([heading, *found]) + f"\n{versions.how_to_get(distribution)}")


@functools.cache
def check_if_untested(distribution: str) -> None:
    if versions.is_untested(distribution, _release(distribution)):
        require(distribution)


def admit_tilelang() -> None:
    """Refuse a release that is too old or lacks a name, and warn of one that is newer than those tested."""
    release = _release(versions.TILELANG)
    versions.require(versions.TILELANG, release)
    check_if_untested(versions.TILELANG)
    versions.warn_if_untested(versions.TILELANG, release)


def _release(distribution: str) -> str:
    """A checkout of TileLang on the path has no metadata, or that of another copy."""
    loaded = getattr(sys.modules.get("tilelang"), "__version__", None) if distribution == versions.TILELANG else None
    return loaded or versions.installed(distribution) or ""


def _holds_of(entry: str, release: tuple[int, ...]) -> bool:
    limits = re.findall(r"(>=|<)([\d.]+)", entry.partition(";")[2])
    return all((release >= versions.numbers(bound)) == (relation == ">=") for relation, bound in limits)


def _instances_get(kind: Any, attribute: str) -> bool:
    """Whether it is a declared field, or a method assigns it. No instance is made."""
    return isinstance(kind, type) and any(
        attribute in inspect.get_annotations(base) or any(_assigns(each, attribute) for each in vars(base).values())
        for base in kind.__mro__
    )


def _assigns(member: Any, attribute: str) -> bool:
    steps = dis.get_instructions(inspect.unwrap(member)) if inspect.isfunction(member) else ()
    return any(step.opname == "STORE_ATTR" and step.argval == attribute for step in steps)


def _takes(function: Any, parameters: Sequence[str], is_replaced: bool) -> bool:
    signature = inspect.signature(function)
    keywords = [name.removesuffix("=") for name in parameters if name.endswith("=")]
    positional = [name for name in parameters if not name.endswith("=") and name != _ANY_OTHERS]
    actual = list(signature.parameters)
    if actual[: len(positional)] != positional or not {*keywords} <= {*actual}:
        return False
    if is_replaced:
        return _ANY_OTHERS in parameters or len(actual) == len(parameters)
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True
