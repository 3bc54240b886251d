"""Compile the same kernels at two commits, and show what changed. CONTRIBUTING.md describes it."""
