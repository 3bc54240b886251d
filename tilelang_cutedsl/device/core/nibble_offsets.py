"""Halving an index into 4-bit elements term by term.

LLVM cannot carry a shift through a sum, so after one it works out every address in full. Halved terms leave a sum,
and accesses that are a constant apart share an address.
"""

from __future__ import annotations

from tilelang_cutedsl.device.core.values import Value

_DEEPEST = 12


def exact_half(index: Value, depth: int = _DEEPEST) -> Value | None:
    """None unless every term of `index` is plainly even."""
    producer = getattr(index.raw.owner, "name", None)  # a block's argument has none
    if producer == "llvm.mlir.constant" and index.type.kind == "int":
        number = index.raw.owner.attributes["value"].value
        return None if number % 2 else index.type(number // 2)
    if len(index.terms) != 2 or not depth:
        return None
    a, b = index.terms
    half_b = exact_half(b, depth - 1)
    if producer == "arith.muli" and half_b is not None:
        return a * half_b
    half_a = exact_half(a, depth - 1)
    if producer == "arith.muli" and half_a is not None:
        return half_a * b
    if half_a is None or half_b is None:
        return None
    return half_a + half_b if producer == "arith.addi" else half_a - half_b
