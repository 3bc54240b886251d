"""A kernel that leaves its threads, barriers and layouts to the compiler, and so works whatever they are."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from tilelang_cutedsl.compat.tilelang import launches
from tilelang_cutedsl.compat.tilelang.language import T
from tilelang_cutedsl.compat.tilelang.lowering import pass_configs
from tilelang_cutedsl.compat.tvm import REGION, has_effect, key_of, tirx, tvm
from tilelang_cutedsl.passes.base import Context
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.windows import WRITE, Step, Window, region_of, steps_of
from tilelang_cutedsl.support.lazy import lazy

COPY, FILL, GEMM, REDUCE = "tl.tileop.copy", "tl.tileop.fill", "tl.tileop.gemm", "tl.tileop.reduce"
_KNOWN_OPS = (COPY, FILL, GEMM, REDUCE, REGION, "tirx.tvm_tuple")
_MAY_SEE_THREADS = (
    *("tl.get_lane_idx", "tl.get_warp_idx", "tl.get_warp_idx_sync", "tl.get_warp_group_idx", "tl.tl_shuffle_elect"),
    *("tirx.cuda.__activemask", "tirx.call_pure_extern"),
)
"""TVM takes these to be pure."""
_SCOPES = ("shared", "shared.dyn", "local.fragment", "local.var")
_ATTRIBUTES = ("threadblock_swizzle_pattern", "tl.assume")
LAYOUTS = "layout_map"


class NotPlain(Exception):
    """Its message says why the kernel is left alone."""


def on_plain_kernels(rewrite: Callable[[PlainKernel, Context], Any]) -> Callable[[Any, Context], Any]:
    """Makes a pass of it. The program has been lowered as written, so nothing here is a reason to refuse it."""

    @functools.wraps(rewrite)
    def run(func: Any, context: Context) -> Any:
        try:
            return rewrite(PlainKernel.of(func), context)
        except NotPlain as obstacle:
            context.declined(str(obstacle))
        except Exception as error:  # TVM's constructors raise all kinds.
            context.remarks.clear()
            context.declined(f"the rewrite failed: {first_line(error)}")
        return func

    return run


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


@dataclass(frozen=True, eq=False)
class Product:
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
        operands = self.a, self.b, self.accumulator, self.transposes_a, self.transposes_b
        return T.gemm(*operands, policy=T.GemmWarpPolicy(self.policy), clear_accum=self.clears)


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
        _require_plain(func, launch)
        return cls(func, replace(launch, block=_with_names_inlined(launch.block)))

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

    @lazy
    def names(self) -> syntax.Names:
        return syntax.Names(self.launch.block)

    @lazy
    def has_thread_variables(self) -> bool:
        """Whether a `T.alloc_var` may differ between threads, each of which keeps what its own elements left there."""
        parallel = (step for step in self.steps if any(map(is_parallel, step.loops)))
        return any(is_variable(window.buffer) and window.use & WRITE for step in parallel for window in step.windows)

    def loads_behind(self, value: Any) -> list[Any]:
        """The buffers that it is computed from."""
        return [node.buffer for node in self.names.sources(value) if isinstance(node, tirx.BufferLoad)]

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


def is_variable(buffer: Any) -> bool:
    return bool(buffer.scope() == "local.var")


def is_parallel(loop: Any) -> bool:
    return isinstance(loop, tirx.For) and loop.kind == tirx.ForKind.PARALLEL


def _require_plain(func: Any, launch: launches.Launch) -> None:
    if pass_configs().get("tl.disable_thread_storage_sync"):
        raise NotPlain("TileLang is told to add no barriers")
    block = launch.block
    annotations = {str(name) for each in syntax.find(func.body, "SBlock") for name in each.annotations}
    if unknown := annotations - {LAYOUTS, *launches.ANNOTATIONS}:
        raise NotPlain(f"the kernel is annotated with {min(unknown)}")
    tiles = {key_of(buffer.data): buffer for buffer in block.alloc_buffers}
    for buffer in tiles.values():
        if buffer.scope() not in _SCOPES or not all(isinstance(size, tirx.IntImm) for size in buffer.shape):
            raise NotPlain(f"`{buffer.name}` is not a shared tile, a fragment or a variable of a fixed size")
    laid_out = {key_of(getattr(owner, "data", owner)) for owner in block.annotations.get(LAYOUTS, {})}
    if not all(key in tiles and syntax.is_shared(tiles[key]) for key in laid_out):
        raise NotPlain("the kernel chooses a layout for something other than a shared tile")
    threads = set(map(key_of, launch.thread_indices))
    for node in syntax.find(block.body, "Var", "Call", "AttrStmt", "While", "SBlock", "AllocBuffer"):
        if obstacle := _obstacle(node, threads):
            raise NotPlain(obstacle)
    # Whether these are fused depends on how their loops are vectorised.
    narrow = {type(node) for node in syntax.find(block.body, "Add", "Sub", "Mul") if _is_narrow_float(node)}
    if tirx.Mul in narrow and len(narrow) > 1:
        raise NotPlain("the kernel multiplies and adds 16-bit floats")
    # Only a parameter's alignment can be checked at the launch.
    own = set(map(key_of, (*block.alloc_buffers, *func.buffer_map.values())))
    for access in syntax.find(block.body, "BufferLoad", "BufferStore"):
        if key_of(access.buffer) not in own:
            raise NotPlain(f"`{access.buffer.name}` is a view, or a tensor that is no parameter")


def _is_narrow_float(value: Any) -> bool:
    return str(value.dtype).startswith(("float16", "bfloat16"))


def _obstacle(node: Any, threads: set[int]) -> str | None:
    match type(node).__name__:
        case "Var":
            return "the kernel asks which thread it is" if key_of(node) in threads else None
        case "Call":
            op = syntax.op_name(node)
            is_arithmetic = not (has_effect(node.op) or op in _MAY_SEE_THREADS or str(node.dtype) == "handle")
            return None if is_arithmetic or op in _KNOWN_OPS else f"the kernel calls {op}"
        case "AttrStmt":
            return None if node.attr_key in _ATTRIBUTES else f"the kernel has the attribute {node.attr_key}"
    return "the kernel has a `while` loop or a block of its own"


def _with_names_inlined(block: Any) -> Any:
    values: dict[Any, Any] = {}
    for bind in syntax.find(block.body, "Bind"):
        arithmetic = (tirx.Var, tirx.IntImm, tirx.Add, tirx.Sub, tirx.Mul, tirx.Cast)
        is_wide = str(bind.var.dtype) in ("int32", "int64")  # a narrower one wraps where it is named
        if is_wide and all(isinstance(part, arithmetic) for part in syntax.parts(bind.value)):
            values[bind.var] = tirx.stmt_functor.substitute(bind.value, values)
    if not values:
        return block
    inlined = set(map(key_of, values))

    def drop(_: Any, sequence: Any) -> Any:
        kept = [each for each in sequence.seq if not (isinstance(each, tirx.Bind) and key_of(each.var) in inlined)]
        return syntax.in_sequence(kept)

    body = tirx.stmt_functor.substitute(syntax.replace(block.body, ["SeqStmt"], drop), values)
    return syntax.with_block(block, body=body)
