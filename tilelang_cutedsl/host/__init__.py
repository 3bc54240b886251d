"""A module -> its launch plan. `docs/launcher.md` describes the format."""

from tilelang_cutedsl.host.plan import build_plan, with_symbols

__all__ = ["build_plan", "with_symbols"]
