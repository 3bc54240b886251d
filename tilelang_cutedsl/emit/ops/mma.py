"""One warp's matrix instructions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product

from tilelang_cutedsl import ir
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.hardware import arguments, chosen, element, place, product_types, ptx_type, require_sm
from tilelang_cutedsl.emit.rules import rule
from tilelang_cutedsl.support.dtypes import I32, U32
from tilelang_cutedsl.support.python_code import Code

Shapes = Mapping[tuple[str, ...], Sequence[str]]
"""For the types of the accumulator, A and B, the shapes that exist."""

_FP8, _INT8, _INT4 = ("e4m3", "e5m2"), ("s8", "u8"), ("s4", "u4")
_HALVES = (("f16", "f16", "f16"), ("f32", "f16", "f16"), ("f32", "bf16", "bf16"))
_DENSE: Shapes = {
    **dict.fromkeys(_HALVES, ("m16n8k8", "m16n8k16")),
    **dict.fromkeys(product(["s32"], _INT8, _INT8), ("m8n8k16", "m16n8k16", "m16n8k32")),
    **dict.fromkeys(product(["s32"], _INT4, _INT4), ("m8n8k32", "m16n8k32", "m16n8k64")),
    **dict.fromkeys(product(["f16", "f32"], _FP8, _FP8), ("m16n8k32",)),
    ("f32", "tf32", "tf32"): ("m16n8k4", "m16n8k8"),
    ("f64", "f64", "f64"): ("m8n8k4",),
}
_SPARSE: Shapes = {
    **dict.fromkeys(_HALVES, ("m16n8k16", "m16n8k32")),
    **dict.fromkeys(product(["s32"], _INT8, _INT8), ("m16n8k32", "m16n8k64")),
    **dict.fromkeys(product(["f32"], _FP8, _FP8), ("m16n8k64",)),
    ("f32", "tf32", "tf32"): ("m16n8k8", "m16n8k16"),
}
_VOLTA: Shapes = dict.fromkeys(_HALVES[:2], ("m16n16k4",))


def _operands(emit: Expressions, args: Sequence[ir.Expr], shapes: Shapes) -> tuple[str, str, Code, Code, Code]:
    """The shape, the types and the three fragments, from the twelve arguments that every form starts with."""
    shape, types = emit.text(args[0]), product_types(emit, *args[3:6])
    if shape not in shapes.get(types, ()):
        raise emit.unsupported(f"there is no {shape} instruction for {types[1]} x {types[2]} -> {types[0]}")
    if shapes is not _VOLTA and _layouts(emit, args) != "row.col":
        raise emit.unsupported("A must be row-major and B column-major")
    require_sm(emit, 89 if types[1] in _FP8 else 80)
    a, b = (element(emit, args[i], args[i + 1], nibbles=types[1] in _INT4) for i in (6, 8))
    return shape, ".".join(types), element(emit, args[10], args[11]), a, b


def _layouts(emit: Expressions, args: Sequence[ir.Expr]) -> str:
    return ".".join("row" if emit.text(layout) == "row" else "col" for layout in args[1:3])


@rule("tirx.ptx_mma")
def _mma(emit: Expressions, call: ir.Call) -> Code:
    return emit.call("mma", *_operands(emit, arguments(emit, call, 13, 14), _DENSE))


@rule("tl.ptx_mma_sm70")
def _volta_mma(emit: Expressions, call: ir.Call) -> Code:
    _, *operands = _operands(emit, arguments(emit, call, 12), _VOLTA)
    return emit.call("mma", "m8n8k4", *operands, layouts=_layouts(emit, call.args))


@rule("tirx.ptx_mma_sp")
def _sparse_mma(emit: Expressions, call: ir.Call) -> Code:
    *_, metadata, offset, selector, _ = arguments(emit, call, 16)
    operands = _operands(emit, call.args, _SPARSE)
    return emit.call("mma_sparse", *operands, element(emit, metadata, offset), emit.integer(selector))


@rule("tl.ptx_mma_block_scale")
def _block_scaled_mma(emit: Expressions, call: ir.Call) -> Code:
    require_sm(emit, 120, 121, specific=True)
    args = arguments(emit, call, 21)
    form = (ptx_type(emit, args[0]), *map(emit.text, args[1:5]), emit.integer(args[5]), *map(emit.text, args[6:9]))
    if form != ("f32", "m16n8k64", "row", "col", "mxf4nvf4", 4, "e2m1", "e2m1", "ue4m3"):
        raise emit.unsupported("the only form is m16n8k64 on e2m1 with four ue4m3 scales, accumulating in f32")
    c, a, b = (element(emit, args[i], args[i + 1]) for i in (13, 9, 11))
    return emit.call("mma_block_scaled", c, a, b, place(emit, args[15]), place(emit, args[16]), args[17:])


def _matrices(emit: Expressions, count: ir.Expr) -> int:
    if (number := emit.integer(count)) not in (1, 2, 4):
        raise emit.unsupported(f"it moves 1, 2 or 4 matrices, not {number}")
    return number


@rule("tl.ptx_ldmatrix")
def _ldmatrix(emit: Expressions, call: ir.Call) -> Code:
    transpose, count, rows, to = arguments(emit, call, 4)
    keywords = chosen(transpose=bool(emit.integer(transpose)))
    return emit.call("ldmatrix", place(emit, to), place(emit, rows), _matrices(emit, count), **keywords)


@rule("tirx.ptx_ldmatrix")
def _ldmatrix_at_offsets(emit: Expressions, call: ir.Call) -> Code:
    transpose, count, _, local, local_offset, shared, shared_offset = arguments(emit, call, 7)
    nibbles, keywords = call.dtype.is_integer and call.dtype.bits == 4, chosen(transpose=bool(emit.integer(transpose)))
    to = element(emit, local, local_offset, nibbles)
    if not keywords or call.dtype.bits != 8:
        return emit.call(
            "ldmatrix", to, element(emit, shared, shared_offset, nibbles), _matrices(emit, count), **keywords
        )
    if emit.integer(count) != 4:
        raise emit.unsupported("matrices of bytes are transposed four at a time")
    matrix = emit.pointer(shared, emit.pointee(local))
    return emit.call("load_matrix_bytes_transposed", to, matrix, emit.value(shared_offset, I32))


@rule("tl.ptx_stmatrix")
def _stmatrix(emit: Expressions, call: ir.Call) -> Code:
    transpose, count, rows, *words = arguments(emit, call, 4, 8)
    shape = emit.text(words.pop()) if isinstance(words[-1], ir.Text) else "m8n8"
    keywords = chosen(transpose=bool(emit.integer(transpose)), shape=shape != "m8n8" and shape)
    if len(words) != _matrices(emit, count):
        raise emit.unsupported("it takes one register for each matrix")
    if shape != "m8n8" and keywords != {"transpose": True, "shape": "m16n8"}:
        raise emit.unsupported("the shape must be m8n8, or m16n8 transposed")
    require_sm(emit, 90 if shape == "m8n8" else 100, specific=shape != "m8n8")
    return emit.call("stmatrix", place(emit, rows), words, **keywords)


@rule("tl.pack_b16", "tl.pack_b8x4")
def _pack_register(emit: Expressions, call: ir.Call) -> Code:
    """One register for `stmatrix`, with the first argument in its lowest bits."""
    bits = 16 if call.op.endswith("16") else 8
    parts = arguments(emit, call, 32 // bits)
    if any(part.dtype != parts[0].dtype or (part.dtype.bits, part.dtype.lanes) != (bits, 1) for part in parts):
        raise emit.unsupported(f"it packs {bits}-bit scalars of one type")
    return emit.cast(emit.call("reinterpret", emit.call("vector", *map(emit.value, parts)), U32), U32, call.dtype)


@rule("tirx.mma_fill")
def _fill(emit: Expressions, call: ir.Call) -> Code:
    count, buffer, offset = arguments(emit, call, 3)
    return emit.call("mma_fill", element(emit, buffer, offset), emit.integer(count))


@rule("tirx.mma_store")
def _store(emit: Expressions, call: ir.Call) -> Code:
    m, n, to, buffer, offset, stride = arguments(emit, call, 6)
    if (emit.integer(m), emit.integer(n)) != (16, 16):
        raise emit.unsupported("the accumulator must be 16x16")
    return emit.call("mma_store", place(emit, to), element(emit, buffer, offset), emit.value(stride, I32))
