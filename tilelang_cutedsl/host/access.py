"""What a kernel does with each pointer that it is given: how wide its accesses are, and whether it writes."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from tilelang import tvm

from tilelang_cutedsl.host.dtypes import bits_of
from tilelang_cutedsl.host.expressions import key_of, op_name

tirx = tvm.tirx

# What code that we cannot see into (imported CUDA C, pointer arithmetic) may assume. Bulk copies need the same.
_OPAQUE_ALIGNMENT = 16
_ADDRESS_OPS = ("address_of", "tvm_access_ptr", "access_ptr")
# T.any_of and T.all_of arrive as external calls.
_ELEMENT_READS = ("__ldg", "prefetch", "ptx_ldg32", "isnullptr", "tl::Any", "tl::All")
# Prefixes of the ops that only read global memory, and of those that move single elements or a stated number.
_READING_OPS = ("ldg", "atomic_load", "tma_load", "ptx_cp_async", *_ELEMENT_READS)
_ELEMENTWISE_OPS = ("atomic_", *_ELEMENT_READS)


@dataclass
class Access:
    alignment: int = 1
    written: bool = False

    def merge(self, other: Access) -> None:
        self.alignment = max(self.alignment, other.alignment)
        self.written |= other.written


def pointer_accesses(func: Any) -> list[Access]:
    """One `Access` per parameter of a device function."""
    scan = _Scan(func)
    kinds = [f"tirx.{kind}" for kind in ("BufferLoad", "BufferStore", "Call", "Bind", "Let", "Select", "Cast")]
    tirx.stmt_functor.ir_transform(func.body, scan.visit, None, kinds)
    return [scan.accesses.get(key_of(param), Access()) for param in func.params]


class _Scan:
    def __init__(self, func: Any) -> None:
        self.accesses = {key_of(param): Access() for param in func.params if str(param.dtype) == "handle"}
        arch = re.search(r"\d+", str(func.attrs["target"].attrs["arch"]))
        self._widest = 32 if arch and int(arch[0]) >= 100 else 16
        self._explained: Counter[int] = Counter()
        """Addresses whose user has been visited; any other address escapes."""

    def visit(self, node: Any) -> None:
        kind = type(node)
        if kind is tirx.BufferLoad:
            self._buffer_access(node, node, False)
        elif kind is tirx.Call:
            self._call(node)
        elif kind is tirx.Select:
            self._escape(node.true_value)
            self._escape(node.false_value)
        else:
            self._escape(node.value)
            if kind is tirx.BufferStore:
                self._buffer_access(node, node.value, True)

    def _note(self, var: Any, size: int, written: bool) -> None:
        if access := self.accesses.get(key_of(var)):
            access.merge(Access(min(max(size & -size, 1), self._widest), written))

    def _escape(self, value: Any) -> None:
        if type(value) is tirx.Var:
            self._note(value, _OPAQUE_ALIGNMENT, True)

    def _buffer_access(self, node: Any, value: Any, written: bool) -> None:
        buffer = node.buffer
        if key_of(buffer.data) in self.accesses:
            index = node.indices[-1]
            contiguous = type(index) is tirx.Ramp and type(index.stride) is tirx.IntImm and index.stride.value == 1
            self._note(buffer.data, bits_of(value.dtype if contiguous else buffer.dtype) // 8, written)

    def _call(self, call: Any) -> None:
        name = op_name(call)
        if name in _ADDRESS_OPS:
            if self._explained[key_of(call)]:
                self._explained[key_of(call)] -= 1
            else:
                self._escape(_pointee(call)[0])
            return
        args = list(call.args)
        if name.endswith("_extern") and args[0].value in ("tl::Any", "tl::All"):
            name = args[0].value
        for position, arg in enumerate(args):
            var, dtype = _pointee(arg)
            if var is None or key_of(var) not in self.accesses:
                continue
            if type(arg) is tirx.Call:
                self._explained[key_of(arg)] += 1
            elif type(arg) is tirx.BufferLoad and not (name.startswith("atomic_") and position == 0):
                continue  # a value, not an address
            reads = name.startswith(_READING_OPS) or (name.startswith("atomic_") and position > 0)
            self._note(var, _access_size(name, call, dtype), not reads)


def _pointee(arg: Any) -> tuple[Any, Any]:
    """The variable that an argument may point into, and the type of what it points at."""
    kind = type(arg)
    if kind is tirx.Var:
        return arg, None
    if kind is tirx.BufferLoad:
        return arg.buffer.data, arg.dtype
    if kind is not tirx.Call or (name := op_name(arg)) not in _ADDRESS_OPS:
        return None, None
    if name == "tvm_access_ptr":
        return _pointee(arg.args[1])[0], arg.args[0].dtype
    return _pointee(arg.args[0])


def _access_size(name: str, call: Any, dtype: Any) -> int:
    """Bytes that an op moves at once through a pointer to `dtype`."""
    if match := re.fullmatch(r"(?:ldg|stg)(\d+)", name):
        return int(match[1]) // 8
    if name == "ptx_cp_async" and dtype is not None and type(count := call.args[2]) is tirx.IntImm:
        in_elements = call.op.name.startswith("tl.")
        return count.value * bits_of(dtype) // 8 if in_elements else count.value
    if name.startswith(_ELEMENTWISE_OPS):
        lanes = re.match(r"atomic_addx(\d)", name)
        if dtype is None:
            return _OPAQUE_ALIGNMENT if name.startswith("atomic_") else 1
        return (int(lanes[1]) * int(dtype.bits) if lanes else bits_of(dtype)) // 8
    return _OPAQUE_ALIGNMENT
