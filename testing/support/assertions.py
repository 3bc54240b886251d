"""Assertions for kernels."""

import tilelang.language as T
from tilelang import tvm


def check(condition, *message):
    """T.device_assert does nothing on a machine without nvcc, so this spells out its op."""
    return T.call_intrin("void", tvm.ir.Op.get("tl.device_assert" + "_with_msg" * len(message)), condition, *message)
