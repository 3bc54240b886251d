"""The differential checker: a kernel's first launch is repeated under the CUDA backend, and the results compared."""

from tilelang_cutedsl.integration.checker.launch import CheckedLaunch

__all__ = ["CheckedLaunch"]
