"""Atomic operations. `order` is a C++ memory order; `scope` is "cta" (the block), "gpu" or "sys".

With `fetch=True` an update returns what was there before. A vector is atomic element by element.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tilelang_cutedsl.device.core import control, trace
from tilelang_cutedsl.device.core.pointers import Pointer, Space, variable
from tilelang_cutedsl.device.core.ptx import ptx, ptx_results, ptx_value, registers
from tilelang_cutedsl.device.core.values import Operand, Type, Value, bf16, boolean, f32, i32, u8, u32, unsigned
from tilelang_cutedsl.device.core.vectors import reinterpret, select, split, vector

__all__ = [
    "atomic_add",
    "atomic_and",
    "atomic_cas",
    "atomic_dec",
    "atomic_exch",
    "atomic_inc",
    "atomic_load",
    "atomic_max",
    "atomic_min",
    "atomic_or",
    "atomic_store",
    "atomic_xor",
]

# A NaN neither replaces a number nor is replaced, as with the CUDA backend.
_COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "add": lambda old, value: bf16(f32(old) + f32(value)) if old.type is bf16 else old + value,
    "max": lambda old, value: _select_bits(old < value, value, old),
    "min": lambda old, value: _select_bits(value < old, value, old),
    "and": lambda old, value: old & value,
    "or": lambda old, value: old | value,
    "xor": lambda old, value: old ^ value,
    "exch": lambda old, value: value,
    "inc": lambda old, limit: select(old >= limit, 0, old + 1),
    "dec": lambda old, limit: select((old == 0) | (old > limit), limit, old - 1),
}
_STATE_SPACES = {Space.GLOBAL: ".global", Space.SHARED: ".shared", Space.GENERIC: ""}


class _Ordering(NamedTuple):
    """One of PTX's semantics, and its scope."""

    order: str
    scope: str

    def qualifiers(self, pointer: Pointer) -> str:
        return f"{self.order}.{self.scope}{_STATE_SPACES[pointer.space]}"

    @property
    def relaxed(self) -> _Ordering:
        return _Ordering("relaxed", self.scope)


def _begin(pointer: Pointer, order: str, scope: str, after_fence: str) -> _Ordering:
    """PTX has no seq_cst access: it is a fence, and then an access of the order `after_fence`."""
    if order == "seq_cst" and not _is_private(pointer):
        ptx(f"fence.sc.{scope};")
    return _Ordering({"seq_cst": after_fence, "consume": "acquire"}.get(order, order), scope)


def _is_private(pointer: Pointer) -> bool:
    """No other thread can interfere. On the CPU, threads run one after another."""
    return pointer.space is Space.LOCAL or not trace.current().sm


def _bits(value: Value) -> Value:
    return reinterpret(value, unsigned(value.type.bits))


def _select_bits(condition: Value, then: Value, otherwise: Value) -> Value:
    return reinterpret(select(condition, _bits(then), _bits(otherwise)), then.type)


def _load(pointer: Pointer, ordering: _Ordering) -> Value:
    if _is_private(pointer):
        return pointer[0]
    type = unsigned(pointer.type.bits)
    bits = ptx_value(f"ld.{ordering.qualifiers(pointer)}.{type} $0, [$1];", type, pointer, memory=True)
    return reinterpret(bits, pointer.type)


def atomic_load(pointer: Pointer, order: str = "relaxed", scope: str = "gpu") -> Value:
    return _load(pointer, _begin(pointer, order, scope, "acquire"))


def atomic_store(pointer: Pointer, value: Operand, order: str = "relaxed", scope: str = "gpu") -> None:
    value, ordering = pointer.type(value), _begin(pointer, order, scope, "relaxed")
    if _is_private(pointer):
        pointer[0] = value
    else:
        ptx(f"st.{ordering.qualifiers(pointer)}.b{value.type.bits} [$0], $1;", pointer, _bits(value))


def _swap_if(pointer: Pointer, expected: Value, desired: Value, ordering: _Ordering) -> Value:
    """On unsigned integers of 16 bits or more."""
    if _is_private(pointer):
        found = pointer[0]
        pointer[0] = select(found == expected, desired, found)
        return found
    code = f"atom.{ordering.qualifiers(pointer)}.cas.b{pointer.type.bits} $0, [$1], $2, $3;"
    return ptx_value(code, pointer.type, pointer, expected, desired, memory=True)


def atomic_cas(
    pointer: Pointer, expected: Operand, desired: Operand, order: str = "relaxed", scope: str = "gpu"
) -> Value:
    """Store `desired` if the bits there are those of `expected`; return what was there."""
    type, ordering = pointer.type, _begin(pointer, order, scope, "acq_rel")
    found = _swap_if(pointer.view(unsigned(type.bits)), _bits(type(expected)), _bits(type(desired)), ordering)
    return reinterpret(found, type)


