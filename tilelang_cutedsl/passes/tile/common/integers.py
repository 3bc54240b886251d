"""What a tile program's integers may be, and which of them may wrap around.

Nearly any sum of run-time values can overflow on paper, so this tells two uses of integers apart. A *position* counts
elements. It is made of sizes, of loops' and threads' indices, and of starts and lengths from memory, and it fits its
type whenever the tensors do. Other arithmetic *wraps*, unless ranges prove that it cannot.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace
from typing import Any

from tilelang_cutedsl.compat import markers
from tilelang_cutedsl.compat.tvm import key_of, tirx, tvm
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.syntax import find, op_name, operands, parts

_MOST_THREADS = 1024
_NEAR = 1 << 20
"""The largest constant that a position adds to a start from memory."""
# Strides are mostly twos and the multipliers of hashes are odd, so a factor is judged by its odd part.
_ODD_PART_OF_A_TILE = 1 << 4
_ODD_PART_OF_ANY_ROW = 1 << 18
_LARGEST_TILE = 1 << 10
_QUOTIENTS = ("FloorDiv", "Div", "tirx.shift_right")
_SOURCES = (tirx.Var, tirx.BufferLoad)

Bounds = tuple[int, int]


@dataclass(frozen=True)
class Integer:
    low: int
    high: int
    zeros: int = 0
    """How many of its lowest bits are clear."""
    data: frozenset[int] = frozenset()
    """The loads, calls and parameters that it depends on, sizes apart."""
    counters: frozenset[int] = frozenset()
    """The loops' and threads' indices that it depends on."""
    is_open: bool = False
    """Its range comes from a type, so it says little of the values that occur."""
    wraps: bool = False
    """Its own last operator may overflow, and it is no position."""
    is_inexact: bool = False
    """It or one of its terms may overflow, if only on paper."""
    has_wrapped: bool = False
    """It or one of its terms wraps."""
    is_hash: bool = False
    """It has wrapped, in a way that no row times a stride explains."""
    constant: int = 1
    """A bound on the factors and offsets that gathering its terms could give."""
    has_huge_constant: bool = False
    """That bound passes the type."""

    @property
    def size(self) -> int:
        return max(-self.low, self.high)


@functools.cache
def limits(dtype: str) -> Bounds | None:
    """None unless the type's lanes are integers."""
    kind, _, bits = dtype.partition("x")[0].partition("int")
    if kind not in ("", "u") or not bits.isdigit():
        return None
    return (0, (1 << int(bits)) - 1) if kind else (-1 << int(bits) - 1, (1 << int(bits) - 1) - 1)


def is_integer(node: Any) -> bool:
    return limits(str(node.dtype)) is not None


