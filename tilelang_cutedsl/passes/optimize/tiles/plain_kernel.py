"""A kernel that leaves its threads, barriers and layouts to the compiler, and so works whatever they are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilelang_cutedsl.compat.tilelang import launches
from tilelang_cutedsl.compat.tilelang.language import T
from tilelang_cutedsl.compat.tvm import has_effect, key_of, tirx, tvm
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import WRITE, Step, Window, region_of, steps_of
from tilelang_cutedsl.support.lazy import lazy

COPY, FILL, GEMM = "tl.tileop.copy", "tl.tileop.fill", "tl.tileop.gemm"
_TILE_OPS = (COPY, FILL, GEMM, "tl.tileop.reduce")
_INERT = ("tirx.tvm_tuple",)
_SCOPES = ("shared", "shared.dyn", "local.fragment", "local.var")
_ATTRIBUTES = ("threadblock_swizzle_pattern", "tl.assume")
LAYOUTS = "layout_map"


class NotPlain(Exception):
    """Its message says why the kernel is left alone."""


class Product(NamedTuple):
    """A `T.gemm` of whole tiles."""

    a: Any
    b: Any
    accumulator: Any
    transposes_a: bool
    transposes_b: bool
    policy: int
    clears: Any

    @classmethod
    def of(cls, call: Any) -> Product:
        operands = [region_of(argument) for argument in call.args[:3]]
        a, b, accumulator = (each.buffer for each in operands if each and each.is_whole and len(each.starts) == 2)
        clears = bool(call.args[9]) if isinstance(call.args[9], tirx.IntImm) else call.args[9]
        return cls(a, b, accumulator, bool(call.args[3]), bool(call.args[4]), int(call.args[8]), clears)

    def call(self) -> Any:
        return T.gemm(*self[:5], policy=T.GemmWarpPolicy(self.policy), clear_accum=self.clears)


@dataclass(frozen=True)
class PlainKernel:
    func: Any
    launch: launches.Launch

    @classmethod
    def of(cls, func: Any) -> PlainKernel:
        """Integers that are computed from block and loop indices stand in place of their names."""
        launch = launches.only_launch(func)
        if launch is None:
            raise NotPlain("the program is not one launch of a row of threads")
        _require_plain(launch)
        return cls(func, launch._replace(block=_with_names_inlined(launch.block)))

    @lazy
    def steps(self) -> list[Step]:
        return steps_of(self.launch.block)

    def calls(self, op: str) -> Iterator[tuple[Step, Any]]:
        for step in self.steps:
            if isinstance(step.statement, tirx.Evaluate) and syntax.op_name(step.statement.value) == op:
                yield step, step.statement.value

    @lazy
    def windows(self) -> list[Window]:
        return [window for step in self.steps for window in step.windows]

    @lazy
    def written_tensors(self) -> set[int]:
        return {window.storage for window in self.windows if is_tensor(window.buffer) and window.use & WRITE}

    def analyzer(self) -> Any:
        """It knows the ranges of the block indices."""
        analyzer = tvm.arith.Analyzer()
        for axis in self.launch.grid:
            most = axis.extent.value if isinstance(axis.extent, tirx.IntImm) else 2**31
            analyzer.update(axis.index, tvm.arith.ConstIntBound(0, max(most - 1, 0)))
        return analyzer


def is_tensor(buffer: Any) -> bool:
    return bool(buffer.scope() == "global")


def is_fragment(buffer: Any) -> bool:
    return bool(buffer.scope() == "local.fragment")


def is_parallel(loop: Any) -> bool:
    return isinstance(loop, tirx.For) and loop.kind == tirx.ForKind.PARALLEL


def _require_plain(launch: launches.Launch) -> None:
    block = launch.block
    if unknown := set(map(str, block.annotations)) - {LAYOUTS, *launches.ANNOTATIONS}:
        raise NotPlain(f"the kernel is annotated with {min(unknown)}")
    tiles = {key_of(buffer.data): buffer for buffer in block.alloc_buffers}
    for buffer in tiles.values():
        if buffer.scope() not in _SCOPES or not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
            raise NotPlain(f"`{buffer.name}` is not a shared tile, a fragment or a variable of a fixed size")
    laid_out = {key_of(getattr(owner, "data", owner)) for owner in block.annotations.get(LAYOUTS, {})}
    if not all(key in tiles and syntax.is_shared(tiles[key]) for key in laid_out):
        raise NotPlain("the kernel chooses a layout for something other than a shared tile")
    threads = set(map(key_of, launch.thread_indices))
    for node in syntax.find(block.body, "Var", "Call", "AttrStmt", "While", "SBlock", "AllocBuffer", "Add", "Sub"):
        if obstacle := _obstacle(node, threads):
            raise NotPlain(obstacle)
    seen = dict(tiles)
    for access in syntax.find(block.body, "BufferLoad", "BufferStore"):
        buffer = access.buffer
        if not seen.setdefault(key_of(buffer.data), buffer).same_as(buffer):
            raise NotPlain(f"`{buffer.name}` is a view")


def _obstacle(node: Any, threads: set[int]) -> str | None:
    match type(node).__name__:
        case "Var":
            return "the kernel asks which thread it is" if key_of(node) in threads else None
        case "Call":
            op = syntax.op_name(node)
            return f"the kernel calls {op}" if op not in (*_TILE_OPS, *_INERT) and has_effect(node.op) else None
        case "AttrStmt":
            return None if node.attr_key in _ATTRIBUTES else f"the kernel has the attribute {node.attr_key}"
        case "Add" | "Sub":
            # Whether these are fused depends on how their loop is vectorised.
            is_narrow = str(node.dtype).startswith(("float16", "bfloat16"))
            adds_a_product = isinstance(node.a, tirx.Mul) or isinstance(node.b, tirx.Mul)
            return "the kernel adds to a product of 16-bit floats" if is_narrow and adds_a_product else None
    return "the kernel has a `while` loop or a block of its own"


def _with_names_inlined(block: Any) -> Any:
    values: dict[Any, Any] = {}
    for bind in syntax.find(block.body, "Bind"):
        arithmetic = (tirx.Var, tirx.IntImm, tirx.Add, tirx.Sub, tirx.Mul, tirx.Cast)
        if "int" in str(bind.var.dtype) and all(isinstance(part, arithmetic) for part in syntax.parts(bind.value)):
            values[bind.var] = tirx.stmt_functor.substitute(bind.value, values)
    if not values:
        return block
    inlined = set(map(key_of, values))

    def drop(_: Any, sequence: Any) -> Any:
        kept = [each for each in sequence.seq if not (isinstance(each, tirx.Bind) and key_of(each.var) in inlined)]
        return syntax.in_sequence(kept)

    body = tirx.stmt_functor.substitute(syntax.replace(block.body, ["SeqStmt"], drop), values)
    return syntax.with_block(block, body=body)
