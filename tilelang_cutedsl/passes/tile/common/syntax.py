"""Finding and replacing nodes of a tile program.

Crossing into Python costs some microseconds a node, so each walk names the kinds that it wants.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from tilelang_cutedsl.compat.tvm import get_stmt_span, is_pure, key_of, tirx, tvm

THREAD_INDEX = "tl.launch_thread_idx"
PIPELINING = (
    "num_stages",
    "tl_pipeline_order",
    "tl_pipeline_stage",
    "software_pipeline_order",
    "software_pipeline_stage",
)


def find(root: Any, *kinds: str) -> list[Any]:
    """The nodes of these kinds under a statement or an expression, outermost first."""
    found: list[Any] = []
    statement = root if isinstance(root, tirx.Stmt) else tirx.Evaluate(root)
    tirx.stmt_functor.ir_transform(statement, found.append, None, [f"tirx.{kind}" for kind in kinds])
    return found


def replace(root: Any, kinds: Iterable[str], change: Callable[[Any, Any], Any]) -> Any:
    """`change` gets each node as it was, and with its parts already replaced. It returns None to keep the second."""
    originals: list[Any] = []

    def leave(node: Any) -> Any:
        return change(originals.pop(), node)

    return tirx.stmt_functor.ir_transform(root, originals.append, leave, [f"tirx.{kind}" for kind in kinds])


def op_name(node: Any) -> str:
    """Empty for anything but a call of an op."""
    return str(getattr(node.op, "name", "")) if isinstance(node, tirx.Call) else ""


def operands(node: Any) -> tuple[Any, ...]:
    match type(node).__name__:
        case "Var" | "SizeVar" | "IntImm" | "FloatImm" | "StringImm":
            return ()
        case "Cast" | "Broadcast":
            return (node.value,)
        case "Not":
            return (node.a,)
        case "Call":
            return tuple(node.args)
        case "BufferLoad":
            return tuple(node.indices)
        case "Select":
            return node.condition, node.true_value, node.false_value
        case "Ramp":
            return node.base, node.stride
        case "Let":
            return node.value, node.body
        case "Shuffle":
            return tuple(node.vectors)
    return (node.a, node.b) if hasattr(node, "b") else ()


def parts(value: Any) -> Iterator[Any]:
    """A small expression and everything in it."""
    yield value
    for operand in operands(value):
        yield from parts(operand)


def with_operands(node: Any, new: Sequence[Any]) -> Any:
    """The inverse of `operands`, for the nodes of integer arithmetic."""
    match type(node).__name__:
        case "Cast":
            return tirx.Cast(node.dtype, *new, annotations=node.annotations)
        case "Call":
            return tirx.Call(node.dtype, node.op, new, node.annotations)
        case "BufferLoad":
            return tirx.BufferLoad(node.buffer, new, node.predicate)
        case "Broadcast" | "Ramp":
            return type(node)(*new, node.lanes)
    return type(node)(*new)


def in_kernels(func: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the block of each `T.Kernel`. The code around those runs in the launcher."""

    def enter(block: Any) -> Any:
        return change(block) if block.name_hint == "tilelang_root" else None

    return with_body(func, tirx.stmt_functor.ir_transform(func.body, enter, None, ["tirx.SBlock"]))


def with_body(func: Any, body: Any) -> Any:
    return func if body.same_as(func.body) else func.with_body(body, func.span)


def in_sequence(statements: Sequence[Any]) -> Any:
    return tirx.SeqStmt(statements) if len(statements) > 1 else next(iter(statements), tirx.Evaluate(0))


def with_block(block: Any, **changes: Any) -> Any:
    fields = (
        "iter_vars",
        "reads",
        "writes",
        "name_hint",
        "body",
        "init",
        "alloc_buffers",
        "match_buffers",
        "annotations",
    )
    return tirx.SBlock(*(changes.get(name, getattr(block, name)) for name in fields), get_stmt_span(block))


def with_loop(loop: Any, **changes: Any) -> Any:
    fields = ("loop_var", "min", "extent", "kind", "body", "thread_binding", "annotations", "step")
    return tirx.For(*(changes.get(name, getattr(loop, name)) for name in fields), get_stmt_span(loop))


def with_marked_values(func: Any, variables: Container[int], mark: Callable[[Any], Any]) -> Any:
    """Each of the variables is bound to `mark` of its value."""

    def change(_: Any, bind: Any) -> Any:
        return tirx.Bind(bind.var, mark(bind.value), get_stmt_span(bind)) if key_of(bind.var) in variables else None

    return in_kernels(func, lambda block: replace(block, ["Bind"], change))


