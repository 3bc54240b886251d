"""The ops that stand for `nvcuda::wmma`. A buffer of fragments takes its shape and layout from the ops that fill it."""

from __future__ import annotations

from typing import NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, chosen, place
from tilelang_cutedsl.emit.rules import allocation, rule
from tilelang_cutedsl.support.python_code import Code

_LOAD, _STORE, _FILL = "tirx.tvm_load_matrix_sync", "tirx.tvm_store_matrix_sync", "tirx.tvm_fill_fragment"
_ROLES = {"wmma.matrix_a": "a", "wmma.matrix_b": "b", "wmma.accumulator": "c"}
_LAYOUTS = {"row_major": "row", "col_major": "col"}
_WIDE = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
_OPERAND_SHAPES = {
    **dict.fromkeys(("f16", "bf16", "s8", "u8"), _WIDE),
    **dict.fromkeys(("s4", "u4"), ((8, 8, 32),)),
    "b1": ((8, 8, 128),),
}
_ACCUMULATOR_SHAPES = {"f16": _WIDE, "f32": _WIDE, "s32": (*_WIDE, (8, 8, 32), (8, 8, 128))}
_ACCUMULATORS = {"f16": ("f16", "f32"), "bf16": ("f32",)}


class _Form(NamedTuple):
    role: str
    shape: tuple[int, ...]
    type: str


def _layout(emit: Expressions, name: ir.Expr) -> str:
    if emit.text(name) not in _LAYOUTS:
        raise emit.unsupported(f"a matrix is row_major or col_major, not {emit.text(name)!r}")
    return _LAYOUTS[emit.text(name)]


@allocation(*_ROLES)
def _fragments(emit: Expressions, alloc: ir.Alloc) -> Code:
    var, role = alloc.var, _ROLES[alloc.var.scope]
    calls = (node for node in ir.walk(emit.kernel) if isinstance(node, ir.Call) and node.op in (_LOAD, _STORE, _FILL))
    if (first := next((call for call in calls if call.args[0] is var), None)) is None:
        raise emit.unsupported(f"the fragment {var.name!r} is never loaded or filled, so it has no shape")
    assert var.pointee is not None and alloc.size is not None
    m, n, k = shape = tuple(map(emit.integer, first.args[1:4]))
    type = "b1" if var.pointee.kind == "bool" else var.pointee.name.replace("i", "s")
    layout = "" if role == "c" else "row" if first.op == _FILL else _layout(emit, first.args[7])
    if shape not in (_ACCUMULATOR_SHAPES if role == "c" else _OPERAND_SHAPES).get(type, ()):
        raise emit.unsupported(f"there is no {m}x{n}x{k} fragment of {type} in {var.scope}")
    if k > 16 and (role, layout) in (("a", "col"), ("b", "row")):
        raise emit.unsupported(f"of {type} fragments, A must be row-major and B column-major")
    emit.state[var] = _Form(role, shape, type)
    count = alloc.size // {"a": m * k, "b": k * n, "c": m * n}[role]
    return emit.call("wmma_fragments", role, shape, type, max(1, count), **chosen(layout=layout))


def _fragment(emit: Expressions, buffer: ir.Expr, index: ir.Expr) -> tuple[Code, _Form]:
    if not isinstance(form := emit.state.get(buffer), _Form):
        raise emit.unsupported(f"expected a buffer in one of the scopes {', '.join(_ROLES)}")
    return Code(f"{emit.expr(buffer)}[{emit.index(index)}]"), form


@rule(_FILL)
def _fill(emit: Expressions, call: ir.Call) -> Code:
    buffer, *_, index, value = arguments(emit, call, 6)
    return emit.call("wmma_fill", _fragment(emit, buffer, index)[0], emit.value(value))


@rule(_LOAD, _STORE)
def _transfer(emit: Expressions, call: ir.Call) -> Code:
    buffer, *_, index, matrix, stride, layout = arguments(emit, call, 8)
    fragment, form = _fragment(emit, buffer, index)
    if call.op == _STORE and form.role != "c":
        raise emit.unsupported("only an accumulator can be stored")
    function = "wmma_load" if call.op == _LOAD else "wmma_store"
    return emit.call(function, fragment, place(emit, matrix), stride, _layout(emit, layout))


@rule("tirx.tvm_mma_sync", "tirx.tvm_bmma_sync")
def _multiply(emit: Expressions, call: ir.Call) -> Code:
    args = arguments(emit, call, 8)
    fragments, (d, a, b, c) = zip(*(_fragment(emit, *args[i : i + 2]) for i in range(0, 8, 2)), strict=True)
    if (d.role, a.role, b.role, c.role) != ("c", "a", "b", "c"):
        raise emit.unsupported("it takes an accumulator, A, B and an accumulator, in that order")
    sums = _ACCUMULATORS.get(a.type, ("s32",))
    if a.type != b.type or d.type not in sums or c.type not in sums or (a.type == "b1") != ("bmma" in call.op):
        raise emit.unsupported(f"there is no instruction for {a.type} x {b.type} + {c.type} -> {d.type}")
    return emit.call("wmma_multiply", *fragments)
