"""Which memory a pointer may point into, and which buffers may overlap.

A buffer is a tensor, an allocation, or a tile that TileLang has cut out of dynamic shared memory. Any other pointer
stands for the buffers that it was made from. One that was made from a number points into ELSEWHERE, and so may reach
any buffer whose address has escaped.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.ir import Use
from tilelang_cutedsl.ir.op_traits import OPAQUE_WIDTH
from tilelang_cutedsl.support.dtypes import HANDLE, DType

ELSEWHERE = ir.Var(HANDLE, "elsewhere")
_UNKNOWN = frozenset({ELSEWHERE})
_TOUCHING = Use.READ | Use.WRITE | Use.ESCAPE
_PACKING = (ir.Cast, ir.Broadcast, ir.Shuffle)


class Access(NamedTuple):
    node: ir.Node
    """The load, store or call."""
    buffer: ir.Var
    use: Use
    width: int
    """Bytes that are moved at once, and that the address must be a multiple of."""


def is_private(buffer: ir.Var) -> bool:
    """Whether it belongs to one thread."""
    return buffer.scope.partition(".")[0] in ("local", "wmma")


def is_shared(buffer: ir.Var) -> bool:
    return buffer.scope.partition(".")[0] == "shared"


def is_barrier(buffer: ir.Var) -> bool:
    return buffer.scope in ("shared.barrier", "shared.cluster_barrier")


def is_pointer(value: ir.Expr) -> bool:
    return value.dtype.kind == "handle" and not isinstance(value, ir.Text)


class Aliases:
    def __init__(self, kernel: ir.Kernel, nodes: Sequence[ir.Node]) -> None:
        self._restricted = {param.var for param in kernel.params if param.restrict}
        self._params = {param.var for param in kernel.params}
        self._targets: dict[ir.Var, frozenset[ir.Var]] = {}
        bindings = [node for node in nodes if isinstance(node, ir.Bind) and node.var.dtype == HANDLE]
        self._values = {binding.var: binding.value for binding in bindings}
        self.accesses = [access for node in nodes for access in self.accesses_of(node)]
        """All of the kernel's, in program order."""
        self.escaped = frozenset(access.buffer for access in self.accesses if Use.ESCAPE in access.use)

    def buffers(self, pointer: ir.Expr) -> frozenset[ir.Var]:
        match pointer:
            case ir.Var():
                if pointer not in self._targets:
                    is_buffer = pointer not in self._values or self._is_tile(pointer)
                    self._targets[pointer] = frozenset({pointer}) if is_buffer else self.buffers(self._values[pointer])
                return self._targets[pointer]
            case ir.Address(buffer=base) | ir.Let(body=base) | ir.Cast(value=base) if is_pointer(base):
                return self.buffers(base)
            case ir.Select():
                return self.buffers(pointer.then) | self.buffers(pointer.otherwise)
            case ir.Call():
                for arg, use in zip(pointer.args, ir.traits(pointer).uses, strict=False):
                    if Use.DERIVE in use and is_pointer(arg):
                        return self.buffers(arg)
        return _UNKNOWN

    def may_overlap(self, a: ir.Var, b: ir.Var) -> bool:
        """Tiles may, since TileLang reuses the memory of one that is no longer needed."""
        if a is b:
            return True
        if ELSEWHERE in (a, b):
            other = b if a is ELSEWHERE else a
            return other in self.escaped or other.scope == "shared.dyn" or self._is_unrestricted(other)
        return a.scope == b.scope == "shared.dyn" or (self._is_unrestricted(a) and self._is_unrestricted(b))

    def accesses_of(self, node: ir.Node) -> Iterator[Access]:
        """Those of the node itself, and not of its children."""
        for pointer, use, width in _pointer_uses(node):
            for buffer in self.buffers(pointer):
                yield Access(node, buffer, use, width)

    def _is_unrestricted(self, buffer: ir.Var) -> bool:
        return buffer in self._params and buffer not in self._restricted

    def _is_tile(self, var: ir.Var) -> bool:
        match self._values[var]:
            case ir.Call(op="tirx.handle_add_byte_offset", args=(ir.Var(scope="shared.dyn") as whole, ir.Const())):
                return var.scope == whole.scope and whole not in self._values
        return False


def _pointer_uses(node: ir.Node) -> Sequence[tuple[ir.Expr, Use, int]]:
    if isinstance(node, ir.Load):
        return [(node.buffer, Use.READ, _width(node.dtype, node.index))]
    if isinstance(node, ir.Store):
        return [(node.buffer, Use.WRITE, _width(node.value.dtype, node.index)), *_escaping(node.value)]
    if isinstance(node, ir.Call):
        return list(_call_uses(node))
    if isinstance(node, ir.Alloc) or (isinstance(node, _PACKING) and node.dtype != HANDLE):
        return _escaping(*ir.children(node))
    return ()


def _escaping(*values: ir.Node) -> list[tuple[ir.Expr, Use, int]]:
    return [(value, Use.ESCAPE, OPAQUE_WIDTH) for value in values if isinstance(value, ir.Expr) and is_pointer(value)]


def _call_uses(call: ir.Call) -> Iterator[tuple[ir.Expr, Use, int]]:
    traits = ir.traits(call)
    for position, arg in enumerate(call.args):
        if isinstance(arg, ir.Address) and arg.reference:  # The C++ compiler refuses a write to a constant one.
            yield arg, Use.READ if arg.reference == "const" else _TOUCHING, _width(arg.element, arg.index)
        elif is_pointer(arg):
            use = traits.uses[position] & _TOUCHING if position < len(traits.uses) else Use.ESCAPE
            if use:
                yield arg, use, traits.width or _element_width(arg)
    if traits.elsewhere:
        yield ELSEWHERE, traits.elsewhere, OPAQUE_WIDTH


def _width(dtype: DType, index: ir.Expr) -> int:
    size = dtype.bits * (dtype.lanes if index.dtype.lanes == 1 else 1) // 8
    return max(size & -size, 1)


def _element_width(pointer: ir.Expr) -> int:
    return _width(pointer.element, pointer.index) if isinstance(pointer, ir.Address) else 1
