"""The headers that plain `#include` lines reach through `-I`. Stored keys hold just these: do not change it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Sequence

from tilelang_cutedsl.options import CompileOptions

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def texts(source: str, options: CompileOptions) -> dict[str, str]:
    """Real path -> text, in the order that keys have them."""
    folders, found = _search_path(options), dict[str, str]()
    pending: list[tuple[str, Sequence[str]]] = [(source, folders)]
    while pending:
        text, places = pending.pop()
        for name in _INCLUDE.findall(text):
            candidates = [name] if os.path.isabs(name) else [os.path.join(place, name) for place in places]
            for candidate in candidates:
                with contextlib.suppress(OSError, ValueError):
                    path = os.path.realpath(candidate)
                    if path not in found and os.path.isfile(path):
                        with open(path, encoding="utf-8", errors="backslashreplace") as file:
                            found[path] = file.read()
                        pending.append((found[path], (os.path.dirname(candidate), *folders)))
    return found


def _search_path(options: CompileOptions) -> list[str]:
    configured = dict(options.pass_configs).get("tl.device_compile_flags") or ()
    flags = [*([configured] if isinstance(configured, str) else configured), *options.compile_flags]
    tokens = iter([token for flag in flags for token in shlex.split(str(flag))])
    return [token[2:] or next(tokens, "") for token in tokens if token.startswith("-I")]
