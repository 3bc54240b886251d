"""Widen 4-bit values a whole word at a time.

TileLang slices a cast to fit its wider type, so eight nibbles in one register are converted two or four at a time,
each slice paying to be cut out. Here a slice converts the word that holds it and picks its lanes. Once the loops are
unrolled the picks are free, and the slices of a word share one conversion.

Precondition: the array is the thread's own and ends at a word's end, so the whole word can be read.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, optional
from tilelang_cutedsl.support.dtypes import BF16, F16

_WORD_LANES = 8


@optional("whole-words")
def widen_whole_words(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    definitions = context.facts.definitions.values()
    arrays = {each.var: each.size for each in definitions if isinstance(each, ir.Alloc) and _holds_nibbles(each.var)}

    def widen(node: ir.Cast) -> ir.Expr:
        load = node.value
        if not isinstance(load, ir.Load) or node.rounding or load.buffer not in arrays or not _gains(node, load):
            return node
        if (size := arrays[load.buffer]) is None or size % _WORD_LANES:
            context.declined(f"`{load.buffer.name}` ends within a word")
            return node
        if load.index.dtype.lanes > 1 or not context.facts.loops.becomes_constant(load.index):
            context.declined(f"an index into `{load.buffer.name}` is not known once loops are unrolled")
            return node
        context.applied(f"`{load.buffer.name}` is widened eight elements at a time")
        start, first = (_masked(load.index, mask) for mask in (-_WORD_LANES, _WORD_LANES - 1))
        word = ir.Load(load.dtype.with_lanes(_WORD_LANES), load.buffer, start)
        return ir.Call(node.dtype, "own.cast_lanes", (word, first))

    return context.facts.rewritten(ir.Cast, widen) if arrays else kernel


def _holds_nibbles(array: ir.Var) -> bool:
    return array.scope == "local" and array.pointee is not None and array.pointee.bits == 4


def _gains(cast: ir.Cast, load: ir.Load) -> bool:
    if load.dtype.bits != 4 or load.dtype.lanes not in (1, 2, 4):
        return False
    to = cast.dtype.element
    return to.is_float if load.dtype.is_float else to in (F16, BF16) or (to.is_integer and to.bits == 8)


def _masked(index: ir.Expr, mask: int) -> ir.Expr:
    if isinstance(index, ir.Const):
        return ir.Const(index.dtype, int(index.value) & mask)
    return ir.Binary(index.dtype, "&", index, ir.Const(index.dtype, mask))
