"""Measurements of this backend beside the two that TileLang ships. See docs/benchmarks.md."""
