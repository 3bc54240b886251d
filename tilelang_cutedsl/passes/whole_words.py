"""Widen 4-bit values a whole word at a time.

TileLang slices a cast to fit its wider type, so eight nibbles in one register are converted two or four at a time,
each slice paying to be cut out. Here a slice converts the word that holds it and picks its lanes. Once the loops are
unrolled the picks are free, and the slices of a word share one conversion.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import BF16, F16

_WORD_LANES = 8
_SHORT_LOOP = 8
"""LLVM unrolls a loop of this many iterations unasked."""


def widen_whole_words(kernel: ir.Kernel) -> ir.Kernel:
    nodes = [node for node in ir.walk(kernel) if isinstance(node, (ir.Alloc, ir.For))]
    arrays = {node.var for node in nodes if isinstance(node, ir.Alloc) and _holds_words_of_nibbles(node)}
    if not arrays:
        return kernel
    unrolled = {node.var for node in nodes if isinstance(node, ir.For) and _will_unroll(node)}

    def widen(node: ir.Node) -> ir.Node:
        match node:
            case ir.Cast(value=ir.Load() as load, rounding="") if (
                load.buffer in arrays and _gains(node, load) and _is_known(load.index, unrolled)
            ):
                start, first = (_masked(load.index, mask) for mask in (-_WORD_LANES, _WORD_LANES - 1))
                word = ir.Load(load.dtype.with_lanes(_WORD_LANES), load.buffer, start)
                return ir.Call(node.dtype, "cast_lanes", (word, first))
        return node

    return ir.rewrite(kernel, widen)


def _holds_words_of_nibbles(alloc: ir.Alloc) -> bool:
    var = alloc.var
    is_nibbles = var.scope == "local" and var.pointee is not None and var.pointee.bits == 4
    return is_nibbles and alloc.size is not None and alloc.size % _WORD_LANES == 0


def _will_unroll(loop: ir.For) -> bool:
    match loop.start, loop.stop, loop.step:
        case ir.Const(value=start), ir.Const(value=stop), ir.Const(value=step):
            return loop.unroll is True or abs(stop - start) <= _SHORT_LOOP * abs(step)
    return False


def _gains(cast: ir.Cast, load: ir.Load) -> bool:
    if load.dtype.bits != 4 or load.dtype.lanes not in (1, 2, 4):
        return False
    to = cast.dtype.element
    return to.is_float if load.dtype.is_float else to in (F16, BF16) or (to.is_integer and to.bits == 8)


def _is_known(index: ir.Expr, unrolled: set[ir.Var]) -> bool:
    parts = ir.walk(index)
    return index.dtype.lanes == 1 and all(isinstance(x, (ir.Const, ir.Binary, ir.Cast)) or x in unrolled for x in parts)


def _masked(index: ir.Expr, mask: int) -> ir.Expr:
    if isinstance(index, ir.Const):
        return ir.Const(index.dtype, int(index.value) & mask)
    return ir.Binary(index.dtype, "&", index, ir.Const(index.dtype, mask))