class Integers:
    """Answers on demand, so that a program with little to ask costs little."""

    def __init__(self, func: Any) -> None:
        self._func = func
        self._known: dict[int, tuple[Any, Integer]] = {}
        """Each node is held too, so that its address is not used again."""
        self._loops: dict[int, Any] = {}
        self.values: dict[int, Any] = {}
        """What each variable is bound to."""
        for node in find(func.body, "For", "Bind", "Let"):
            if isinstance(node, tirx.For):
                self._loops[key_of(node.loop_var)] = node
            else:
                self.values[key_of(node.var)] = node.value

    def of(self, node: Any) -> Integer:
        key = key_of(node)
        if key not in self._known:
            self._known[key] = node, self._work_out(node)
        return self._known[key][1]

    def _work_out(self, node: Any) -> Integer:
        bounds = limits(str(node.dtype))
        if bounds is None:
            return _unknown(node, (0, 1) if str(node.dtype) == "bool" else (-1 << 64, 1 << 64))
        kind = op_name(node) or type(node).__name__
        match kind:
            case "IntImm":
                return Integer(node.value, node.value, _zeros(node.value), constant=abs(node.value))
            case "Var" | "SizeVar":
                return self._variable(node, bounds)
            case "Add" | "Sub":
                return self._sum(self.of(node.a), self.of(node.b), kind == "Sub", bounds)
            case "Mul":
                return self._product(self.of(node.a), self.of(node.b), bounds)
            case "tirx.shift_left":
                value, count = map(self.of, node.args)
                least, most = (min(max(limit, 0), 64) for limit in (count.low, count.high))
                return self._product(value, replace(_joined(1 << least, 1 << most, count), zeros=least), bounds)
            case "Cast":
                return _cast(self.of(node.value), bounds) if is_integer(node.value) else _unknown(node, bounds)
            case "Broadcast":
                return replace(self.of(node.value), wraps=False)
            case "Ramp":
                steps = self._product(self.of(node.stride), Integer(0, int(node.lanes) - 1), bounds)
                return replace(self._sum(self.of(node.base), steps, False, bounds), wraps=False)
            case "Select":
                return _either(self.of(node.true_value), self.of(node.false_value))
            case "tirx.if_then_else":
                return _either(self.of(node.args[1]), self.of(node.args[2]))
            case "tirx.bitwise_not":
                value = self.of(node.args[0])
                return replace(value, low=sum(bounds) - value.high, high=sum(bounds) - value.low, zeros=0, wraps=False)
            case "FloorDiv" | "FloorMod" | "Div" | "Mod" | "Min" | "Max":
                return _combined(kind, self.of(node.a), self.of(node.b), bounds)
            case "tirx.shift_right" | "tirx.bitwise_and" | "tirx.bitwise_or" | "tirx.bitwise_xor":
                return _combined(kind, self.of(node.args[0]), self.of(node.args[1]), bounds)
            case syntax.THREAD_INDEX:
                return Integer(0, _MOST_THREADS - 1, counters=frozenset([key_of(node)]))
            case markers.WRAPPED:
                return _joined(*bounds, self.of(node.args[0]))
            case markers.NAMED:
                return replace(self.of(node.args[0]), wraps=False)
        return _unknown(node, bounds)

    def _variable(self, var: Any, bounds: Bounds) -> Integer:
        key = key_of(var)
        if key in self.values:
            return replace(self.of(self.values[key]), wraps=False)
        if key in self._loops:
            first, turns = self.of(self._loops[key].min), self.of(self._loops[key].extent)
            last = min(first.high + max(turns.high - 1, 0), bounds[1])
            return Integer(first.low, last, counters=frozenset([key]), is_open=first.is_open or turns.is_open)
        return Integer(0, bounds[1], is_open=True) if key in self._size_variables else _unknown(var, bounds)

    def _sum(self, a: Integer, b: Integer, subtracts: bool, bounds: Bounds) -> Integer:
        low, high = (a.low - b.high, a.high - b.low) if subtracts else (a.low + b.low, a.high + b.high)
        exact = replace(_with_terms(low, high, a, b), zeros=min(a.zeros, b.zeros), constant=a.constant + b.constant)
        if _fits(exact, bounds):
            return exact
        starts = sum((bool(term.data) or term.has_wrapped) and term.size > _NEAR for term in (a, b))
        if starts < 2:
            is_far = any(not term.is_open and term.size > _NEAR for term in (a, b))
            return self._beyond(bounds, exact, is_position=not (starts and is_far))
        if subtracts and a.data & b.data and exact.has_wrapped:  # as in `h - h // n * n`
            return _wrapped(exact, bounds, is_hash=True)
        return self._beyond(bounds, exact, is_position=not exact.data.isdisjoint(self._addresses))

    def _product(self, a: Integer, b: Integer, bounds: Bounds) -> Integer:
        corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
        exact = replace(
            _with_terms(min(corners), max(corners), a, b), zeros=a.zeros + b.zeros, constant=a.constant * b.constant
        )
        if _fits(exact, bounds):
            return exact
        odd = max(self._unexplained_factor(a), self._unexplained_factor(b))
        if a.data & b.data or a.counters & b.counters or odd > _ODD_PART_OF_ANY_ROW:
            return _wrapped(exact, bounds, is_hash=True)
        rows, stride = (a, b) if a.data else (b, a)
        if exact.has_wrapped or stride.data or (a.counters and b.counters) or odd >= _ODD_PART_OF_A_TILE:
            return _wrapped(exact, bounds)
        is_tile = stride.size <= _LARGEST_TILE
        is_position = not rows.data or stride.size <= 1 or (is_tile and not rows.data.isdisjoint(self._addresses))
        return self._beyond(bounds, exact, is_position)

    def _beyond(self, bounds: Bounds, exact: Integer, is_position: bool) -> Integer:
        """For a result whose range passes its type's."""
        is_beyond_tensors = not exact.is_open and exact.size > 2 * self._most_elements
        if not is_position or bounds[0] == 0 or is_beyond_tensors:
            return _wrapped(exact, bounds)
        return replace(exact, low=max(exact.low, bounds[0]), high=min(exact.high, bounds[1]), is_inexact=True)

    def _unexplained_factor(self, factor: Integer) -> int:
        """The odd part of a constant, unless some size in the program is a multiple of it."""
        if factor.low != factor.high or not factor.size:
            return 1
        odd = factor.size >> _zeros(factor.size)
        return 1 if odd >= _ODD_PART_OF_A_TILE and any(size % odd == 0 for size in self._size_constants) else odd

    @functools.cached_property
    def _addresses(self) -> set[int]:
        """The data that are terms of an index or of a loop's bounds, and so are no larger than a tensor."""
        pending = [index for access in find(self._func.body, "BufferLoad", "BufferStore") for index in access.indices]
        for loop in self._loops.values():
            pending += [part for part in (*parts(loop.min), *parts(loop.extent)) if isinstance(part, _SOURCES)]
        seen, found = set(), set()
        while pending:
            node = pending.pop()
            if (key := key_of(node)) in seen:
                continue
            seen.add(key)
            if key in self.values:
                pending.append(self.values[key])
            elif isinstance(node, _SOURCES):
                found.add(_source(node))
            elif isinstance(node, (tirx.Add, tirx.Sub, tirx.Mul, tirx.Cast, tirx.Ramp)):
                pending += operands(node)
        return found

    @functools.cached_property
    def _sizes(self) -> list[Any]:
        """The tensors' shapes and strides, and the grid."""
        grid = [loop.extent for loop in self._loops.values() if loop.kind == tirx.ForKind.THREAD_BINDING]
        return grid + [size for buffer in self._func.buffer_map.values() for size in (*buffer.shape, *buffer.strides)]

    @functools.cached_property
    def _size_constants(self) -> set[int]:
        sizes = self._sizes + [loop.extent for loop in self._loops.values() if isinstance(loop.extent, tirx.IntImm)]
        return {part.value for size in sizes for part in parts(size) if isinstance(part, tirx.IntImm)} - {0}

    @functools.cached_property
    def _size_variables(self) -> set[int]:
        return {key_of(part) for size in self._sizes for part in parts(size) if isinstance(part, tirx.Var)}

    @functools.cached_property
    def _most_elements(self) -> int:
        shapes = (buffer.shape for buffer in self._func.buffer_map.values())
        static = ([size.value for size in shape if isinstance(size, tirx.IntImm)] for shape in shapes)
        return max(map(math.prod, static), default=0)


