"""Breaks long lines of Python, at the loosest-binding places first. A formatter would cost more than the compile."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

WIDTH = 120
_LONGEST = 160
"""A string is broken only to keep its line to this."""
_DEEPEST_INDENT = 60
"""Inside brackets any indentation will do, so it stops growing here."""

_TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[()\[\]{},:]| +|[^ ,:'"()\[\]{}]+""")
_OPERATORS = [
    each.split() for each in ("if else", "or", "and", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / // %")
]


class _Piece(NamedTuple):
    """A token, or a pair of brackets with all that is between them."""

    text: str
    inside: Sequence[_Piece] = ()


def wrapped(line: str) -> list[str]:
    """For one statement, or the head of one. Words and names are never broken."""
    if len(line) <= WIDTH:
        return [line]
    text = line.lstrip(" ")
    pieces = _nested(_TOKEN.findall(text))
    texts = [piece.text for piece in pieces]
    start, stop = 0, len(pieces)
    if texts[0] in ("if", "elif", "while"):
        start, stop = 2, stop - 1
    elif "=" in texts:
        start = texts.index("=") + 2
    if texts[0] not in ("def", "for") and " " in texts[start:stop]:
        pieces[start:stop] = [_Piece(f"({_flat(pieces[start:stop])})", pieces[start:stop])]
    return _at_brackets(pieces, len(line) - len(text))


def _nested(tokens: Sequence[str]) -> list[_Piece]:
    levels: list[list[_Piece]] = [[]]
    for token in tokens:
        if token in ("(", "[", "{"):
            levels.append([_Piece(token)])
        elif token in (")", "]", "}"):
            opening, *inside = levels.pop()
            levels[-1].append(_Piece(opening.text + _flat(inside) + token, inside))
        else:
            levels[-1].append(_Piece(token))
    return levels[0]


def _flat(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.text for piece in pieces)


def _at_brackets(pieces: Sequence[_Piece], indent: int) -> list[str]:
    """Opens the longest pair."""
    line = " " * indent + _flat(pieces)
    groups = [position for position, piece in enumerate(pieces) if piece.inside]
    if len(line) <= WIDTH or not groups:
        return [line]
    longest = max(groups, key=lambda position: len(pieces[position].text))
    text, inside = pieces[longest]
    return [
        *_at_brackets([*pieces[:longest], _Piece(text[0])], indent),
        *_within_brackets(inside, min(indent + 4, _DEEPEST_INDENT)),
        *_at_brackets([_Piece(text[-1]), *pieces[longest + 1 :]], indent),
    ]


def _within_brackets(pieces: Sequence[_Piece], indent: int) -> list[str]:
    if indent + len(_flat(pieces)) > _LONGEST and _flat(pieces[1:]) in ("", ",") and pieces[0].text[0] in "'\"":
        return _in_phrases(pieces[0].text, _flat(pieces[1:]), indent)
    if indent + len(_flat(pieces)) <= WIDTH or len(parts := list(_parts(pieces))) == 1:
        return _at_brackets(pieces, indent)
    lines: list[str] = []
    has_room = False
    for part in parts:
        if has_room and len(joined := f"{lines[-1]} {_flat(part)}") <= WIDTH:
            lines[-1] = joined
        else:
            broken = _within_brackets(part, indent)
            lines, has_room = lines + broken, len(broken) == 1
    return lines


def _in_phrases(literal: str, after: str, indent: int) -> list[str]:
    """Adjacent literals. No escape sequence has a space in it."""
    quote = literal[0]
    phrases = textwrap.wrap(
        literal[1:-1], WIDTH - indent - 2, drop_whitespace=False, break_long_words=False, break_on_hyphens=False
    )
    lines = [f"{' ' * indent}{quote}{phrase}{quote}" for phrase in phrases]
    return [*lines[:-1], lines[-1] + after]


def _parts(pieces: Sequence[_Piece]) -> Iterator[Sequence[_Piece]]:
    """Cut at the spaces after commas, or else at those before the loosest operators."""
    spaces = [position for position in range(1, len(pieces) - 1) if pieces[position].text == " "]
    choices = [[at for at in spaces if pieces[at - 1].text == ","]]
    choices += ([at for at in spaces if pieces[at + 1].text in operators] for operators in _OPERATORS)
    start = 0
    for cut in (*next(filter(None, choices), ()), len(pieces)):
        yield pieces[start:cut]
        start = cut + 1
