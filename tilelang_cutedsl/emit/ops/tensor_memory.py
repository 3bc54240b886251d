"""Blackwell's tensor memory and the matrix instructions that accumulate in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, chosen, descriptor_at, place, ptx_type, require_sm
from tilelang_cutedsl.emit.rules import allocation, rule
from tilelang_cutedsl.support.dtypes import HANDLE, U32
from tilelang_cutedsl.support.python_code import Code, infix

_KINDS = {
    **dict.fromkeys(("f16", "bf16"), "f16"),
    **dict.fromkeys(("f32", "tf32"), "tf32"),
    **dict.fromkeys(("s8", "u8"), "i8"),
    **dict.fromkeys(("e4m3", "e5m2", "e2m3", "e3m2", "e2m1"), "f8f6f4"),
}
_MOST_REPEATS = {64: 128, 128: 64, 256: 32}
"""For the shapes that are wider than a word, by their bits."""


def _arguments(emit: Expressions, call: ir.Call, fewest: int, most: int | None = None) -> tuple[ir.Expr, ...]:
    require_sm(emit, 100, 110, specific=True)
    return arguments(emit, call, fewest, most)


def _pairing(call: ir.Call) -> dict[str, Any]:
    return chosen(paired=bool(call.annotations.get("use_2cta")))


def _address(emit: Expressions, slot: ir.Expr, offset: ir.Expr) -> Code:
    return emit.call("tmem_address", place(emit, slot), offset)


@allocation("local.descriptor.tcgen05_instr")
def _instruction_descriptor(emit: Expressions, alloc: ir.Alloc) -> Code:
    return emit.call("variable", emit.value(ir.Const(U32, 0)))


@rule("tl.ptx_init_tensor_memory", "tl.ptx_deallocate_tensor_memory")
def _allocate_or_free(emit: Expressions, call: ir.Call) -> Code:
    slot, columns = _arguments(emit, call, 2)
    return emit.call(
        "tmem_allocate" if "init" in call.op else "tmem_free", place(emit, slot), columns, **_pairing(call)
    )


@rule("tl.tcgen05_before_thread_sync", "tl.tcgen05_after_thread_sync")
def _fence(emit: Expressions, call: ir.Call) -> Code:
    _arguments(emit, call, 0)
    return emit.call("tcgen05_fence", call.op.split("_")[1])


@rule("tl.tcgen05_mma_arrive")
def _commit(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("tcgen05_commit", place(emit, *_arguments(emit, call, 1)), **_pairing(call))


@rule("tl.initialize_tcgen05_descriptor")
def _set_descriptor(emit: Expressions, call: ir.Call) -> Code:
    descriptor, tile, leading, stride, base, absolute, swizzle = arguments(emit, call, 7)
    rare = {name: value for name, value in (("base", base), ("absolute", absolute)) if not _is_zero(value)}
    places = place(emit, descriptor), place(emit, tile)
    return emit.call("set_tcgen05_descriptor", *places, swizzle=swizzle, leading=leading, stride=stride, **rare)


def _is_zero(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and not value.value


def _kind(emit: Expressions, type_name: ir.Expr) -> str:
    if (kind := _KINDS.get(ptx_type(emit, type_name))) is None:
        raise emit.unsupported(f"there is no instruction for operands of type {emit.text(type_name)}")
    if kind == "i8" and (emit.settings.sm == 103 or emit.settings.arch.endswith("f")):
        raise emit.unsupported(f"{emit.settings.arch} has no such instruction for integers")
    return kind


def _mma(emit: Expressions, kind: str, a: Code, args: Sequence[ir.Expr], **keywords: Any) -> Code:
    b, b_offset, c, c_offset, instruction, accumulate = args[3:9]
    if instruction.dtype == HANDLE and isinstance(instruction, ir.Var):
        instruction = ir.Load(U32, instruction, ir.Const(U32, 0))
    operands = _address(emit, c, c_offset), a, descriptor_at(emit, b, b_offset), instruction, accumulate
    return emit.call("tcgen05_mma", kind, *operands, **chosen(**keywords))


@rule("tl.ptx_tcgen05_mma_ss", "tl.ptx_tcgen05_mma_ts")
def _plain_mma(emit: Expressions, call: ir.Call) -> Code:
    a_is_shared = call.op.endswith("ss")
    args = _arguments(emit, call, 14 + a_is_shared)
    paired, stationary = bool(emit.integer(args[-1])), a_is_shared and bool(emit.integer(args[13]))
    if paired and stationary:
        raise emit.unsupported("the weight-stationary form cannot run on a pair of blocks")
    # As in the CUDA backend, only the plain form of one block takes masks.
    masks = () if paired or stationary or all(map(_is_zero, args[9:13])) else args[9:13]
    a = (descriptor_at if a_is_shared else _address)(emit, args[1], args[2])
    return _mma(emit, _kind(emit, args[0]), a, args, paired=paired, stationary=stationary, masks=masks)


@rule("tl.ptx_tcgen05_mma_blockscaled_ss")
def _block_scaled_mma(emit: Expressions, call: ir.Call) -> Code:
    args = _arguments(emit, call, 16)
    if _kind(emit, args[0]) != "f8f6f4":
        raise emit.unsupported(f"only floats of 8 bits or fewer have block scales, not {emit.text(args[0])}")
    scales = _address(emit, args[9], args[10]), _address(emit, args[11], args[12])
    a = descriptor_at(emit, args[1], args[2])
    return _mma(emit, "mxf8f6f4", a, args, paired=bool(emit.integer(args[15])), scales=scales)


@rule("tl.ptx_tcgen05_cp_warpx4")
def _copy_scales(emit: Expressions, call: ir.Call) -> Code:
    scales, slot, offset = _arguments(emit, call, 3)
    return emit.call("tmem_copy_scales", _address(emit, slot, offset), place(emit, scales), **_pairing(call))


@rule("tl.ptx_tcgen05_sf_warp_transpose")
def _transpose_scales(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("transpose_scales", place(emit, *arguments(emit, call, 1)))


@rule("tl.tcgen05_ld", "tl.tcgen05_st")
def _transfer(emit: Expressions, call: ir.Call) -> Code:
    *_, start, offset = _arguments(emit, call, 6, 7)[:5]
    bits, repeats, halves = map(emit.integer, call.args[:3])
    lanes = emit.integer(call.args[5]) if len(call.args) == 7 else 32
    is_wide = bits in _MOST_REPEATS and lanes in (16, 32)
    if repeats < 1 or not (is_wide or (lanes, bits) == (32, 32)):
        raise emit.unsupported(f"there is no shape of {repeats} times {bits} bits in {lanes} lanes")
    if is_wide and (repeats.bit_count() > 1 or repeats > _MOST_REPEATS[bits]):
        raise emit.unsupported(f"{bits} bits repeat a power of two times, up to {_MOST_REPEATS[bits]}; not {repeats}")
    address = emit.value(start, U32)
    address = address if _is_zero(offset) else infix(address, "+", emit.value(offset, U32))
    function, shape = "tmem_load" if call.op.endswith("ld") else "tmem_store", chosen(halves=bool(halves))
    return emit.call(function, place(emit, call.args[-1]), address, lanes=lanes, bits=bits, repeats=repeats, **shape)
