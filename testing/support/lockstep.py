"""Runs a kernel's IR on numpy arrays, with all the threads of its grid in step.

Being in step, they need no barriers, and a load that has crossed one reads too soon. It also checks what the GPU
would not: that every access is in bounds, and that the promises made to LLVM hold.
"""

import itertools
import math
import operator
from dataclasses import dataclass, replace

import numpy as np
from support import host_model

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import U8

HELPERS = """
__device__ void bump(int& x) { x = (x + 3) & 1023; }
__device__ void halve(float& x) { x = __fmul_rn(x, 0.5f); }
__device__ float peek(const float& x) { return x; }
__device__ void swap_with(float* p, float& x) { float old = *p; *p = x; x = old; }
"""
"""The imported C that it knows."""


class BrokenError(AssertionError):
    """The kernel did something that has no defined result."""


def numpy_type(dtype):
    return np.dtype(
        "bool" if dtype.kind == "bool" else "uint64" if dtype.kind == "handle" else f"{dtype.kind}{dtype.bits}"
    )


@dataclass
class Memory:
    name: str
    data: np.ndarray
    """Bytes. There is a row for the grid, for each block or for each thread."""
    row: object = 0
    """Each thread's."""
    writer: np.ndarray | None = None
    """For a `noalias` tensor, the last thread to store to each word."""


