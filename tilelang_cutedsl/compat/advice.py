"""What to tell a user to install. pip would break an installed package's pins to obey us, so the command keeps them."""

from __future__ import annotations

import collections
import contextlib
import importlib.metadata
import shlex
from collections.abc import Iterator, Sequence

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

_OURS = "tilelang-cutedsl"
_MOVED_WITH = {"tilelang": ("apache-tvm-ffi", "z3-solver"), "nvidia-cutlass-dsl": ("cuda-bindings",)}
"""What pip may replace to suit another release."""


def how_to_install(*requirements: str, releases: Sequence[str] = ()) -> str:
    """A sentence. With `releases`, the one requirement is narrowed to the last of them that the pins admit."""
    wanted = [Requirement(text) for text in requirements]
    pins = _pins(wanted)
    for each in wanted:
        asked = f"{each.name}{each.specifier}"
        for specifier in pins[each.name].values():
            each.specifier &= specifier
        admitted = [*each.specifier.filter(releases or _near_limits(each.specifier))]
        if each.specifier and not admitted:
            owners = " and ".join(f"{owner} requires {each.name}{pin}" for owner, pin in pins[each.name].items())
            return f"Installing {asked} here would break another package: {owners}. Use a separate environment."
        each.specifier = SpecifierSet(f"=={admitted[-1]}") if releases else each.specifier
    others = [name for each in wanted for name in _MOVED_WITH.get(each.name, ()) if pins[name]]
    kept = [f"{name}{SpecifierSet(','.join(map(str, pins[name].values())))}" for name in others]
    return f"Run: {shlex.join(['pip', 'install', *map(str, wanted), *kept])}"


def _near_limits(limits: SpecifierSet) -> list[str]:
    """If any version is within them, one of these is."""
    named = [Version(each.version.removesuffix(".*")) for each in limits]
    return ["0", *map(str, named), *(f"{each.base_version}.0.0.1" for each in named)]


def _pins(wanted: Sequence[Requirement]) -> dict[str, dict[str, SpecifierSet]]:
    """Name -> an installed package that limits its version -> the limit. What is to be replaced has no say."""
    replaced = {_OURS, *(each.name for each in wanted)}
    declared: dict[str, tuple[str, list[Requirement]]] = {}
    for found in importlib.metadata.distributions():
        name: str = canonicalize_name(found.name or "")
        if name.partition("-libs-")[0] not in replaced:
            declared.setdefault(name, (f"{name} {found.version}", [*_parsed(found.requires or ())]))
    pins: dict[str, dict[str, SpecifierSet]] = collections.defaultdict(dict)
    # An extra counts if some package asks for it: torch pins NVRTC through `cuda-toolkit[nvrtc]`.
    pending, seen = [(name, "") for name in declared], set()
    while pending:
        name, extra = item = pending.pop()
        if item in seen or name not in declared:
            continue
        seen.add(item)
        owner, requirements = declared[name]
        for each in requirements:
            if each.marker is None or each.marker.evaluate({"extra": extra}):
                needed = canonicalize_name(each.name)
                pending += [(needed, further) for further in each.extras]
                if each.specifier:
                    pins[needed][owner] = pins[needed].get(owner, SpecifierSet()) & each.specifier
    return pins


def _parsed(lines: Sequence[str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # Old packages have some, and pip ignores them too.
            yield Requirement(line)
