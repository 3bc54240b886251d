"""What the operand of an `#include` may expand to, when any of a macro's definitions may be the one in force."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

_TOKEN = re.compile(r'"[^"\n]*"|##|\w+|\S')
_DEFINITION = re.compile(r"(\w+)(?:\(([^()]*)\))?(.*)", re.DOTALL)
_MOST_STEPS = 20_000
"""Definitions multiply. The compiler reports what it read, so a header missed here still gives no stale kernel."""

_Tokens = tuple[str, ...]


class Macros:
    def __init__(self) -> None:
        self._definitions: dict[str, dict[tuple[_Tokens | None, str], None]] = {}
        self._steps = 0

    def define(self, text: str) -> None:
        """`text` is what follows `#define`."""
        if found := _DEFINITION.match(text):
            parameters = None if found[2] is None else tuple(re.findall(r"\w+", found[2].replace("...", "__VA_ARGS__")))
            self._definitions.setdefault(found[1], {})[parameters, found[3]] = None

    def header_names(self, operand: str) -> list[str]:
        self._steps = 0
        texts = ("".join(tokens) for tokens in self._expand(tuple(_TOKEN.findall(operand)), frozenset()))
        return [found[1] for text in texts if (found := re.match(r'["<]([^">]+)[">]', text))]

    def _expand(self, tokens: _Tokens, active: frozenset[str]) -> Iterator[_Tokens]:
        at = next((i for i, token in enumerate(tokens) if token in self._definitions and token not in active), None)
        self._steps += 1
        if at is None or self._steps > _MOST_STEPS or len(tokens) + len(active) > 200:
            yield tokens
            return
        name, rest = tokens[at], tokens[at + 1 :]
        choices: list[tuple[_Tokens, _Tokens]] = [((name,), rest)]  # It may not be defined here.
        for parameters, text in self._definitions[name]:
            body = tuple(_TOKEN.findall(text))
            if parameters is None:
                choices += [(each, rest) for each in self._substitute(body, {}, active)]
            elif call := _arguments(rest, len(parameters)):
                named = dict(zip(parameters, call[0], strict=False))
                choices += [(each, call[1]) for each in self._substitute(body, named, active)]
        for replacement, after in choices:
            for head, tail in itertools.product(
                self._expand(replacement, active | {name}), self._expand(after, active)
            ):
                if self._steps > _MOST_STEPS:
                    return
                self._steps += 1
                yield (*tokens[:at], *head, *tail)

    def _substitute(self, body: _Tokens, arguments: dict[str, _Tokens], active: frozenset[str]) -> Iterator[_Tokens]:
        parts: list[list[_Tokens]] = []
        for before, token, after in zip(("", *body), body, (*body[1:], ""), strict=False):
            if token not in arguments:
                parts.append([(token,)])
            elif before == "#":
                parts[-1] = [(f'"{"".join(arguments[token])}"',)]
            else:
                is_pasted = "##" in (before, after)
                parts.append([arguments[token]] if is_pasted else list(self._expand(arguments[token], active)))
        for choice in itertools.islice(itertools.product(*parts), _MOST_STEPS // 100):
            yield tuple(_TOKEN.findall(re.sub(r" *## *", "", " ".join(itertools.chain(*choice)))))


def _arguments(tokens: _Tokens, count: int) -> tuple[list[_Tokens], _Tokens] | None:
    """A call's arguments, and the tokens after it. The last of `count` takes any that are left over."""
    arguments: list[_Tokens] = [()]
    depth = 1
    for index, token in enumerate(tokens[1:] if tokens[:1] == ("(",) else (), 2):
        depth += (token == "(") - (token == ")")
        if depth == 0:
            return arguments, tokens[index:]
        if token == "," and depth == 1 and len(arguments) < count:
            arguments.append(())
        else:
            arguments[-1] += (token,)
    return None