def with_statements(func: Any, replacements: Mapping[int, Any]) -> Any:
    """The keys are those of statements that hold no others."""
    if not replacements:
        return func
    kinds = ("Evaluate", "BufferStore")
    return with_body(func, replace(func.body, kinds, lambda old, _: replacements.get(key_of(old))))


def with_calls_expanded(func: Any, ops: Container[str], expand: Callable[[Any, list[Any]], Any]) -> Any:
    """`expand` gets each statement that calls one of the ops, and a list for new tiles. None keeps the statement."""

    def change(block: Any) -> Any:
        buffers = list(block.alloc_buffers)
        body = replace(
            block.body, ["Evaluate"], lambda _, new: expand(new, buffers) if op_name(new.value) in ops else None
        )
        return block if body.same_as(block.body) else with_block(block, body=body, alloc_buffers=buffers)

    return in_kernels(func, change)


def without_pipelining(func: Any, loop_variables: Container[int]) -> Any:
    def change(_: Any, loop: Any) -> Any:
        if key_of(loop.loop_var) not in loop_variables:
            return None
        annotations = {name: value for name, value in loop.annotations.items() if name not in PIPELINING}
        return with_loop(loop, annotations=annotations)

    return with_body(func, replace(func.body, ["For"], change)) if loop_variables else func


def with_annotations(call: Any, annotations: Mapping[str, Any]) -> Any:
    """For a statement that is one call."""
    return tirx.Evaluate(tirx.Call(call.value.dtype, call.value.op, call.value.args, annotations), get_stmt_span(call))


def call_of(dtype: Any, op: str, *arguments: Any) -> Any:
    return tirx.call_intrin(dtype, tvm.ir.Op.get(op), *arguments)


def calls_of(root: Any, ops: Container[str]) -> list[Any]:
    """The statements that are one call of any of the ops."""
    return [statement for statement in find(root, "Evaluate") if op_name(statement.value) in ops]


def annotation_of(func: Any, name: str) -> dict[int, Any]:
    """What the blocks' annotation of this name says of each buffer, by the key of the buffer's data."""
    maps = (block.annotations.get(name, {}) for block in find(func.body, "SBlock"))
    return {key_of(getattr(owner, "data", owner)): value for each in maps for owner, value in each.items()}


def layouts_of(laid_out: Any) -> dict[int, Any]:
    """By the key of each buffer, in a program whose layouts TileLang has chosen."""
    maps = (block.annotations.get("layout_map", {}) for block in find(laid_out.body, "SBlock"))
    return {key_of(buffer): layout for each in maps for buffer, layout in each.items()}


def is_pipelined(loop: Any) -> bool:
    return any(name in loop.annotations for name in PIPELINING)


def is_shared(buffer: Any) -> bool:
    return buffer.scope() in ("shared", "shared.dyn")


class Names:
    """Sees through variables."""

    def __init__(self, func: Any) -> None:
        self.values = {key_of(bind.var): bind.value for bind in find(func.body, "Bind")}
        self._func = func

    def sources(self, value: Any) -> list[Any]:
        """Every node that a value is computed from."""
        found, pending = {}, [value]
        while pending:
            node = pending.pop()
            if (key := key_of(node)) not in found:
                found[key] = node
                pending += [self.values[key]] if key in self.values else operands(node)
        return list(found.values())

    def depends_on_thread(self, value: Any) -> bool:
        return any(op_name(node) == THREAD_INDEX or key_of(node) in self._threads for node in self.sources(value))

    @functools.cached_property
    def _threads(self) -> set[int]:
        """Before TileLang 0.1.15, a thread's index is the variable of a loop."""
        bound = (loop for loop in find(self._func.body, "For") if loop.thread_binding is not None)
        return {key_of(loop.loop_var) for loop in bound if loop.thread_binding.thread_tag.startswith("threadIdx")}

    def inlined(self, value: Any) -> Any:
        """With the values of integer variables in their place, as TVM's analyser needs."""
        known = {}
        for var in find(value, "Var"):
            bound = self.values.get(key_of(var))
            if bound is not None and not isinstance(bound, tirx.Call) and is_pure(bound):
                known[var] = self.inlined(bound)
        return tirx.stmt_functor.substitute(value, known) if known else value
