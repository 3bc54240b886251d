"""Emitted source -> PTX, cubin and resource use. CuTeDSL itself is loaded only in worker processes."""

from tilelang_cutedsl.toolchain.jobs import build, meanwhile, start

__all__ = ["build", "meanwhile", "start"]
