"""What is true of a kernel. The passes, the launch plan, the tuner and the checker all ask here."""

from tilelang_cutedsl.analysis.facts import Facts

__all__ = ["Facts"]
