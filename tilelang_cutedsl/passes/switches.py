"""The compile flags that switch passes off and set their knobs."""

from __future__ import annotations

import difflib
import warnings
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tilelang_cutedsl.errors import BackendWarning, SetupError
from tilelang_cutedsl.options import OWN_FLAG_PREFIX, Z3_SHORTCUTS
from tilelang_cutedsl.passes.base import Knob, Pass

EVERY_OPTIONAL_PASS = ("optional", "all")


class Switches:
    """`--cutedsl-no-PASS`, `--cutedsl-no-optional` and `--cutedsl-PASS.KNOB=VALUE`. The last value wins."""

    def __init__(self, flags: Iterable[str], passes: Sequence[Pass]) -> None:
        self._passes = {each.name: each for each in passes}
        self.off: set[str] = set()
        self.knobs: dict[str, dict[str, Any]] = defaultdict(dict)
        """By the names of the pass and the knob."""
        for flag in flags:
            setting, has_value, value = flag.removeprefix(OWN_FLAG_PREFIX).partition("=")
            if has_value:
                self._set(flag, setting, value)
            else:
                self._switch_off(flag, setting.removeprefix("no-") if setting.startswith("no-") else "")

    def _switch_off(self, flag: str, name: str) -> None:
        optional = [each.name for each in self._passes.values() if each.is_optional]
        if name in EVERY_OPTIONAL_PASS:
            self.off.update(optional)
        elif name in optional:
            self.off.add(name)
        elif name in self._passes:
            _ignore(flag, f"`{name}` is a required pass")
        elif name != Z3_SHORTCUTS:
            close = difflib.get_close_matches(name, [*optional, Z3_SHORTCUTS], 1)
            _ignore(flag, f"did you mean `{close[0]}`?" if close else f"the optional passes are {', '.join(optional)}")

    def _set(self, flag: str, setting: str, text: str) -> None:
        knobs = {f"{each.name}.{knob.name}": knob for each in self._passes.values() for knob in each.knobs}
        if setting not in knobs:
            _ignore(flag, f"the knobs are {', '.join(knobs)}")
            return
        self.knobs[setting.partition(".")[0]][knobs[setting].name] = _value(flag, knobs[setting], text)


def _value(flag: str, knob: Knob[Any], text: str) -> Any:
    choices = {str(choice).lower(): choice for choice in knob.choices}
    if text.lower() not in choices:
        names = [*choices]
        allowed = f"from {names[0]} to {names[-1]}" if isinstance(knob.choices, range) else f"one of {', '.join(names)}"
        raise SetupError(f"the compile flag {flag!r} needs a value {allowed}")
    return choices[text.lower()]


def _ignore(flag: str, reason: str) -> None:
    source = "from compile_flags or TILELANG_CUTEDSL_DISABLE"
    warnings.warn(f"the flag {flag!r}, {source}, is ignored: {reason}", BackendWarning, stacklevel=1)
