"""Emitted source -> PTX, cubin and resource use. CuTeDSL itself is loaded only in worker processes."""

from tilelang_cutedsl.toolchain.jobs import build, start
from tilelang_cutedsl.toolchain.side_builds import SideBuilds

__all__ = ["SideBuilds", "build", "start"]
