"""Launches compiled programs. Needs torch and a driver, but neither TileLang nor CuTeDSL."""

from tilelang_cutedsl.runtime.kernel import Kernel
from tilelang_cutedsl.runtime.signature import Parameter

__all__ = ["Kernel", "Parameter"]
