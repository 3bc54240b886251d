"""A compile in slow motion: the program after every stage, and what each pass had to say."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.driver.slow_paths import slow_paths
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.passes import pipeline
from tilelang_cutedsl.passes.base import Level, Pass


class Transcript:
    def __init__(self, program: Program) -> None:
        self._after: dict[Pass, Any] = {}
        self.compilation = Compilation(program.func, program.options, program.out_idx, self._after.__setitem__)
        self.compilation.artifact()  # Only ptxas can tell which passes stay.

    def remarks(self, in_full: bool) -> Iterator[str]:
        """Unless `in_full`, only those of the optional passes that found something or are off."""
        optional = {each.name for each in pipeline.PASSES if each.is_optional}
        has_many_kernels = len(self.compilation.module.kernels) > 1
        for remark in self.compilation.passes.remarks:
            if in_full or (remark.name in optional and remark.outcome != "idle"):
                yield f"{remark.kernel}: {remark}" if has_many_kernels and remark.kernel else str(remark)

    def warnings(self) -> list[str]:
        compilation = self.compilation
        return [str(each) for each in slow_paths(compilation.lowered.func, compilation.facts, compilation.options)]

    def save(self, folder: Path) -> None:
        compilation = self.compilation
        texts = {
            "program.tir": compilation.func.script(),
            "device.tir": compilation.lowered.device.script(),
            "host.tir": compilation.lowered.host.script(),
            "remarks.txt": "".join(f"{line}\n" for line in (*self.remarks(in_full=True), *self.warnings())),
            **{f"passes/{number:02}-{name}": text for number, (name, text) in enumerate(self._steps(), 1)},
        }
        shutil.rmtree(folder / "passes", ignore_errors=True)  # Another release numbers them differently.
        (folder / "passes").mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            (folder / name).write_text(text, encoding="utf-8")

    def _steps(self) -> Iterator[tuple[str, str]]:
        for each, subject in self._after.items():
            if each is pipeline.AFTER_LOWERING[0]:
                yield "as-read.ir", ir.to_text(self.compilation.retiled)
            if each.level is Level.TILE:
                yield f"{each.name}.tir", subject.script()
            else:
                yield f"{each.name}.ir", ir.to_text(subject)
