"""How often each numbered product stays a multiplication in the machine code, and so is not part of an FMA."""

from __future__ import annotations

import io
import itertools
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilelang_cutedsl.artifact import PRODUCTS_FILE
from tilelang_cutedsl.toolchain.cubin import line_table, machine_code
from tilelang_cutedsl.toolchain.float_mix import half_products_in, operations_in


class ProductCounts(NamedTuple):
    rounded: Counter[int]
    """By the product's number."""
    unknown: int
    """Multiplications with no number. LLVM drops the line of one that it moves or merges."""
    fused: int
    """All FMAs of 32 and 64 bits."""
    halves: frozenset[int]
    """The numbers of the 16-bit products."""


def count_products(cubin: bytes, symbol: str, bits: Mapping[int, int], sm: int) -> ProductCounts:
    """For a build of a numbered module. `bits` has the width of each of this kernel's products, by its number."""
    code, rounded = machine_code(cubin, symbol), Counter[int]()
    halves = frozenset(product for product, width in bits.items() if width == 16)
    rest = operations_in(code)
    fused = rest["FFMA"] + rest["FFMA.FTZ"] + rest["DFMA"]
    for product, start, end in _spans(line_table(cubin)):
        if product in bits:  # The table holds the other kernels' too.
            rest -= (found := operations_in(code[start:end]))
            rounded[product] += found["FMUL"] + found["FMUL.FTZ"] + found["DMUL"]
        if product in halves:  # A true FMA has its sum's line.
            rounded[product] += half_products_in(code[start:end], sm)
    # The other kinds of multiplication also come from grouped divisions and from 64-bit ones.
    return ProductCounts(+rounded, rest["FMUL"], fused, halves)


def fare_alike(rivals: frozenset[int], own: ProductCounts, plain: ProductCounts, copies: Mapping[int, int]) -> bool:
    """Whether two builds seem to fuse the same of a sum's products. `own` was given so many copies of each."""
    rounded, plain_rounded = rivals & own.rounded.keys(), rivals & plain.rounded.keys()
    if not (rounded and plain_rounded):  # The sum was merged with one like it, or the lines were lost.
        return own.unknown == plain.unknown
    if rounded != plain_rounded:
        return False
    rounded -= own.halves  # How many of these share an instruction varies.

    def agree(scale: int, plain_scale: int) -> bool:
        gaps = (abs(own.rounded[each] * plain_scale - plain.rounded[each] * scale) for each in rounded)
        return sum(gaps) <= abs(own.unknown * plain_scale - plain.unknown * scale)

    if agree(1, 1) or all(own.rounded[each] == plain.rounded[each] * copies[each] for each in rounded):
        return True
    # A loop that is unrolled further has more products and more FMAs, in proportion.
    return own.fused * plain.fused > 0 and agree(own.fused, plain.fused)


def _spans(table: bytes) -> Iterator[tuple[int, int, int]]:
    """A product's number, and the addresses at which a run of its instructions starts and ends."""
    # Not at the top: few compiles need these, and they take 30 ms to load.
    from elftools.dwarf.lineprogram import LineProgram
    from elftools.dwarf.structs import DWARFStructs

    stream, structs = io.BytesIO(table), DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    while (start := stream.tell()) < len(table):
        header = structs.Dwarf_lineprog_header.parse_stream(stream)
        end = start + structs.initial_length_field_size() + header["unit_length"]
        files = ["", *(os.path.basename(os.fsdecode(each.name)) for each in header["file_entry"])]
        entries = LineProgram(header, stream, structs, stream.tell(), end).get_entries()
        for row, following in itertools.pairwise(each.state for each in entries if each.state):
            if files[row.file] == PRODUCTS_FILE and not row.end_sequence:
                yield row.line, row.address, following.address
        stream.seek(end)
