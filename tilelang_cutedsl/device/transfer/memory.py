"""Predicated global accesses, asynchronous copies and prefetches."""

from __future__ import annotations

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.control import Branch, choose, when
from tilelang_cutedsl.device.core.indices import special_register
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.ptx import ptx, ptx_results, ptx_value, registers
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, boolean, constant, i32, u32, unsigned
from tilelang_cutedsl.device.core.vectors import from_words, reinterpret, select, vector, words_of
from tilelang_cutedsl.device.threads.sync import sync_warp
from tilelang_cutedsl.device.threads.warp import FULL_MASK, WARP_SIZE, active_mask, shfl_xor

__all__ = [
    "cp_async",
    "cp_async_commit",
    "cp_async_wait",
    "load_if",
    "load_now",
    "load_readonly",
    "pick",
    "prefetch",
    "put",
    "store_if",
    "store_now",
    "store_pair",
]


def _pieces(words: int) -> list[tuple[int, int]]:
    """The first word and the length of each instruction's share. Only sm_100 moves 32 bytes at once."""
    widest = min(words, 8 if 100 <= trace.current().sm < 120 else 4)
    return [(first, widest) for first in range(0, words, widest)]


def _vector(count: int, first_operand: int) -> tuple[str, str]:
    return (f".v{count}", registers(first_operand, count)) if count > 1 else ("", f"${first_operand}")


def load_if(condition: Operand, source: Pointer, lanes: int = 1, *, readonly: bool = False) -> Value:
    """Whole words from global memory, or zeros. With no branch, a run of these loads can all be in flight together."""
    if not trace.current().sm:
        return choose(boolean(condition), lambda: source.load(0, lanes), lambda: constant(0, source.type, lanes))
    words: list[Value] = []
    for first, count in _pieces(source.type.bits * lanes // 32):
        suffix, results = _vector(count, 0)
        code = f"@${2 * count + 1} ld.global{'.nc' * readonly}{suffix}.b32 {results}, [${2 * count}+{4 * first}];"
        operands: list[Operand | Pointer] = [*[u32(0)] * count, source.to_space(Space.GLOBAL), boolean(condition)]
        words += ptx_results(code, [u32] * count, *operands, tied=count, pure=readonly, memory=not readonly)
    return from_words(words, source.type, lanes)


def store_if(condition: Operand, target: Pointer, value: Operand) -> None:
    """Whole words to global memory."""
    value = as_value(value)
    if not trace.current().sm:
        with when(boolean(condition)):
            target.view(value.type).store(0, value)
        return
    words = words_of(value)
    for first, count in _pieces(len(words)):
        suffix, data = _vector(count, 2)
        code = f"@$0 st.global{suffix}.b32 [$1+{4 * first}], {data};"
        ptx(code, boolean(condition), target.to_space(Space.GLOBAL), *words[first : first + count])


def store_now(target: Pointer, value: Value) -> None:
    """A store of one word to global memory, which ptxas keeps in order with others like it."""
    if not trace.current().sm:
        target.store(0, value)
        return
    ptx("st.relaxed.cta.global.b32 [$0], $1;", target.to_space(Space.GLOBAL), reinterpret(value, u32))


def store_pair(tensor: Pointer, index: Operand, first: Value, second: Value) -> None:
    """Store two vectors side by side. Neighbouring lanes trade one each, so one instruction writes a whole pair."""
    start = as_value(index)
    middle = start + first.lanes
    # Shuffling within a mask that is only known at run time would cost more than it saves.
    whole_warp = Branch(active_mask() == FULL_MASK if trace.current().sm else False)
    if trace.current().sm:
        is_odd = special_register("laneid", WARP_SIZE) & 1 == 1
        first_words, second_words = (reinterpret(half, u32) for half in (first, second))
        where = shfl_xor(select(is_odd, start, middle), 1)
        traded = shfl_xor(select(is_odd, first_words, second_words), 1)
        sync_warp()  # the barriers keep a thread's other stores in order with the one that it gave away
        tensor.store(select(is_odd, where, start), reinterpret(select(is_odd, traded, first_words), first.type))
        tensor.store(select(is_odd, middle, where), reinterpret(select(is_odd, second_words, traded), first.type))
        sync_warp()
    whole_warp.otherwise()
    tensor.store(start, first)
    tensor.store(middle, second)
    whole_warp.end()


def pick(array: Pointer, index: Operand, size: int) -> Value:
    """`array[index]`, for an array that is to stay in registers."""
    chosen = array[0]
    for position in range(1, size):
        chosen = select(as_value(index) == position, array[position], chosen)
    return chosen


def put(array: Pointer, index: Operand, value: Operand, size: int) -> None:
    """`array[index] = value`, likewise."""
    for position in range(size):
        array[position] = select(as_value(index) == position, array.type(value), array[position])


def load_readonly(source: Pointer, lanes: int = 1) -> Value:
    """Load through the read-only cache, as `__ldg` does."""
    bits = source.type.bits * lanes
    if not trace.current().sm:
        return source.load(0, lanes)
    if bits >= 32:
        return load_if(True, source, lanes, readonly=True)
    loaded = ptx_results(f"ld.global.nc.u{bits} $0, [$1];", [unsigned(bits)], source.to_space(Space.GLOBAL), pure=True)
    return reinterpret(vector(*loaded), source.type, lanes)


def load_now(source: Pointer, lanes: int = 1) -> Value:
    """A global load that stays where it is. LLVM and ptxas move a plain one down, past branches, to its first use."""
    bits, address, load = source.type.bits * lanes, source.to_space(Space.GLOBAL), "ld.relaxed.cta.global"
    if not trace.current().sm:
        return source.load(0, lanes)
    if bits < 32:
        return reinterpret(
            ptx_value(f"{load}.u{bits} $0, [$1];", unsigned(bits), address, memory=True), source.type, lanes
        )
    words: list[Value] = []
    for first, count in _pieces(bits // 32):
        suffix, results = _vector(count, 0)
        words += ptx_results(
            f"{load}{suffix}.b32 {results}, [${count}+{4 * first}];", [u32] * count, address, memory=True
        )
    return from_words(words, source.type, lanes)


def cp_async(
    target: Pointer, source: Pointer, size: int, condition: Operand | None = None, readable: Operand | None = None
) -> None:
    """Start copying 4, 8 or 16 bytes from global to shared memory.

    Zeros are written where `condition` is false, and after the first `readable` bytes.
    """
    code = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}"
    addresses = target.to_space(Space.SHARED), source.to_space(Space.GLOBAL)
    if condition is None:
        ptx(f"{code};", *addresses)
    else:
        ptx(f"{code}, $2;", *addresses, select(boolean(condition), size if readable is None else i32(readable), 0))


def cp_async_commit() -> None:
    ptx("cp.async.commit_group;")


def cp_async_wait(pending: int = 0) -> None:
    """Wait until at most `pending` committed groups are unfinished; with 0, for uncommitted copies too."""
    ptx(f"cp.async.wait_group {pending};" if pending else "cp.async.wait_all;")


def prefetch(address: Pointer, level: str) -> None:
    """`level` is "L1", "L2", "L2::evict_last", "L2::evict_normal", or "uniform" for the uniform cache."""
    if level == "uniform":
        ptx("prefetchu.L1 [$0];", address.to_space(Space.GENERIC), memory=False)
    elif address.space is Space.GLOBAL or "::" in level:
        ptx(f"prefetch.global.{level} [$0];", address.to_space(Space.GLOBAL), memory=False)
    else:
        ptx(f"prefetch.{level} [$0];", address.to_space(Space.GENERIC), memory=False)
