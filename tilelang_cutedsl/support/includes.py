"""The user's own headers that imported CUDA C may include. TileLang's and CUDA's are known by their versions."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from tilelang_cutedsl.errors import attempting
from tilelang_cutedsl.support import nvcc_flags
from tilelang_cutedsl.support.macros import Macros

# A header's name may hold what looks like a comment, and a digit separator like the start of a character.
_COMMENT_OR_LITERAL = re.compile(
    r"(//[^\n]*|/\*.*?\*/)|include\w*[ \t(]*<[^>\n]*>"
    r"""|R"([^\s()\\]*)\(.*?\)\2"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[^\S\n]*(?:#|%:)[^\S\n]*(define|include_next|include)\b[^\S\n]*(.*)", re.MULTILINE)
_PROBE = re.compile(r"__has_include(?:_next)?\s*\(\s*(?=(.*))")
_NVCCS_FOLDER = "/usr/local/include"
_LITERAL = re.compile(r'"([^"]+)"|<([^>]+)>')


@dataclass(frozen=True)
class Preprocessor:
    """What the flags tell the preprocessor. Paths are absolute, since workers have their own working folder."""

    macros: tuple[str, ...] = ()
    """`-D` and `-U` words, in order."""
    folders: tuple[str, ...] = ()
    """In the order of search: `-I`, then `-isystem`."""
    forced: tuple[str, ...] = ()
    """The names that `-include` gives."""

    @classmethod
    def of(cls, flags: Iterable[nvcc_flags.Flag]) -> Preprocessor:
        flags = list(flags)

        def values(name: str) -> list[str]:
            return [flag.value for flag in flags if flag.name == name]

        macros = (f"-{name[0].upper()}{value}" for name, value in flags if name in nvcc_flags.MACROS)
        with attempting("find the working folder, to which a path in compile_flags is relative"):
            system = list(map(_absolute, values("system-include")))
            folders = [folder for folder in map(_absolute, values("include-path")) if folder not in system]
            # As in GCC, a forced include is looked for in the working folder first.
            forced = [_absolute(name) if os.path.isfile(name) else name for name in values("pre-include")]
        return cls(tuple(macros), tuple(dict.fromkeys([*folders, *system])), tuple(forced))

    @classmethod
    def from_words(cls, words: Iterable[str]) -> Preprocessor:
        """The reverse of `words`."""
        words = list(words)
        folders, forced = ([w.removeprefix(p) for w in words if w.startswith(p)] for p in ("-I", "--pre-include="))
        return cls(tuple(word for word in words if word[:2] in ("-D", "-U")), tuple(folders), tuple(forced))

    def words(self) -> tuple[str, ...]:
        return (*self.macros, *(f"-I{path}" for path in self.folders), *(f"--pre-include={n}" for n in self.forced))

    def forced_includes(self) -> str:
        return "".join(f'#include "{name}"\n' for name in self.forced)


class Header(NamedTuple):
    name: str
    """As it was included."""
    path: str
    content: bytes

    @property
    def text(self) -> str:
        """With no byte-order mark, and "\\n" at the ends of lines."""
        return re.sub(r"\r\n?", "\n", self.content.decode("utf-8-sig", errors="surrogateescape"))


def included_texts(source: str, preprocessor: Preprocessor) -> tuple[str, ...]:
    """All the user's C besides `source`: headers, and the macros that flags define."""
    headers = find_headers(source, replace(preprocessor, folders=(*preprocessor.folders, _NVCCS_FOLDER)))
    return (*dict.fromkeys(header.text for header in headers), *_definitions(preprocessor))


def find_headers(source: str, preprocessor: Preprocessor) -> list[Header]:
    """Every file that `source` may include or ask about, at any depth, whatever the conditions around the directive."""
    macros = Macros()
    for definition in _definitions(preprocessor):
        macros.define(definition)
    found: dict[tuple[str, str], Header] = {}
    scanned: set[tuple[str, str]] = set()
    computed: list[tuple[str, tuple[str, ...]]] = []
    pending = [(preprocessor.forced_includes() + source, preprocessor.folders)]

    def look_for(name: str, places: tuple[str, ...]) -> None:
        for path in [name] if os.path.isabs(name) else [os.path.join(place, name) for place in places]:
            if (name, path) not in found and (content := _read(path)) is not None:
                header = found[name, path] = Header(name, path, content)
                # Beside a link, as the compiler looks, and not beside its target.
                folder = os.path.dirname(path)
                if (identity := (os.path.realpath(folder), os.path.realpath(path))) not in scanned:
                    scanned.add(identity)
                    pending.append((header.text, (folder, *preprocessor.folders)))

    while pending:
        text, places = pending.pop()
        for directive, operand in _directives(text):
            if directive == "define":
                macros.define(operand)
            elif literal := _LITERAL.match(operand):
                look_for(literal[1] or literal[2], places)
            else:
                computed.append((operand, places))
        if not pending:  # Any header may have added a definition.
            for operand, places in computed:
                for name in macros.header_names(operand):
                    look_for(name, places)
    return list(found.values())


def is_system(path: str) -> bool:
    """Whether a header comes with a CUDA toolkit or the host's compiler. Machines differ in those."""
    in_toolkit = any(os.path.isfile(folder / "cuda_runtime.h") for folder in Path(path).parents)
    return in_toolkit or path.startswith(("/usr/include/", "/usr/lib/gcc/"))


def _definitions(preprocessor: Preprocessor) -> list[str]:
    return [word[2:].replace("=", " ", 1) for word in preprocessor.macros if word.startswith("-D")]


def _directives(text: str) -> Iterator[tuple[str, str]]:
    text = re.sub(r"\\[ \t]*\n", "", re.sub(r"\r\n?", "\n", text.replace("\ufeff", "")))
    text = _COMMENT_OR_LITERAL.sub(lambda match: " " if match[1] else match[0], text)
    yield from _DIRECTIVE.findall(text)
    yield from (("include", operand) for operand in _PROBE.findall(text))


def _read(path: str) -> bytes | None:
    """None for what the compiler cannot read either. If it needs that file, it says so."""
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    except OSError:
        pass
    return None


def _absolute(path: str) -> str:
    """Not `abspath`, which takes `link/..` for the link's own folder."""
    return os.path.realpath(path) if ".." in path.split(os.sep) else os.path.abspath(path)
