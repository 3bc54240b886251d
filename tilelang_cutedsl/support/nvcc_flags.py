"""`compile_flags`, read as nvcc reads its command line."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from tilelang_cutedsl.errors import OptionError
from tilelang_cutedsl.options import CompileOptions

PATHS = ("include-path", "system-include", "pre-include")
MACROS = ("define-macro", "undefine-macro")
SWITCHES = ("ftz", "prec-div", "prec-sqrt", "fmad")
_LONG_NAMES = {
    "D": "define-macro",
    "U": "undefine-macro",
    "I": "include-path",
    "isystem": "system-include",
    "include": "pre-include",
    "Xptxas": "ptxas-options",
    "Xcompiler": "compiler-options",
    "Xlinker": "linker-options",
    "lineinfo": "generate-line-info",
    "O": "optimize",
    "w": "disable-warnings",
    "v": "verbose",
    "t": "threads",
    "ccbin": "compiler-bindir",
    "arch": "gpu-architecture",
    "code": "gpu-code",
    "gencode": "generate-code",
    "rdc": "relocatable-device-code",
    "optf": "options-file",
}
_TAKE_A_VALUE = {
    *PATHS,
    *MACROS,
    *SWITCHES,
    *("ptxas-options", "compiler-options", "linker-options", "Xcudafe", "maxrregcount", "options-file", "std"),
    *("threads", "compiler-bindir", "gpu-architecture", "gpu-code", "generate-code", "relocatable-device-code"),
    *("Werror", "diag-suppress", "diag-warn", "diag-error"),
}
_JOINED = re.compile(r"-([DUI]|isystem(?=[/.~])|O(?=\d))=?(.+)", re.DOTALL)
_TRUTHS = {"true": "true", "1": "true", "false": "false", "0": "false"}
_LIST_ITEM = re.compile(r'(?:"(?:\\.|[^"\\])*"|\\,|[^,])+')
_MACRO = re.compile(r"[^\W\d]\w*(\([^()]*\))?(=.*)?", re.DOTALL)


class Flag(NamedTuple):
    name: str
    """The long one, without dashes."""
    value: str = ""


def of(options: CompileOptions) -> list[Flag]:
    configured = dict(options.pass_configs).get("tl.device_compile_flags") or ()
    return parse([*([configured] if isinstance(configured, str) else map(str, configured)), *options.nvcc_flags])


def float_switches(options: CompileOptions) -> dict[str, bool]:
    """As in nvcc, one that is spelt out wins over --use_fast_math wherever it stands. Otherwise the last one does."""
    flags = of(options)
    is_fast = bool(dict(options.pass_configs).get("tl.enable_fast_math")) or Flag("use_fast_math") in flags
    defaults = {
        "use_fast_math": is_fast,
        "ftz": is_fast,
        "prec-div": not is_fast,
        "prec-sqrt": not is_fast,
        "fmad": True,
    }
    return defaults | {name: value == "true" for name, value in flags if name in SWITCHES}


def parse(flags: Iterable[str]) -> list[Flag]:
    """In order, with one entry for each item of a list such as `-Ia,b`. Each of `flags` is split as by a shell."""
    return list(read_words(word for flag in flags for word in _split(flag)))


def read_words(words: Iterable[str]) -> Iterator[Flag]:
    remaining = iter(words)
    for word in remaining:
        joined = _JOINED.fullmatch(word)
        name, equals, value = (joined[1], "=", joined[2]) if joined else word.lstrip("-").partition("=")
        name = _LONG_NAMES.get(name, name)
        if name in _TAKE_A_VALUE and not equals:
            value = next(remaining, "")
            word = f"{word} {value}".strip()
        yield from _checked(name, value, word)


def _split(flag: str) -> list[str]:
    try:
        if "\0" in flag:
            raise ValueError("it holds a NUL character")
        return shlex.split(flag)
    except ValueError as error:
        raise OptionError(f"cannot read the compile flag {flag!r}: {str(error).lower()}") from None


def _checked(name: str, value: str, typed: str) -> Iterator[Flag]:
    def require(condition: object, wanted: str) -> None:
        if not condition:
            raise OptionError(f"the compile flag {typed!r} needs {wanted}")

    if name in SWITCHES:
        require(value.lower() in _TRUTHS, "the value true or false")
        yield Flag(name, _TRUTHS[value.lower()])
    elif name in MACROS:
        items = [item.replace("\\,", ",") for item in _LIST_ITEM.findall(value)]
        # nvcc would split `-DADD(a,b)=a+b` too, and then reject it.
        items = items if items and all(map(_MACRO.fullmatch, items)) else [value]
        require(_MACRO.fullmatch(items[0]), "a macro's name")
        yield from (Flag(name, item) for item in items)
    elif name in PATHS:
        require(value and not value.startswith("-"), "a path")
        items = [value] if os.path.exists(value) else _LIST_ITEM.findall(value)
        yield from (Flag(name, os.path.expanduser(item.replace("\\,", ","))) for item in items)
    elif name == "compiler-options":
        # The host compiler preprocesses device code too. Its other options do not reach that.
        words = [word for item in _LIST_ITEM.findall(value) for word in _split(item)]
        yield from (flag for flag in read_words(words) if flag.name in (*PATHS, *MACROS))
    else:
        require(not (value and name in ("use_fast_math", "generate-line-info")), "no value")
        require(name != "maxrregcount" or re.fullmatch("[0-9]+", value), "a number")
        yield Flag(name, value)
