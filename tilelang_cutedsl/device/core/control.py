"""Branches and loops, built directly as blocks so that `break`, `continue` and `return` need no flags."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tilelang_cutedsl.device.core import trace
from tilelang_cutedsl.device.core.pointers import Pointer, Space
from tilelang_cutedsl.device.core.trace import branch, branch_if, op
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, boolean, constant, i32
from tilelang_cutedsl.device.core.vectors import select


class Branch:
    """`if condition:`. Trace the first side, call `otherwise`, trace the second, call `end`."""

    def __init__(self, condition: Value | bool) -> None:
        kernel = self._kernel = trace.current()
        self._then, self._otherwise = kernel.new_block(), kernel.new_block()
        branch_if(boolean(condition).raw, self._then, self._otherwise)
        self._sides: list[tuple[Any, Any]] = []
        kernel.move_to(self._then)

    def otherwise(self, result: Any = None) -> Branch:
        self._sides.append((self._kernel.block, result))
        self._kernel.move_to(self._otherwise)
        return self

    def end(self, result: Any = None) -> Any:
        """With results from both sides, return the one that was taken."""
        kernel = self._kernel
        if not self._sides:
            branch(self._otherwise)
            kernel.move_to(self._otherwise)
            return None
        self._sides.append((kernel.block, result))
        if result is None:
            join = kernel.new_block()
            for block, _ in self._sides:
                kernel.move_to(block)
                branch(join)
            kernel.move_to(join)
            return None
        return self._join_results()

    def _join_results(self) -> Value | Pointer:
        kernel, results = self._kernel, [result for _, result in self._sides]
        model = next((result for result in results if isinstance(result, (Value, Pointer))), None)
        model = as_value(results[0]) if model is None else model
        if isinstance(model, Pointer):
            space = model.space if results[0].space is results[1].space else Space.GENERIC
        join = kernel.new_block(trace.mlir_type(space.mlir if isinstance(model, Pointer) else model.mlir))
        for block, result in self._sides:
            kernel.move_to(block)
            if isinstance(model, Pointer):
                result = result.to_space(space)
            elif not isinstance(result, Value):
                result = constant(result, model.type, model.lanes)
            elif result.type is not model.type or result.lanes != model.lanes:
                raise TypeError(f"the sides of a conditional have different types: {model!r} and {result!r}")
            branch(join, result.raw)
        kernel.move_to(join)
        raw = join.arguments[0]
        return Pointer(raw, model.type, space) if isinstance(model, Pointer) else Value(raw, model.type, model.lanes)


class Predicated:
    """`if tl.predicated(condition):` runs both sides. They may store only to the thread's own arrays and variables."""

    def __init__(self, condition: Value | bool) -> None:
        self._kernel, self._condition = trace.current(), boolean(condition)

    def begin(self) -> Predicated:
        self._outer = self._kernel.predicate
        self._apply(self._condition)
        return self

    def otherwise(self) -> None:
        self._apply(~self._condition)

    def end(self) -> None:
        self._kernel.predicate = self._outer

    def _apply(self, condition: Value) -> None:
        # A select, since an inner condition may be undefined where the outer one is false.
        self._kernel.predicate = condition if self._outer is None else select(self._outer, condition, False)


def begin_if(condition: Value | bool | Predicated) -> Branch | Predicated:
    return condition.begin() if isinstance(condition, Predicated) else Branch(condition)


class While:
    """`while condition:`. Trace the condition, call `test`, trace the body, call `end`."""

    def __init__(self, *carried: Value) -> None:
        kernel = self._kernel = trace.current()
        self._head = kernel.new_block(*(trace.mlir_type(value.mlir) for value in carried))
        self._body, self.next, self.done = kernel.new_block(), kernel.new_block(), kernel.new_block()
        branch(self._head, *(value.raw for value in carried))
        kernel.move_to(self._head)
        kernel.loops.append(self)

    def test(self, condition: Value | bool) -> None:
        branch_if(boolean(condition).raw, self._body, self.done)
        self._kernel.move_to(self._body)

    def end(self) -> None:
        self._kernel.loops.pop()
        branch(self.next)
        self._kernel.move_to(self.next)
        self._repeat()
        self._kernel.move_to(self.done)

    def _repeat(self) -> None:
        branch(self._head)


class For(While):
    """`for index in range(...)`, with a positive step. `unroll` is True for all iterations, or a count."""

    def __init__(self, *bounds: Operand, unroll: bool | int = False) -> None:
        start, stop, step = (0, bounds[0], 1) if len(bounds) == 1 else (*bounds, 1)[:3]
        type = next((bound.type for bound in bounds if isinstance(bound, Value)), i32)
        self._step, self._unroll = type(step), unroll
        super().__init__(type(start))
        self.index = Value(self._head.arguments[0], type)
        self.test(self.index < stop)

    def _repeat(self) -> None:
        flags = {"overflowFlags": "#arith.overflow<nsw>"} if self.index.type.kind == "int" else {}
        following = op("arith.addi", self.index.mlir, self.index.raw, self._step.raw, **flags)
        hint = "full = true" if self._unroll is True else f"count = {self._unroll} : i32"
        if self._unroll == 1 and self._unroll is not True:
            hint = "disable = true"
        annotation = f"#llvm.loop_annotation<unroll = <{hint}>>" if self._unroll else None
        branch(self._head, following, loop_annotation=annotation)


def _jump(block: Any) -> None:
    kernel = trace.current()
    branch(block)
    kernel.move_to(kernel.new_block())  # whatever is traced next is unreachable


def break_loop() -> None:
    _jump(trace.current().loops[-1].done)


def continue_loop() -> None:
    _jump(trace.current().loops[-1].next)


def thread_return() -> None:
    """Leave the kernel, from any depth of helper functions."""
    _jump(trace.current().exit)


def loop(*bounds: Operand, unroll: bool | int = False) -> Iterator[Value]:
    """A loop that runs on the device: `for i in loop(n)` traces its body once."""
    counted = For(*bounds, unroll=unroll)
    yield counted.index
    counted.end()


@contextlib.contextmanager
def when(condition: Value | bool) -> Iterator[None]:
    """`if`, for library code whose source is not staged."""
    choice = Branch(condition)
    yield
    choice.end()


@contextlib.contextmanager
def repeat_while(condition: Callable[[], Value | bool]) -> Iterator[None]:
    """`while`, for library code whose source is not staged."""
    repetition = While()
    repetition.test(condition())
    yield
    repetition.end()


def choose(condition: Value | bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`then() if condition else otherwise()`, for library code whose source is not staged."""
    return Branch(condition).otherwise(then()).end(otherwise())
