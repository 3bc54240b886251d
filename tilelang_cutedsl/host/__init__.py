"""Host TIR -> launch plan. `docs/launcher.md` describes the format."""

from tilelang_cutedsl.host.alignment import checked_alignments
from tilelang_cutedsl.host.plan import build_plan

__all__ = ["build_plan", "checked_alignments"]
