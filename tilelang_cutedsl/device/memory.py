"""Predicated global accesses, asynchronous copies and prefetches."""

from __future__ import annotations

from tilelang_cutedsl.device import trace
from tilelang_cutedsl.device.control import choose, when
from tilelang_cutedsl.device.pointers import Pointer, Space
from tilelang_cutedsl.device.ptx import ptx, ptx_results, registers
from tilelang_cutedsl.device.values import Operand, Value, as_value, boolean, constant, select, u32, unsigned
from tilelang_cutedsl.device.vectors import from_words, reinterpret, vector, words_of

__all__ = ["cp_async", "cp_async_commit", "cp_async_wait", "load_if", "load_readonly", "prefetch", "store_if"]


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
        operands = (*[u32(0)] * count, source.to_space(Space.GLOBAL), boolean(condition))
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


def load_readonly(source: Pointer, lanes: int = 1) -> Value:
    """Load through the read-only cache, as `__ldg` does."""
    bits = source.type.bits * lanes
    if not trace.current().sm:
        return source.load(0, lanes)
    if bits >= 32:
        return load_if(True, source, lanes, readonly=True)
    loaded = ptx_results(f"ld.global.nc.u{bits} $0, [$1];", [unsigned(bits)], source.to_space(Space.GLOBAL), pure=True)
    return reinterpret(vector(*loaded), source.type, lanes)


def cp_async(target: Pointer, source: Pointer, size: int, condition: Operand | None = None) -> None:
    """Start copying 4, 8 or 16 bytes from global to shared memory. Where `condition` is false, zeros are written."""
    code = f"cp.async.{'cg' if size == 16 else 'ca'}.shared.global [$0], [$1], {size}"
    addresses = target.to_space(Space.SHARED), source.to_space(Space.GLOBAL)
    if condition is None:
        ptx(f"{code};", *addresses)
    else:
        ptx(f"{code}, $2;", *addresses, select(boolean(condition), size, 0))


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
