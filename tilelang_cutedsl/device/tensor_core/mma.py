"""One warp's matrix instructions. `types` are PTX's names for the accumulator, A and B, as in "f32.bf16.bf16"."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilelang_cutedsl.device.core.indices import thread_idx
from tilelang_cutedsl.device.core.pointers import Pointer, shared_address
from tilelang_cutedsl.device.core.ptx import ptx, registers
from tilelang_cutedsl.device.core.values import Operand, f64, u16, u32
from tilelang_cutedsl.device.tensor_core.fragments import Fragment, accumulator, ptx_on_fragments

__all__ = [
    "ldmatrix",
    "load_matrix_bytes_transposed",
    "mma",
    "mma_block_scaled",
    "mma_fill",
    "mma_sparse",
    "mma_store",
    "stmatrix",
]

_BITS = {"f64": 64, "tf32": 32, "f16": 16, "bf16": 16, "s4": 4, "u4": 4, "e2m1": 4, "b1": 1}


def parse_shape(shape: str) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", shape))
    return m, n, k


def operand_fragment(start: Pointer, ptx_type: str, elements: int) -> Fragment:
    if ptx_type == "f64":
        return Fragment(start, elements, type=f64)
    return Fragment(start, elements * _BITS.get(ptx_type, 8) // 32)


def ldmatrix(to: Pointer, rows: Pointer, count: int, transpose: bool = False) -> None:
    """Load `count` 8x8 matrices of 16-bit elements. Each thread points at one row."""
    code = f"ldmatrix.sync.aligned.x{count}{'.trans' * transpose}.m8n8.shared.b16 {{}}, [{{}}];"
    ptx_on_fragments(code, Fragment(to, count, "write"), shared_address(rows))


def stmatrix(rows: Pointer, words: Sequence[Operand], transpose: bool = False, shape: str = "m8n8") -> None:
    name = (
        f"stmatrix.sync.aligned.x{len(words)}{'.trans' * transpose}.{shape}.shared.{'b16' if shape == 'm8n8' else 'b8'}"
    )
    ptx(f"{name} [$0], {registers(1, len(words))};", shared_address(rows), *map(u32, words))


def load_matrix_bytes_transposed(to: Pointer, matrix: Pointer, stride: Operand) -> None:
    """A 32x16 matrix of bytes, which `ldmatrix` cannot transpose."""
    thread = thread_idx("x")
    for i in range(16):
        to[i] = matrix[((thread & 3) * 4 + (i % 8 // 4 * 16 + i % 4)) * stride + (thread >> 2) + i // 8 * 8]


def _fragments(shape: str, types: str, c: Pointer, a: Pointer, b: Pointer, sparsity: int = 1) -> list[Fragment]:
    (m, n, k), (c_type, a_type, b_type) = parse_shape(shape), types.split(".")
    threads = 8 if (shape, a_type) == ("m8n8k4", "f16") else 32  # there, each quarter of a warp has its own product
    return [
        accumulator(c, c_type, m * n // threads),
        operand_fragment(a, a_type, m * k // sparsity // threads),
        operand_fragment(b, b_type, n * k // threads),
    ]


def mma(shape: str, types: str, c: Pointer, a: Pointer, b: Pointer, layouts: str = "row.col") -> None:
    """c += a @ b."""
    name = f"mma.sync.aligned.{shape}.{layouts}.{types}.{types.partition('.')[0]}"
    ptx_on_fragments(name + " {0}, {1}, {2}, {0};", *_fragments(shape, types, c, a, b))


def mma_sparse(shape: str, types: str, c: Pointer, a: Pointer, b: Pointer, metadata: Pointer, selector: int) -> None:
    """`a` holds half of its elements, and `metadata` says which, in increasing order."""
    c_type = types.partition(".")[0]
    name = f"mma.sp::ordered_metadata.sync.aligned.{shape}.row.col.{types}.{c_type}"
    code = f"{name} {{0}}, {{1}}, {{2}}, {{0}}, {{3}}, {selector};"
    ptx_on_fragments(code, *_fragments(shape, types, c, a, b, sparsity=2), metadata.view(u32)[0])


def mma_block_scaled(
    c: Pointer, a: Pointer, b: Pointer, a_scales: Pointer, b_scales: Pointer, selectors: Sequence[Operand]
) -> None:
    """m16n8k64 on FP4, with an e4m3 scale for every 16 elements. `selectors` are a byte and a thread for A, then B."""
    name = "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"
    code = name + " {0}, {1}, {2}, {0}, {{{3}}}, {{{5}, {6}}}, {{{4}}}, {{{7}, {8}}};"
    scales = a_scales.view(u32)[0], b_scales.view(u32)[0]
    ptx_on_fragments(code, *_fragments("m16n8k64", "f32.e2m1.e2m1", c, a, b), *scales, *map(u16, selectors))


def mma_fill(c: Pointer, count: int) -> None:
    for i in range(count):
        c[i] = 0


def mma_store(to: Pointer, c: Pointer, stride: Operand) -> None:
    """Write a warp's 16x16 accumulator to a row-major matrix."""
    thread = thread_idx("x")
    corner = to + ((thread >> 2) * stride + (thread & 3) * 2)
    for i in range(8):
        corner[i % 4 // 2 * 8 * stride + (i // 4 * 8 + i % 2)] = to.type(c[i])
