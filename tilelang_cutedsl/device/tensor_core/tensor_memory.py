"""Blackwell's tensor memory and the matrix instructions that accumulate in it.

An address there is a u32: the lane in the high half, the column in the low one. With `paired`, the two blocks of a
pair act as one.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilelang_cutedsl.device.core.control import when
from tilelang_cutedsl.device.core.indices import thread_idx
from tilelang_cutedsl.device.core.pointers import Pointer, local, shared_address
from tilelang_cutedsl.device.core.ptx import ptx, registers
from tilelang_cutedsl.device.core.values import Operand, Value, boolean, u16, u32, u64
from tilelang_cutedsl.device.tensor_core.fragments import Access, Fragment, ptx_on_fragments
from tilelang_cutedsl.device.tensor_core.wgmma import descriptor_at, set_descriptor
from tilelang_cutedsl.device.threads.roles import elect_one
from tilelang_cutedsl.device.threads.sync import sync_warp

__all__ = [
    "set_tcgen05_descriptor",
    "tcgen05_commit",
    "tcgen05_fence",
    "tcgen05_mma",
    "tmem_address",
    "tmem_allocate",
    "tmem_copy_scales",
    "tmem_free",
    "tmem_load",
    "tmem_store",
    "transpose_scales",
]

_DESCRIPTOR_VERSION = 1 << 14
_BOTH_BLOCKS = 0b11
_MOST_REPEATS = 128
_LANE = 1 << 16


def _group(paired: bool) -> str:
    return f"cta_group::{1 + paired}"


def _issue_once(code: str, *operands: Value) -> None:
    """One thread starts the operation for its whole warp."""
    with when(elect_one()):
        ptx(code, *operands)


def tmem_allocate(slot: Pointer, columns: Operand, paired: bool = False) -> None:
    """The address is written to `slot`, in shared memory."""
    ptx(f"tcgen05.alloc.{_group(paired)}.sync.aligned.shared::cta.b32 [$0], $1;", shared_address(slot), u32(columns))


def tmem_free(slot: Pointer, columns: Operand, paired: bool = False) -> None:
    ptx(f"tcgen05.dealloc.{_group(paired)}.sync.aligned.b32 $0, $1;", tmem_address(slot), u32(columns))


def tmem_address(slot: Pointer, offset: Operand = 0) -> Value:
    return slot.view(u32)[0] + u32(offset)


def tcgen05_fence(side: str) -> None:
    """Order this thread's asynchronous operations "before" or "after" a barrier."""
    ptx(f"tcgen05.fence::{side}_thread_sync;")


def set_tcgen05_descriptor(
    descriptor: Pointer,
    tile: Pointer,
    swizzle: Operand,
    leading: Operand,
    stride: Operand,
    base: Operand = 0,
    absolute: Operand = False,
) -> None:
    """The offsets count 16 bytes. With `absolute`, `leading` is an address."""
    flags = (u32(base) & 7) << 17 | u32(boolean(absolute)) << 20 | u32(swizzle) << 29
    set_descriptor(descriptor, tile, leading, stride, flags | _DESCRIPTOR_VERSION)


def tcgen05_mma(
    kind: str,
    c: Value,
    a: Value,
    b: Value,
    instruction: Operand,
    accumulate: Operand,
    *,
    paired: bool = False,
    stationary: bool = False,
    masks: Sequence[Operand] = (),
    scales: Sequence[Value] = (),
) -> None:
    """Start c += a @ b. `b` is a descriptor; `a` is one too, or an address in tensor memory, as `c` and `scales` are.

    `instruction` describes the shape and the types. `masks` are lanes that are not written. `stationary` keeps B.
    """
    fields = ["[$0]", "$1" if a.type is u64 else "[$1]", "$2", "$3"]
    fields += [registers(5, len(masks))] if masks else [f"[${5 + index}]" for index in range(len(scales))]
    name = f"tcgen05.mma{'.ws' * stationary}.{_group(paired)}.kind::{kind}{'.block_scale' * bool(scales)}"
    code = f"{name} {', '.join(fields)}, $4{', 0' * stationary};"
    _issue_once(code, c, a, b, u32(instruction), boolean(accumulate), *map(u32, masks), *scales)


def tcgen05_commit(barrier: Pointer, paired: bool = False) -> None:
    """Arrive at `barrier` once the operations that were started have finished."""
    name = f"tcgen05.commit.{_group(paired)}.mbarrier::arrive::one.shared::cluster"
    if paired:
        _issue_once(f"{name}.multicast::cluster.b64 [$0], $1;", shared_address(barrier), u16(_BOTH_BLOCKS))
    else:
        _issue_once(f"{name}.b64 [$0];", shared_address(barrier))


def tmem_copy_scales(to: Value, scales: Pointer, paired: bool = False) -> None:
    """Give each quarter of the lanes a copy of 32 rows of 16 bytes."""
    descriptor = local(u64)
    set_tcgen05_descriptor(descriptor, scales, swizzle=0, leading=0, stride=8)
    _issue_once(f"tcgen05.cp.{_group(paired)}.32x128b.warpx4 [$0], $1;", to, descriptor_at(descriptor))


def transpose_scales(scales: Pointer) -> None:
    """A warp turns 4 rows of 32 words into 32 rows of 4. Each eight lanes take another row first, to use all banks."""
    words, lane = scales.view(u32), thread_idx("x") & 31
    rows = [lane >> 3 ^ step for step in range(4)]
    column = [words[row * 32 + lane] for row in rows]
    sync_warp()
    for row, word in zip(rows, column, strict=True):
        words[lane * 4 + row] = word


def _transfers(
    start: Pointer, address: Operand, access: Access, lanes: int, bits: int, repeats: int, halves: bool
) -> Iterator[tuple[str, Value, Fragment]]:
    """Each instruction's modifiers, address and registers. It repeats a shape some power of two times."""
    height = 32 if bits == 32 else 16
    packing = f".{'pack' if access == 'write' else 'unpack'}::16b" * halves
    words, column = start.view(u32), 0
    while repeats:
        count = min(1 << repeats.bit_length() - 1, _MOST_REPEATS)
        length = count * height * bits // (32 * 32)
        for lane in range(0, lanes, height):
            place = u32(address) + (lane * _LANE + column)
            yield f"sync.aligned.{height}x{bits}b.x{count}{packing}.b32", place, Fragment(words, length, access)
            words += length
        repeats, column = repeats - count, column + (count * bits // 32 << halves)


def tmem_load(to: Pointer, address: Operand, lanes: int, bits: int, repeats: int, halves: bool = False) -> None:
    """Read `repeats` times `bits` bits of `lanes` lanes. With `halves`, each column holds only 16 bits."""
    transfers = list(_transfers(to, address, "write", lanes, bits, repeats, halves))
    for modifiers, place, fragment in transfers:
        ptx_on_fragments(f"tcgen05.ld.{modifiers} {{}}, [{{}}];", fragment, place)
    ptx("tcgen05.wait::ld.sync.aligned;")
    for *_, fragment in transfers:  # LLVM must not move a use of them above the wait
        ptx_on_fragments("", fragment._replace(access="update"))


def tmem_store(source: Pointer, address: Operand, lanes: int, bits: int, repeats: int, halves: bool = False) -> None:
    """The inverse of `tmem_load`."""
    for modifiers, place, fragment in _transfers(source, address, "read", lanes, bits, repeats, halves):
        ptx_on_fragments(f"tcgen05.st.{modifiers} [{{}}], {{}};", place, fragment)
    ptx("tcgen05.wait::st.sync.aligned;")
