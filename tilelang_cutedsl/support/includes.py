"""The user's own headers that imported CUDA C includes. TileLang's and CUDA's are known by their versions."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence

from tilelang_cutedsl.options import CompileOptions

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)


def search_path(options: CompileOptions) -> list[str]:
    """The `-I` folders."""
    configured = dict(options.pass_configs).get("tl.device_compile_flags") or ()
    flags = [*([configured] if isinstance(configured, str) else configured), *options.compile_flags]
    tokens = iter([token for flag in flags for token in shlex.split(str(flag))])
    return [token[2:] or next(tokens, "") for token in tokens if token.startswith("-I")]


def included_texts(source: str, folders: Sequence[str]) -> tuple[str, ...]:
    """Every file that `source` may include, at any depth, whatever the conditions around the `#include`."""
    texts: dict[str, str] = {}
    pending: list[tuple[str, Sequence[str]]] = [(source, folders)]
    while pending:
        text, places = pending.pop()
        for name in _INCLUDE.findall(text):
            candidates = [name] if os.path.isabs(name) else [os.path.join(place, name) for place in places]
            for candidate in candidates:
                path = os.path.realpath(candidate)
                if path not in texts and os.path.isfile(path):
                    with open(path, encoding="utf-8", errors="backslashreplace") as file:
                        texts[path] = file.read()
                    # Beside a link, as the compiler looks, and not beside its target.
                    pending.append((texts[path], (os.path.dirname(candidate), *folders)))
    return tuple(texts.values())