def _zeros(number: int) -> int:
    return (number & -number).bit_length() - 1 if number else 64


def _fits(value: Integer, bounds: Bounds) -> bool:
    is_promoted = bounds[1] < 1 << 16  # as in C, narrow types are computed in 32 bits
    return is_promoted or (bounds[0] <= value.low and value.high <= bounds[1])


def _source(node: Any) -> int:
    """`X[i] * X[i]` has two nodes for one value."""
    if not isinstance(node, tirx.BufferLoad):
        return key_of(node)
    return hash((key_of(node.buffer.data), tvm.ir.structural_hash(node.indices)))


def _unknown(node: Any, bounds: Bounds) -> Integer:
    return Integer(*bounds, data=frozenset([_source(node)]), is_open=True)


def _joined(low: int, high: int, *parts: Integer) -> Integer:
    data = frozenset().union(*(part.data for part in parts))
    counters = frozenset().union(*(part.counters for part in parts))
    return Integer(low, high, 0, data, counters, any(part.is_open for part in parts))


def _with_terms(low: int, high: int, a: Integer, b: Integer) -> Integer:
    """The result of an operator that does not look at its operands' high bits, and so passes their overflow on."""
    return replace(
        _joined(low, high, a, b),
        is_inexact=a.is_inexact or b.is_inexact,
        has_wrapped=a.has_wrapped or b.has_wrapped,
        is_hash=a.is_hash or b.is_hash,
        has_huge_constant=a.has_huge_constant or b.has_huge_constant,
    )


