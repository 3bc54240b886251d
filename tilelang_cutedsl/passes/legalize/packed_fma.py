"""Fuse products and sums of packed 16-bit floats where the CUDA backend does, so that both round the same terms."""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import BF16, F16


@required("packed-fma")
def fuse_packed_products(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    return context.facts.rewritten((ir.Binary, ir.Call), _fuse)


def _fuse(node: ir.Node) -> ir.Node:
    match node:
        case ir.Binary(op="+", a=a, b=b) if node.dtype.element in (F16, BF16) and node.dtype.lanes % 2 == 0:
            for product, addend in ((a, b), (b, a)):
                if isinstance(product, ir.Binary) and product.op == "*":
                    return ir.Call(node.dtype, "tl.fma2", (product.a, product.b, addend))
        case ir.Call(op="tl.add2", args=(a, b)):
            for product, addend in ((a, b), (b, a)):
                if isinstance(product, ir.Call) and product.op == "tl.mul2":
                    return ir.Call(node.dtype, "tl.fma2", (*product.args, addend))
    return node