@dataclass
class Pointer:
    memory: Memory
    offset: object = 0
    is_readonly: bool = False

    def plus(self, index, dtype):
        return replace(self, offset=self.offset + np.asarray(index, np.int64) * (dtype.bits // 8))


def _truncated(a, b):
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_BINARY = {
    **dict(zip(["+", "-", "*", "//", "%"], [np.add, np.subtract, np.multiply, np.floor_divide, np.mod], strict=True)),
    **dict(zip(["<", "<=", "==", "!="], [np.less, np.less_equal, np.equal, np.not_equal], strict=True)),
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    ">": np.greater,
    ">=": np.greater_equal,
    "min": np.fmin,
    "max": np.fmax,
    "div": _truncated,
    "rem": np.fmod,
}
_OF_VALUES = {"tirx.fabs": np.abs, "fabsf": np.abs, "sqrtf": np.sqrt, "own.quotients": np.divide}
_OF_VALUES |= dict.fromkeys(("own.predicated", "own.wrapped"), lambda value: value)
_ORDERING_ONLY = ("tl.sync_warp", "tirx.tvm_storage_sync", "tirx.ptx_commit_group", "tirx.ptx_wait_group")


def run(module, arguments, pointed_at=None):
    """Every address that the kernel makes from a number is that of `pointed_at`."""
    for launch in host_model.launches(module.host, arguments):
        with np.errstate(all="ignore"):
            _Grid(module.kernel(launch.kernel), launch, pointed_at).run()


class _Grid:
    def __init__(self, kernel, launch, pointed_at):
        self.kernel, self.launch = kernel, launch
        self.count = math.prod(launch.grid) * math.prod(launch.block)
        self.everyone = np.arange(self.count)
        self.cuda_block = self.everyone // math.prod(launch.block)
        indices = np.unravel_index(self.everyone, [*launch.block, *launch.grid][::-1])
        tags = [f"{level}Idx.{axis}" for level in ("block", "thread") for axis in "zyx"]
        self.indices = {tag: index.astype(np.int32) for tag, index in zip(tags, indices, strict=True)}
        self.values, self.memories, self.copies = {}, {}, []
        self.pointed_at = pointed_at
        self.active = np.ones(self.count, bool)
        self.speculating = None
        """Under `own.predicated`, the threads that compute a side whether or not they take it."""
        self.left = {}

    def run(self):
        for param, value in zip(self.kernel.params, self.launch.values, strict=True):
            if not isinstance(value, np.ndarray):
                self.values[param.var] = np.full(1, value, numpy_type(param.var.dtype))
                continue
            memory = self._tensor(param.var.name, value)
            self.values[param.var] = Pointer(memory, 0, param.readonly)
            if param.noalias and sum(each is value for each in self.launch.values) > 1:
                raise BrokenError(f"`{memory.name}` is noalias, and another parameter is the same tensor")
            if param.noalias and not param.readonly:
                memory.writer = np.full(value.nbytes // 4, -1, np.int32)
        self.block(self.kernel.body)

    def _tensor(self, name, array):
        return self.memories.setdefault(id(array), Memory(name, array.view(np.uint8).reshape(1, -1)))

    def block(self, block):
        for stmt in block:
            if self.active.any() or self.speculating is not None:
                self.statement(stmt)

    def statement(self, stmt):
        match stmt:
            case ir.Bind():
                self.values[stmt.var] = self.value(stmt.value)
            case ir.Alloc():
                self._allocate(stmt)
            case ir.Store():
                value = self.value(stmt.value)
                self.store(self.place(stmt.buffer, stmt.index, stmt.value.dtype), stmt.value.dtype, value)
            case ir.Evaluate():
                self.value(stmt.value)
            case ir.If():
                self._branch(stmt)
            case ir.For():
                start, stop, step = map(self.value, (stmt.start, stmt.stop, stmt.step))
                self._loop(
                    stmt.body, lambda turn: self.values.__setitem__(stmt.var, at := start + turn * step) or at < stop
                )
            case ir.While():
                self._loop(stmt.body, lambda _: self.value(stmt.condition))
            case ir.Jump():
                self.left[stmt.kind] = self.left.get(stmt.kind, False) | self.active
                self.active = np.zeros(self.count, bool)
            case _:
                raise NotImplementedError(stmt)

    def _allocate(self, alloc):
        var, is_own = alloc.var, alloc.var.scope.startswith("local")
        size = self.launch.shared_bytes if alloc.size is None else alloc.size * var.pointee.bits // 8
        row = self.everyone if is_own else self.cuda_block
        self.values[var] = Pointer(Memory(var.name, np.full((row[-1] + 1, size), 0xAB, np.uint8), row))
        if alloc.initial is not None:
            self.store(self.values[var], var.pointee, self.value(alloc.initial))

    def _branch(self, branch):
        before, outer, condition = self.active, self.speculating, self.value(branch.condition)
        if outer is None and getattr(branch.condition, "op", "") == "own.predicated":
            self.speculating = before
        after = False
        for taken, side in ((condition, branch.then), (~condition, branch.otherwise)):
            self.active = before & taken
            self.block(side)
            after = after | self.active
        self.active, self.speculating = after, outer

    def _loop(self, body, goes_on):
        outer, done = self.left, np.zeros(self.count, bool)
        for turn in itertools.count():
            if turn > 100:
                raise BrokenError("a loop does not end")
            condition = goes_on(turn)
            done, self.active, self.left = done | (self.active & ~condition), self.active & condition, {}
            if not self.active.any():
                break
            self.block(body)
            done, self.active = done | self.left.get("break", False), self.active | self.left.get("continue", False)
        self.active, self.left = done, outer

    def only_where(self, condition, expr):
        before, speculating = self.active, self.speculating
        self.active, self.speculating = before & condition, None if speculating is None else speculating & condition
        value = self.value(expr)
        self.active, self.speculating = before, speculating
        return value

    def require(self, holds, what):
        computing = self.active if self.speculating is None else self.speculating
        if (computing & ~np.asarray(holds)).any():
            raise BrokenError(what)

    def value(self, expr):
        """A row for each thread, or one for all. A vector has a column for each lane."""
        match expr:
            case ir.Var():
                return self.values[expr]
            case ir.Const():
                return np.full(1, expr.value, numpy_type(expr.dtype))
            case ir.LaunchIndex():
                return self.indices[expr.tag]
            case ir.Load():
                return self.load(self.place(expr.buffer, expr.index, expr.dtype), expr.dtype)
            case ir.Address():
                return self.place(expr.buffer, expr.index, expr.element)
            case ir.Cast():
                return self.value(expr.value).astype(numpy_type(expr.dtype))
            case ir.Not():
                return ~self.value(expr.value)
            case ir.Broadcast():
                return np.repeat(self.value(expr.value)[:, None], expr.dtype.lanes, 1)
            case ir.Select():
                condition = self.value(expr.condition)
                sides = self.only_where(condition, expr.then), self.only_where(~condition, expr.otherwise)
                return np.where(condition[:, None] if condition.ndim < sides[0].ndim else condition, *sides)
            case ir.Binary(op="and"):
                return (a := self.value(expr.a)) & self.only_where(a, expr.b)
            case ir.Binary(op="or"):
                return (a := self.value(expr.a)) | self.only_where(~a, expr.b)
            case ir.Binary():
                a, b = self.value(expr.a), self.value(expr.b)
                if expr.op in ("//", "%", "div", "rem") and expr.dtype.is_integer:
                    self.require(b != 0, "a division by zero")
                return _BINARY[expr.op](a, b)
            case ir.Call():
                return self.call(expr)
        raise NotImplementedError(expr)

    def place(self, buffer, index, dtype):
        return self.values[buffer].plus(self.value(index), dtype)

    def _elements(self, pointer, dtype):
        """The memory as an array of this type, and the active threads' places in it."""
        memory, size = pointer.memory, dtype.bits // 8
        offset = np.broadcast_to(pointer.offset, self.count)
        is_inside = (offset >= 0) & (offset + size * dtype.lanes <= memory.data.shape[1])
        self.require(is_inside & (offset % (size * dtype.lanes) == 0), f"a stray access to `{memory.name}`")
        rows, first = np.broadcast_to(memory.row, self.count)[self.active], offset[self.active] // size
        where = (rows, first) if dtype.lanes == 1 else (rows[:, None], first[:, None] + np.arange(dtype.lanes))
        return memory.data.view(numpy_type(dtype)), where

    def load(self, pointer, dtype):
        array, where = self._elements(pointer, dtype)
        if (writer := pointer.memory.writer) is not None:
            last = writer[where[1]].T
            if ((last >= 0) & (last != self.everyone[self.active])).any():
                raise BrokenError(f"`{pointer.memory.name}` is noalias, and a thread reads what another wrote")
        result = np.zeros((self.count, *where[1].shape[1:]), array.dtype)
        result[self.active] = array[where]
        return result

    def _writable(self, pointer, dtype):
        self.require(not pointer.is_readonly, f"`{pointer.memory.name}` is readonly, and is written")
        return self._elements(pointer, dtype)

    def store(self, pointer, dtype, value):
        array, where = self._writable(pointer, dtype)
        array[where] = np.broadcast_to(value, (self.count, *value.shape[1:]))[self.active]
        if (writer := pointer.memory.writer) is not None:
            writer[where[1].T] = self.everyone[self.active]

    def call(self, call):
        args = [each.value if isinstance(each, ir.Text) else self.value(each) for each in call.args]
        match call.op, *args:
            case op, *_ if op in _OF_VALUES:
                return _OF_VALUES[op](*args)
            case "tirx.ptx_wait_group", *_:
                self._finish_copies()
            case op, *_ if op in _ORDERING_ONLY:
                pass
            case "tl.device_assert" | "tl.device_assert_with_msg", condition, *_:
                self.require(condition, "an assertion fails")
            case ("own.packed_block_index",):
                return self.indices["blockIdx.x"] * np.int32(self.launch.block[1]) + self.indices["threadIdx.y"]
            case "own.pointer_at", *_:
                return Pointer(self._tensor("the pointed-at tensor", self.pointed_at))
            case "tirx.handle_add_byte_offset", pointer, offset:
                return pointer.plus(offset, U8)
            case "own.load_now", pointer:
                return self.load(pointer, call.dtype)
            case "own.store_now", pointer, value:
                self.store(pointer, call.args[1].dtype, value)
            case "own.pick", array, index:
                return self.load(array.plus(index, call.dtype), call.dtype)
            case "own.put", array, index, value:
                self.store(array.plus(index, call.args[2].dtype), call.args[2].dtype, value)
            case "own.store_pair", tensor, index, *halves:
                dtype = call.args[2].dtype
                for number, half in enumerate(halves):
                    self.store(tensor.plus(index + number * dtype.lanes, dtype), dtype, half)
            case "tl.ptx_cp_async", target, source, count, *guard:
                self.copies.append((self.active, target, source, call.args[1].element.with_lanes(int(count[0])), guard))
            case "own.imported_call", "peek", np.ndarray() as guarded_element:
                return guarded_element
            case "own.imported_call", function, *given:
                return self._helper(function, given, call.args[1].element)
            case _:
                return self._between_threads(call, args)
        return None

    def _finish_copies(self):
        """As late as may be, so that a read of their target that comes too soon shows."""
        before = self.active
        for copying, target, source, dtype, guard in self.copies:
            self.active = copying & guard[0] if guard else copying
            value, self.active = self.load(source, dtype), copying
            self.store(target, dtype, value)
        self.active, self.copies = before, []

    def _helper(self, function, given, dtype):
        old = self.load(given[0], dtype)
        match function:
            case "bump":
                self.store(given[0], dtype, (old + 3) & 1023)
            case "halve":
                self.store(given[0], dtype, old * np.float32(0.5))
            case "swap_with":
                self.store(given[0], dtype, self.load(given[1], dtype))
                self.store(given[1], dtype, old)
        return old

    def _between_threads(self, call, args):
        match call.op, *args:
            case "tl.shfl_xor_sync", _, value, distance, _:
                return self._by_warp(value).reshape(-1)[self.everyone ^ distance]
            case "tl.warp_reduce_max" | "tl.warp_reduce_min", value:
                return np.repeat(_BINARY[call.op[-3:]].reduce(self._by_warp(value), 1), 32)
            case "tl.atomic_add_elem_op" | "tl.atomic_add_ret_elem_op" | "tl.atomic_max_elem_op", pointer, value, *_:
                dtype = call.args[1].dtype
                old = self.load(pointer, dtype) if call.dtype == dtype else None
                array, where = self._writable(pointer, dtype)
                combine = np.maximum if call.op == "tl.atomic_max_elem_op" else np.add
                combine.at(array, where, np.broadcast_to(value, self.count)[self.active])
                return old
        raise NotImplementedError(call.op)

    def _by_warp(self, value):
        self.require(np.repeat(self.active.reshape(-1, 32).all(1), 32), "a warp's op runs in part of a warp")
        return np.broadcast_to(value, self.count).reshape(-1, 32)
