"""Switching the backend on. `hook/` is installed beside the package, and runs `switch` when TileLang is imported."""
