"""A warpgroup's asynchronous matrix instructions, and their descriptors."""

from __future__ import annotations

import math
from itertools import product

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import (
    arguments,
    chosen,
    descriptor_at,
    element,
    place,
    product_types,
    ptx_type,
    require_sm,
)
from tilelang_cutedsl.emit.rules import allocation, extern, rule
from tilelang_cutedsl.ir.arguments import product_shape
from tilelang_cutedsl.support.dtypes import F32, U32, U64
from tilelang_cutedsl.support.python_code import Code

_FP8, _INT8 = ("e4m3", "e5m2"), ("s8", "u8")
_DEPTHS: dict[tuple[str, ...], int] = {
    **dict.fromkeys((("f16", "f16", "f16"), ("f32", "f16", "f16"), ("f32", "bf16", "bf16")), 16),
    **dict.fromkeys((*product(["f16", "f32"], _FP8, _FP8), *product(["s32"], _INT8, _INT8)), 32),
    ("f32", "tf32", "tf32"): 8,
}
"""For the types of the accumulator, A and B, the k of the dense instruction."""


def _require_hopper(emit: Expressions) -> None:
    require_sm(emit, 90, 90, specific=True)


@allocation("local.descriptor.wgmma", "local.descriptor.tcgen05_smem")
def _descriptor(emit: Expressions, alloc: ir.Alloc) -> Code:
    return emit.call("local", U64, alloc.size)


@rule("tl.initialize_wgmma_descriptor")
def _set_descriptor(emit: Expressions, call: ir.Call) -> Code:
    descriptor, tile, swizzle, leading, stride = arguments(emit, call, 5)
    places = place(emit, descriptor), place(emit, tile)
    return emit.call("set_wgmma_descriptor", *places, swizzle=emit.integer(swizzle), leading=leading, stride=stride)


@rule("tl.increase_descriptor_offset")
def _advance_descriptor(emit: Expressions, call: ir.Call) -> Code:
    descriptor, size = arguments(emit, call, 2)
    return emit.call("advance_descriptor", place(emit, descriptor), size)


def _check_shape(emit: Expressions, shape: str, types: tuple[str, ...], sparse: bool) -> None:
    m, n, k = product_shape(shape)
    step = 16 if types[0] == "s32" and n > 32 else 8
    if m != 64 or types not in _DEPTHS or k != _DEPTHS[types] << sparse or n not in range(step, 257, step):
        raise emit.unsupported(f"there is no {shape} instruction for {types[1]} x {types[2]} -> {types[0]}")


@rule("tl.ptx_wgmma_ss", "tl.ptx_wgmma_rs", "tl.ptx_wgmma_sp_ss", "tl.ptx_wgmma_sp_rs")
def _wgmma(emit: Expressions, call: ir.Call) -> Code:
    _require_hopper(emit)
    sparse, a_is_shared = "_sp_" in call.op, call.op.endswith("ss")
    args = list(arguments(emit, call, 14 + a_is_shared + 3 * sparse))
    shape = emit.text(args.pop(0))
    transpose = "".join(name for name in ("ab" if a_is_shared else "b") if not emit.integer(args.pop(0)))
    a_type, b_type, c_type, a, a_offset, *sparsity, b, b_offset, c, c_offset, accumulate, keep_a, keep_b = args
    negate = "".join(name for name, keep in zip("ab", (keep_a, keep_b), strict=True) if not emit.integer(keep))
    types = product_types(emit, a_type, b_type, c_type)
    _check_shape(emit, shape, types, sparse)
    if transpose and types[1] not in ("f16", "bf16"):
        raise emit.unsupported(f"{types[1]} operands must be K-major")
    if negate and types[0] == "s32":
        raise emit.unsupported("integer operands cannot be negated")
    keywords = chosen(transpose=transpose, negate=negate)
    if not (isinstance(accumulate, ir.Const) and accumulate.value):
        keywords["accumulate"] = accumulate
    if sparse:
        keywords |= {"metadata": element(emit, sparsity[0], sparsity[1]), "selector": emit.integer(sparsity[2])}
    a_code = descriptor_at(emit, a, a_offset) if a_is_shared else element(emit, a, a_offset)
    operands = element(emit, c, c_offset), a_code, descriptor_at(emit, b, b_offset)
    return emit.call("wgmma", shape, ".".join(types), *operands, **keywords)


def _within_array(emit: Expressions, buffer: ir.Expr, offset: ir.Expr, registers: int) -> int:
    """For a fragment, TileLang counts the registers of all threads, though each thread holds only its share."""
    if _within_array not in emit.state:
        emit.state[_within_array] = {node.var: node.size for node in ir.walk(emit.kernel) if isinstance(node, ir.Alloc)}
    if (size := emit.state[_within_array].get(buffer)) is None:
        return registers
    elements = size - (int(offset.value) if isinstance(offset, ir.Const) else 0)
    return min(registers, math.ceil(elements * emit.pointee(buffer).bits / 32))


@rule("tl.warpgroup_fence_operand")
def _fence_registers(emit: Expressions, call: ir.Call) -> Code | None:
    type_name, buffer, offset, count = arguments(emit, call, 4)
    start = element(emit, buffer, offset)
    register = F32 if ptx_type(emit, type_name) == "f32" else U32
    if (emit.pointee(buffer) == F32) != (register == F32):
        start = Code(f"{start.atom}.view({emit.type(register)})")
    registers = _within_array(emit, buffer, offset, emit.integer(count))
    return emit.call("fence_registers", start, registers) if registers > 0 else None


@rule("tl.warpgroup_arrive")
@extern("tl::warpgroup_arrive")
def _fence(emit: Expressions, call: ir.Call) -> Code:
    _require_hopper(emit)
    return emit.call("wgmma_fence")


@rule("tl.warpgroup_commit_batch")
@extern("tl::warpgroup_commit_batch")
def _commit(emit: Expressions, call: ir.Call) -> Code:
    _require_hopper(emit)
    return emit.call("wgmma_commit")


@rule("tl.warpgroup_wait", "tl.wait_wgmma")
def _wait(emit: Expressions, call: ir.Call) -> Code:
    _require_hopper(emit)
    return emit.call("wgmma_wait", emit.integer(*arguments(emit, call, 1)))
