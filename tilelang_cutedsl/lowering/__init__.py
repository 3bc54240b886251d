"""PrimFunc -> host and device TIR, through the passes of TileLang's CUDA backend; and that TIR -> an `ir.Module`."""

from tilelang_cutedsl.lowering.locate import find_call
from tilelang_cutedsl.lowering.lowered import Lowered, lower, session
from tilelang_cutedsl.lowering.read_module import read_module

__all__ = ["Lowered", "find_call", "lower", "read_module", "session"]
