"""TileLang's copy of TVM."""

from tilelang import tvm

tirx = tvm.tirx

__all__ = ["tirx", "tvm"]
