"""The kernel being traced: its target, its blocks, and the one place where MLIR operations are made."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilelang_cutedsl.artifact import PRODUCTS_FILE
from tilelang_cutedsl.compat.cutedsl import ir

T = TypeVar("T")
_create = ir.Operation.create


@dataclass(frozen=True)
class Target:
    """What a kernel is compiled for. The architecture "cpu" runs portable code on the host, for tests."""

    arch: str
    fast_math: bool = False
    """Use the approximate forms of exp, log, sin and so on, as nvcc's `--use_fast_math` does."""
    flush_subnormals: bool = False
    precise_division: bool = True
    precise_sqrt: bool = True
    fuse_multiply_add: bool = True
    line_info: bool = False
    ptxas_options: tuple[str, ...] = ()

    @property
    def sm(self) -> int:
        """90 for sm_90a; 0 on the CPU."""
        match = re.match(r"sm_(\d+)", self.arch)
        return int(match[1]) if match else 0


class Trace:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.sm = target.sm
        self.state: dict[Any, Any] = {}
        """What an op family keeps for the length of one kernel."""
        self.loops: list[Any] = []
        self.predicate: Any = None
        """Inside `if tl.predicated(...)`, whether stores take effect."""
        self.parsed: dict[str, Any] = {}
        """Types and attributes, by their text."""
        self._symbols: set[str] = set()
        self._outer = ir.InsertionPoint.current.block
        self._scope = _create("scf.execute_region", regions=1)
        self._prologue = ir.InsertionPoint(self._scope)
        self.block = self._scope.regions[0].blocks.append()
        self.exit = self.block.create_after()
        self._point = ir.InsertionPoint(self.block)
        self.location = ir.Location.current

    def set_location(self, location: Any) -> None:
        """MLIR keeps locations and insertion points on one stack, so both are entered again."""
        self.leave()
        self.location = location
        self.enter()

    def enter(self) -> None:
        self.location.__enter__()
        self._point.__enter__()

    def leave(self) -> None:
        self._point.__exit__(None, None, None)
        self.location.__exit__(None, None, None)

    def new_block(self, *argument_types: Any) -> Any:
        return self.exit.create_before(*argument_types)

    def move_to(self, block: Any) -> None:
        """Go on tracing in `block`. The DSL's own insertion point follows, so that its functions can be mixed in."""
        self._point.__exit__(None, None, None)
        self.block, self._point = block, ir.InsertionPoint(block)
        self._point.__enter__()

    def in_prologue(self) -> Any:
        """A context for operations that every part of the kernel can see: constants and allocations."""
        return self._prologue

    def declare(self, symbol: str, definition: Callable[[], str]) -> None:
        """Add a global or a function, given as MLIR text, to the module, unless it is already there."""
        if symbol in self._symbols:
            return
        self._symbols.add(symbol)
        module = self._outer.owner.operation
        while module.name not in ("gpu.module", "builtin.module"):
            module = module.parent
        if symbol not in ir.SymbolTable(module):
            parsed = ir.Module.parse(definition())
            for operation in list(parsed.body.operations):
                module.regions[0].blocks[0].append(operation)

    def unique_symbol(self, stem: str) -> str:
        """A module-level name that no other kernel of the module uses."""
        kernel = ir.StringAttr(self._outer.owner.attributes["sym_name"]).value if self.sm else "host"
        number = self.state[Trace.unique_symbol] = self.state.get(Trace.unique_symbol, 0) + 1
        return re.sub(r"\W", "_", f"{kernel}_{stem}_{number}", flags=re.ASCII)


_current: Trace | None = None


def current() -> Trace:
    if _current is None:
        raise RuntimeError("device functions can only be called inside a kernel marked with @tl.kernel_body")
    return _current


def is_for_cpu() -> bool:
    return _current is not None and not _current.sm


@contextlib.contextmanager
def tracing(target: Target) -> Iterator[Trace]:
    global _current
    outer, trace = _current, Trace(target)
    _current = trace
    trace.enter()
    try:
        yield trace
        branch(trace.exit)
        trace.move_to(trace.exit)
        _create("scf.yield")
    finally:
        trace.leave()
        _current = outer


def source_line(file: str, line: int) -> None:
    """What follows came from this line of the user's program; profilers show it."""
    current().set_location(ir.Location.file(file.replace('"', "'"), line, 1))  # ptxas has no escape for a quote.


def numbered(product: int) -> Callable[[T], T]:
    """`numbered(3)(a * b)` is `a * b`, with the number in place of its line. The compiler's own checks read that."""
    outer = current().location
    source_line(PRODUCTS_FILE, product)

    def end(value: T) -> T:
        current().set_location(outer)
        return value

    return end


def mlir_type(text: str) -> Any:
    parsed = current().parsed
    if text not in parsed:
        parsed[text] = ir.Type.parse(text)
    return parsed[text]


def attribute(text: str) -> Any:
    parsed = current().parsed
    if (key := "attribute " + text) not in parsed:
        parsed[key] = ir.Attribute.parse(text)
    return parsed[key]


def op(name: str, result: str | None, *operands: Any, **attributes: Any) -> Any:
    """Make an operation; return its value, or the operation if `result` is None. Types and attributes are MLIR text."""
    parsed = {key: attribute(value) if isinstance(value, str) else value for key, value in attributes.items()}
    if result is None:
        return _create(name, None, operands, parsed)
    return _create(name, [mlir_type(result)], operands, parsed).result


def text_attribute(text: str) -> Any:
    return ir.StringAttr.get(text)


def _call_attributes(arguments: Sequence[Any]) -> dict[str, str]:
    return {"operandSegmentSizes": f"array<i32: {len(arguments)}, 0>", "op_bundle_sizes": "array<i32>"}


def intrinsic(name: str, result: str | None, *arguments: Any) -> Any:
    """Call an LLVM intrinsic."""
    return op("llvm.call_intrinsic", result, *arguments, intrin=f'"{name}"', **_call_attributes(arguments))


def call(symbol: str, result: str | None, *arguments: Any, **attributes: Any) -> Any:
    """Call a function that is linked in later, declaring it with the types of these arguments."""
    returns = f" -> {result}" if result else ""
    current().declare(symbol, lambda: f"llvm.func @{symbol}({', '.join(str(a.type) for a in arguments)}){returns}")
    return op("llvm.call", result, *arguments, callee=f"@{symbol}", **_call_attributes(arguments), **attributes)


def branch(block: Any, *arguments: Any, loop_annotation: str | None = None) -> None:
    attributes = {"loop_annotation": attribute(loop_annotation)} if loop_annotation else {}
    _create("llvm.br", None, arguments, attributes | _distinct(), [block])


def branch_if(condition: Any, then: Any, otherwise: Any) -> None:
    sizes = {"operandSegmentSizes": attribute("array<i32: 1, 0, 0>")}
    _create("llvm.cond_br", None, [condition], sizes | _distinct(), [then, otherwise])


def _distinct() -> dict[str, Any]:
    """MLIR merges blocks that differ only in operands. Arrays chosen by such a block could not stay in registers."""
    state = current().state
    state[_distinct] = number = state.get(_distinct, 0) + 1
    return {"tl.branch": attribute(str(number))}
