"""Reads a case, and runs its folder's pass on it."""

import re
from dataclasses import dataclass
from pathlib import Path

from tilelang_cutedsl import ir
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes import pipeline

ROOT = Path(__file__).parent
PASSES = {each.name: each for each in pipeline.AFTER_LOWERING}
DIVIDER = "# ---- result\n"


@dataclass(frozen=True)
class Case:
    path: Path

    def __str__(self):
        return f"{self.path.parent.name}/{self.path.stem}"

    @property
    def claim(self):
        """`fires`, `keeps` or `refuses`. It is in the file's name, where rewriting the result cannot change it."""
        return self.path.stem.partition("_")[0]

    @property
    def given(self):
        return self._parts()[0].rstrip() + "\n"

    @property
    def expected(self):
        return self._parts()[2]

    def run(self):
        """What the pass did, as a claim, and the text of its result."""
        before, chosen = ir.parse(self.given, str(self.path)), PASSES[self.path.parent.name]
        ir.verify(before, is_legal=chosen.is_optional)
        manager = pipeline.manager_for(CompileOptions.create(self._setting("arch") or "sm_90a", None, self._flags()))
        if built := dict(re.findall(r"(\w+)=(\d+)", self._setting("built"))):
            info = KernelInfo("k", "k", (), int(built["registers"]), 0, int(built["local_bytes"]))
            manager.run([chosen], before)
            manager.redo_what_can_gain([info], before)
        try:
            after = manager.run([chosen], before)
        except UnsupportedError as error:
            return "refuses", _comment("error", error.message, error.location)
        ir.verify(after, is_legal=chosen.is_optional)
        remarks = "".join(_comment(each.outcome, each.message, each.location) for each in manager.remarks)
        return ("keeps", remarks) if after is before else ("fires", remarks + ir.to_text(after))

    def rewrite(self, result):
        self.path.write_text(f"{self.given}\n{DIVIDER}{result}", encoding="utf-8")

    def _parts(self):
        return self.path.read_text(encoding="utf-8").partition(DIVIDER)

    def _flags(self):
        return self._setting("flags").split()

    def _setting(self, name):
        return " ".join(re.findall(rf"^# {name}: (.*)", self.given, re.MULTILINE))


def every_case():
    return [Case(path) for path in sorted(ROOT.glob("*/*.ir"))]


def _comment(outcome, message, location):
    return f"# {outcome}{message and f': {message}'}{f' (line {location.line})' if location else ''}\n"