def _wrapped(exact: Integer, bounds: Bounds, is_hash: bool = False) -> Integer:
    zeros = min(exact.zeros, bounds[1].bit_length() - 1)
    return replace(
        exact,
        low=bounds[0],
        high=bounds[1] >> zeros << zeros,
        zeros=zeros,
        is_open=True,
        wraps=True,
        is_inexact=True,
        has_wrapped=True,
        is_hash=exact.is_hash or is_hash,
        constant=min(exact.constant, 1 << 64),
        has_huge_constant=exact.has_huge_constant or (bounds[0] < 0 and exact.constant > bounds[1]),
    )


def _either(a: Integer, b: Integer) -> Integer:
    return _with_terms(min(a.low, b.low), max(a.high, b.high), a, b)


def _cast(value: Integer, bounds: Bounds) -> Integer:
    """TVM gives a cast the range that its operand and its type share, which is wrong for one that changes the value."""
    if bounds[0] <= value.low and value.high <= bounds[1]:
        return replace(_joined(value.low, value.high, value), zeros=value.zeros)
    shared = _joined(max(value.low, bounds[0]), min(value.high, bounds[1]), value)
    is_cut = (shared.low, shared.high) != bounds
    is_position = not (value.data and (is_cut or value.is_inexact))
    if is_position and value.is_open and not value.has_wrapped:
        return shared
    return _wrapped(shared, bounds, is_hash=value.is_hash or (bounds[0] < 0 and is_cut))


def _combined(kind: str, a: Integer, b: Integer, bounds: Bounds) -> Integer:
    """The operators that cannot overflow."""
    low, high = bounds
    match kind:
        case "Min":
            low, high = min(a.low, b.low), min(a.high, b.high)
        case "Max":
            low, high = max(a.low, b.low), max(a.high, b.high)
        case _ if kind in _QUOTIENTS and b.low >= 0:
            least = 1 << min(b.low, 64) if kind == "tirx.shift_right" else max(b.low, 1)
            low, high = min(a.low // least, 0), max(a.high // least, 0)
        case "FloorMod" | "Mod" if b.low >= 0:
            high = max(b.high - 1, 0)
            low = -high if kind == "Mod" and a.low < 0 else 0
        case "tirx.bitwise_and" if a.low >= 0 or b.low >= 0:
            low, high = 0, min(part.high for part in (a, b) if part.low >= 0)
        case "tirx.bitwise_or" | "tirx.bitwise_xor" if a.low >= 0 and b.low >= 0:
            low, high = 0, (1 << max(a.high, b.high).bit_length()) - 1
    result = _joined(low, high, a, b)
    is_limited = kind not in _QUOTIENTS and result.size <= _NEAR
    return replace(result, is_open=False) if is_limited else result
