"""Copies of the user's headers for NVRTC, which takes neither a byte-order mark nor lines that end in a bare CR."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from tilelang_cutedsl.support.includes import Header


class PlainHeaders:
    """If any header needs it, all are copied under `root` with their whole paths, so they still find one another."""

    def __init__(self, headers: Sequence[Header], root: Path) -> None:
        is_needed = any(_encoded(header.text) != header.content.replace(b"\r\n", b"\n") for header in headers)
        self._root = str(root) if is_needed else ""
        self.by_name: dict[str, str] = {}
        """Headers that are included by their whole path, which no search folder can redirect."""
        copies: dict[str, str] = {}
        for header in headers if is_needed else ():
            copy = self._root + header.path
            if not os.path.normpath(copy).startswith(self._root + os.sep):
                continue
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            first = copies.setdefault(os.path.realpath(header.path), copy)
            if not os.path.exists(first):
                Path(copy).write_bytes(_encoded(f'#line 1 "{header.path}"\n{header.text}\n'))
            elif not os.path.exists(copy):
                os.symlink(first, copy)  # One file by two names stays one file, for `#pragma once`.
            if os.path.isabs(header.name):
                self.by_name[header.name] = f'#include "{copy}"\n'

    def search_path(self, folders: Sequence[str]) -> list[str]:
        return [each for folder in folders for each in dict.fromkeys([self._root + folder, folder])]

    def original(self, text: str) -> str:
        """`text` with the paths of the headers in place of their copies'."""
        return text.replace(self._root, "")


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
