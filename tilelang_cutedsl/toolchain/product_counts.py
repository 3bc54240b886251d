"""How often each numbered product stays a multiplication in the machine code, and so is not part of an FMA."""

from __future__ import annotations

import io
import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterator

from tilelang_cutedsl.artifact import PRODUCTS_FILE
from tilelang_cutedsl.toolchain.cubin import line_table, machine_code
from tilelang_cutedsl.toolchain.float_mix import operations_in

UNKNOWN = 0
"""In place of a number. LLVM drops the line of a product that it moves or merges."""


def multiplications(cubin: bytes, symbol: str, products: Collection[int]) -> Counter[int]:
    """For a build of a numbered module. `products` are the kernel's: the table does not say whose a row is."""
    code, counts = machine_code(cubin, symbol), Counter[int]()
    unknown = operations_in(code)
    for product, start, end in _spans(line_table(cubin)):
        if product in products:
            unknown -= (found := operations_in(code[start:end]))
            counts[product] += found["FMUL"] + found["FMUL.FTZ"] + found["DMUL"]
    counts[UNKNOWN] = unknown["FMUL"]  # The other kinds also come from grouped divisions and from 64-bit ones.
    return counts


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