def _retry(word: Pointer, change: Callable[[Value], Value], ordering: _Ordering) -> Value:
    """Replace a word by `change(word)`, trying again whenever another thread got in between."""
    seen = variable(_load(word, ordering.relaxed))
    with control.repeat_while(lambda: True):
        expected = seen[0]
        desired = change(expected)
        if ordering.order == "relaxed":  # an update that changes nothing and orders nothing need not write
            with control.when(desired == expected):
                control.break_loop()
        seen[0] = found = _swap_if(word, expected, desired, ordering)
        with control.when(found == expected):
            control.break_loop()
    return seen[0]


def _update_in_software(operation: str, pointer: Pointer, value: Value, ordering: _Ordering) -> Value:
    type = value.type

    def change(bits: Value) -> Value:
        return _bits(_COMBINE[operation](reinterpret(bits, type), value))

    if type.bits > 8:
        return reinterpret(_retry(pointer.view(unsigned(type.bits)), change, ordering), type)
    misalignment = u32(pointer.address()) & 3
    word, shift = (pointer.view(u8) + -i32(misalignment)).view(u32), misalignment * 8
    old = _retry(word, lambda bits: bits & ~(0xFF << shift) | u32(change(u8(bits >> shift))) << shift, ordering)
    return reinterpret(u8(old >> shift), type)


def _native_lanes(operation: str, type: Type, space: Space) -> int:
    """The most elements that one instruction updates; 0 if there is no instruction."""
    sm = trace.current().sm
    if not sm or type.bits < 16 or type is boolean:
        return 0
    if type.is_integer or operation == "exch":
        return int(type.bits >= 32)
    if operation != "add" or type.name == "tf32" or (type is bf16 and sm < 90):
        return 0
    has_vectors = sm >= 90 and space is not Space.SHARED
    return (8 if has_vectors else 2) if type.bits == 16 else 4 if has_vectors and type is f32 else 1


def _ptx_type(operation: str, piece: Value) -> str:
    type = piece.type
    if operation in ("and", "or", "xor", "exch"):
        return f"b{type.bits}"
    if type.is_integer:
        return f"{'s' if type.kind == 'int' and operation in ('min', 'max') else 'u'}{type.bits}"
    return f"{type}x2" if piece.lanes == 2 else type.name


def _instruction(operation: str, pointer: Pointer, value: Value, ordering: _Ordering, fetch: bool) -> Any:
    is_half = value.type.bits == 16
    pieces = split(value, 2 if is_half else 1)
    count = len(pieces)
    suffix = f"{ordering.qualifiers(pointer)}.{operation}{'.noftz' * is_half}{f'.v{count}' * (count > 1)}"
    suffix += "." + _ptx_type(operation, pieces[0])

    def operands(first: int) -> str:
        return registers(first, count) if count > 1 else f"${first}"

    if not fetch and operation != "exch" and ordering.order in ("relaxed", "release"):  # `red` cannot swap or acquire
        return ptx(f"red.{suffix} [$0], {operands(1)};", pointer, *pieces)
    code = f"atom.{suffix} {operands(0)}, [${count}], {operands(count + 1)};"
    return vector(*ptx_results(code, [(piece.type, piece.lanes) for piece in pieces], pointer, *pieces, memory=True))


def _update(operation: str) -> Callable[..., Value | None]:
    def update(
        pointer: Pointer, value: Operand, order: str = "relaxed", scope: str = "gpu", fetch: bool = False
    ) -> Value | None:
        value, ordering = pointer.type(value), _begin(pointer, order, scope, "acq_rel")
        if pointer.space is Space.LOCAL:
            old = pointer.load(0, value.lanes)
            pointer.store(0, _COMBINE[operation](old, value))
            return old
        lanes = _native_lanes(operation, value.type, pointer.space)
        if fetch and value.type.bits == 16:
            lanes = min(lanes, 2)  # the CUDA backend asks only for a pair's alignment here
        step, previous = max(lanes, 1), []
        for index, part in enumerate(split(value, step)):
            place = pointer + index * step
            if lanes:
                previous.append(_instruction(operation, place, part, ordering, fetch))
            else:
                previous.append(_update_in_software(operation, place, part, ordering))
        return vector(*previous) if fetch else None

    return update


atomic_add, atomic_max, atomic_min, atomic_exch = map(_update, ("add", "max", "min", "exch"))
atomic_and, atomic_or, atomic_xor, atomic_inc, atomic_dec = map(_update, ("and", "or", "xor", "inc", "dec"))
