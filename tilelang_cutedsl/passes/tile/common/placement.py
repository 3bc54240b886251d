"""Where a window's elements lie in a shared tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.passes.tile.common.syntax import (
    op_name,
    operands,
)
from tilelang_cutedsl.passes.tile.common.windows import Window, is_packed, is_same

BULK_ALIGNMENT = 16
TENSOR_ALIGNMENT = 128
"""In bytes, of a tensor map's box. Swizzling moves elements only within a line of this size."""

_OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "FloorDiv": np.floor_divide,
    "Div": np.floor_divide,
    "FloorMod": np.mod,
    "Mod": np.mod,
    "Cast": np.asarray,
    "tirx.bitwise_and": np.bitwise_and,
    "tirx.bitwise_or": np.bitwise_or,
    "tirx.bitwise_xor": np.bitwise_xor,
    "tirx.shift_left": np.left_shift,
    "tirx.shift_right": np.right_shift,
}
_SAMPLES = 4


def is_contiguous(window: Window) -> bool:
    """In a buffer whose layout is plain."""
    extents, one = list(window.extents or ()), tirx.const(1, "int32")
    first = next((axis for axis, extent in enumerate(extents) if not is_same(extent, one)), len(extents))
    return is_packed(window.buffer) and all(map(is_same, extents[first + 1 :], list(window.buffer.shape)[first + 1 :]))


def is_aligned(window: Window, alignment: int, trusts_variables: bool) -> bool:
    """In a tile whose layout is plain. `trusts_variables` takes a start that is chosen at run time to be aligned."""
    offset = tirx.const(0, "int32")
    for start, size in zip(window.starts, window.buffer.shape, strict=True):
        offset = offset * size + start
    known = tvm.arith.Analyzer().modular_set(offset)
    bits, unit = window.buffer.dtype.bits, alignment * 8
    if trusts_variables:
        return known.base * bits % math.gcd(known.coeff * bits, unit) == 0
    return known.base * bits % unit == 0 and known.coeff * bits % unit == 0


def is_one_run(window: Window, layout: Any, alignment: int, trusts_variables: bool) -> bool:
    """Whether the layout puts the window, wherever it starts, in one aligned run that is ordered as at the origin."""
    sizes = [*(window.extents or ()), *window.buffer.shape]
    if not all(isinstance(size, tirx.IntImm) for size in sizes):
        return False
    extents, bits = [int(extent) for extent in window.extents or ()], window.buffer.dtype.bits
    choices = [
        _starts(start, int(size) - extent)[: 1 if trusts_variables else _SAMPLES]
        for start, size, extent in zip(window.starts, window.buffer.shape, extents, strict=True)
    ]
    trials = [[0] * len(extents)] + [[each[min(at, len(each) - 1)] for each in choices] for at in range(_SAMPLES)]
    order = None
    for starts in dict.fromkeys(map(tuple, trials)):
        offsets = _offsets(layout, starts, extents)
        if offsets is None or np.ptp(offsets) + 1 != offsets.size or offsets.min() * bits % (alignment * 8):
            return False
        lines = (offsets - offsets.min()) * bits // (TENSOR_ALIGNMENT * 8)
        order = lines if order is None else order
        if not np.array_equal(order, lines):
            return False
    return True


def has_gaps(layout: Any) -> bool:
    before, after = layout.get_input_shape(), layout.get_output_shape()
    is_static = all(isinstance(size, tirx.IntImm) for size in (*before, *after))
    return is_static and math.prod(map(int, after)) > math.prod(map(int, before))


def is_plain(layout: Any) -> bool:
    """Whether it leaves every element where it was."""
    shape = [int(size) for size in layout.get_input_shape()]
    offsets = _offsets(layout, [0] * len(shape), shape)
    return offsets is not None and np.array_equal(offsets.ravel(), np.arange(offsets.size))


def _starts(start: Any, last: int) -> list[int]:
    """The first few values that an index may take."""
    known = tvm.arith.Analyzer().modular_set(start)
    return list(range(known.base, last + 1, known.coeff)[:_SAMPLES] if known.coeff else ()) or [known.base]


def _offsets(layout: Any, starts: Sequence[int], extents: Sequence[int]) -> Any:
    """None if the layout has an operator that TMA could not follow either."""
    grid = np.indices(extents, sparse=True)
    values = {
        key_of(var): axis + start for var, axis, start in zip(layout.get_forward_vars(), grid, starts, strict=True)
    }

    def evaluate(node: Any) -> Any:
        if isinstance(node, tirx.IntImm):
            return node.value
        if isinstance(node, tirx.Var):
            return values[key_of(node)]
        return _OPERATORS[op_name(node) or type(node).__name__](*map(evaluate, operands(node)))

    try:
        offsets = 0
        for index, size in zip(layout.get_forward_index(), layout.get_output_shape(), strict=True):
            offsets = offsets * evaluate(size) + evaluate(index)
        return np.broadcast_to(offsets, extents)
    except KeyError:
        return None
