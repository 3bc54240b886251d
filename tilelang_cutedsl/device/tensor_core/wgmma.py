"""A warpgroup's asynchronous matrix instructions, and the descriptors of their operands in shared memory."""

from __future__ import annotations

from tilelang_cutedsl.device.core.pointers import Pointer, shared_address
from tilelang_cutedsl.device.core.ptx import ptx
from tilelang_cutedsl.device.core.values import Operand, Value, boolean, f32, i32, u32, u64
from tilelang_cutedsl.device.tensor_core.fragments import Fragment, accumulator, ptx_on_fragments
from tilelang_cutedsl.device.tensor_core.mma import parse_shape

__all__ = [
    "advance_descriptor",
    "descriptor_at",
    "fence_registers",
    "set_wgmma_descriptor",
    "wgmma",
    "wgmma_commit",
    "wgmma_fence",
    "wgmma_wait",
]

_FIELD = 0x3FFF


def set_descriptor(descriptor: Pointer, tile: Pointer, leading: Operand, stride: Operand, flags: Operand) -> None:
    """It is kept as two words because only the low one, which holds the address, ever changes."""
    words = descriptor.view(u32)
    words[0] = shared_address(tile) >> 4 & _FIELD | (u32(leading) & _FIELD) << 16
    words[1] = u32(stride) & _FIELD | u32(flags)


def set_wgmma_descriptor(descriptor: Pointer, tile: Pointer, swizzle: int, leading: Operand, stride: Operand) -> None:
    """The two offsets count 16 bytes."""
    set_descriptor(descriptor, tile, leading, stride, (swizzle & 3) << 30)


def advance_descriptor(descriptor: Pointer, size: Operand) -> None:
    words = descriptor.view(u32)
    words[0] += u32(i32(size) >> 4)


def descriptor_at(descriptor: Pointer, offset: Operand = 0) -> Value:
    """The descriptor of the tile that starts 16 * `offset` bytes later."""
    words = descriptor.view(u32)
    return u64(words[1]) << 32 | u64(words[0] + u32(offset))


def wgmma(
    shape: str,
    types: str,
    c: Pointer,
    a: Pointer | Value,
    b: Value,
    *,
    accumulate: Operand = True,
    transpose: str = "",
    negate: str = "",
    metadata: Pointer | None = None,
    selector: int = 0,
) -> None:
    """Start c += a @ b. `a` is registers or a descriptor. `transpose` and `negate` name operands: "a", "b" or "ab".

    With `metadata`, `a` is sparse.
    """
    c_type, a_type, _ = types.split(".")
    operands = [accumulator(c, c_type, parse_shape(shape)[1] // 2), Fragment(a, 4) if isinstance(a, Pointer) else a, b]
    fields = ["{}"] * 3
    if metadata is not None:
        operands.append(metadata.view(u32)[0])
        fields += ["{}", str(selector)]
    fields.append("{}")
    if c_type != "s32":
        fields += ["-1" if name in negate else "1" for name in "ab"]
    if a_type in ("f16", "bf16"):
        fields += ["1" if name in transpose else "0" for name in ("b" if isinstance(a, Pointer) else "ab")]
    code = f"wgmma.mma_async{'' if metadata is None else '.sp'}.sync.aligned.{shape}.{types} {', '.join(fields)};"
    ptx_on_fragments(code, *operands, boolean(accumulate))


def fence_registers(start: Pointer, count: int) -> None:
    """Keep LLVM from moving uses of these registers across the start of a wgmma or the wait for it."""
    ptx_on_fragments("", Fragment(start, count, "update", f32 if start.type is f32 else u32))


def wgmma_fence() -> None:
    ptx("wgmma.fence.sync.aligned;")


def wgmma_commit() -> None:
    ptx("wgmma.commit_group.sync.aligned;")


def wgmma_wait(pending: int) -> None:
    ptx(f"wgmma.wait_group.sync.aligned {pending};")
