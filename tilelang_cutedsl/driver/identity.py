"""A program's key, and the keys under which earlier releases stored it."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.tilelang import device_asserts
from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.driver import plain_includes
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import deep_stack, file_digests, includes, nvcc_flags
from tilelang_cutedsl.support.file_digests import FileDigest

_MAY_INCLUDE = re.compile(r"include|\\\\\\[nr]")
"""In a printed program: the word, or a continued line that may split it."""


class FormerKey(NamedTuple):
    key: str
    lacks_asserts: bool
    """It is the key of the program that TileLang builds where there is no toolkit."""


class Identity:
    """Reads the user's headers once, when it is made. Making one needs a deep stack."""

    def __init__(self, func: Any, options: CompileOptions, settings: Mapping[str, Any]) -> None:
        self._func, self._options, self._settings = func, options, json.dumps(settings)
        preprocessor = includes.Preprocessor.of(nvcc_flags.of(options))
        parts = self._describe(func)
        self._has_asserts = "device_assert" in parts[0]
        strings = _strings(func) if _MAY_INCLUDE.search(parts[0]) or preprocessor.forced else []
        plain = plain_includes.texts("\n".join(text for text in strings if "include" in text), options)
        self._plain_texts = list(plain.values())
        source = "\n".join(strings)
        headers = [each for each in includes.find_headers(source, preprocessor) if not includes.is_system(each.path)]
        digests = [FileDigest(os.path.realpath(each.path), file_digests.of_bytes(each.content)) for each in headers]
        self.covered = frozenset(digests)
        """The headers that the key vouches for."""
        self.newly_covered = [digest.path for digest in digests if digest.path not in plain]
        """Those that former keys leave out."""
        if self._has_asserts and not options.line_info:
            parts = self._describe(device_asserts.with_short_messages(func))
        added = [
            f"{os.path.basename(header.name)!a} {digest.digest}"
            for header, digest in zip(headers, digests, strict=True)
            if digest.path not in plain
        ]
        self.key = self._digest(parts, added)

    def former_keys(self) -> list[FormerKey]:
        """What the first release calls this program on this machine, if not `key`."""

        def find() -> list[FormerKey]:
            keys = [FormerKey(self._digest(self._describe(self._func)), False)]
            if self._has_asserts and not device_asserts.has_toolkit():
                keys.append(FormerKey(self._digest(self._describe(device_asserts.without_asserts(self._func))), True))
            return [former for former in keys if former.key != self.key]

        return deep_stack.run(find) if self._has_asserts or self.newly_covered else []

    def _describe(self, func: Any) -> list[str]:
        """The printed form has the user's names, and the structural hash has the fields that the printer leaves out.
        Neither is enough alone: the hash has only 64 weakly mixed bits.
        """
        if self._options.line_info:
            return [str(tvm.ir.save_json(func))]
        return [func.script(show_meta=True), str(tvm.ir.structural_hash(func, map_free_vars=True))]

    def _digest(self, parts: Sequence[str], added: Sequence[str] = ()) -> str:
        return hashlib.sha256("\0".join([*parts, *self._plain_texts, self._settings, *added]).encode()).hexdigest()


def _strings(func: Any) -> list[str]:
    """Imported source can sit in several kinds of node, so every string of the program is searched."""
    literals = re.findall(r'"(?:[^"\\]+|\\.)*"', str(tvm.ir.save_json(func)))
    return [json.loads(literal) for literal in literals if re.search("#|%:|include", literal)]
