"""What differs between two builds of a kernel."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilelang_cutedsl.toolchain import cubin, sass

ASPECTS = ("outcome", "source", "ptx", "sass", "registers", "plan")
_FILES = {"source": "kernel.py", "ptx": "kernel.ptx", "plan": "plan.json"}
_INSTRUCTION = re.compile(r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;")


@dataclass(frozen=True)
class Build:
    folder: Path

    @property
    def summary(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "summary.json").read_bytes()))

    def fact(self, aspect: str) -> object:
        """Equal in two builds that do not differ in this aspect. A kernel's symbol is not part of its machine code."""
        if aspect == "outcome":
            return self.summary.get("error", "compiled")
        if aspect == "registers":
            return [(each["registers"], each["local_bytes"]) for each in self.summary["kernels"]]
        if aspect == "sass":
            return [cubin.machine_code(self._cubin(), each["symbol"]) for each in self.summary["kernels"]]
        return (self.folder / _FILES[aspect]).read_text(encoding="utf-8")

    def lines(self, aspect: str) -> list[str]:
        if aspect == "sass":
            return [line for line in _INSTRUCTION.findall(sass.disassemble(self._cubin())) if line != "NOP"]
        return str(self.fact(aspect)).splitlines()

    def _cubin(self) -> bytes:
        return (self.folder / "kernel.cubin").read_bytes()


def changes(old: Build, new: Build, aspects: Sequence[str]) -> list[str]:
    """A change of outcome always counts."""
    if "error" in old.summary or "error" in new.summary:
        aspects = ["outcome"]
    return [aspect for aspect in aspects if old.fact(aspect) != new.fact(aspect)]


def report(old: Build, new: Build, aspect: str, diff: Path) -> str:
    """Write the difference to a file, and sum it up."""
    before, after = old.lines(aspect), new.lines(aspect)
    diff.parent.mkdir(parents=True, exist_ok=True)
    lines = difflib.unified_diff(before, after, str(old.folder), str(new.folder), lineterm="")
    diff.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    if aspect == "sass":
        return f"sass ({len(before)} -> {len(after)} instructions)"
    if aspect == "registers":
        return f"registers and stack bytes ({before[0]} -> {after[0]})"
    return f"outcome ({after[0]})" if aspect == "outcome" else aspect
