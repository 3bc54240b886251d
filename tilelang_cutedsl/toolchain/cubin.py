"""What a cubin says about its kernels: parameters, registers and memory."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from tilelang_cutedsl.artifact import KernelInfo

# Attributes in .nv.info sections, as `cuobjdump -elf` names them.
_FRAME_SIZE, _KPARAM_INFO, _REGCOUNT, _KPARAM_INFO_V2 = 0x11, 0x17, 0x2F, 0x45
_SIZED_RECORD = 4


class _Section(NamedTuple):
    size: int
    data: bytes


def _string(table: bytes, offset: int) -> str:
    return table[offset : table.index(0, offset)].decode()


def _sections(cubin: bytes) -> dict[str, _Section]:
    (start,), (entry_size, count, names_index) = (
        struct.unpack_from("<Q", cubin, 40),
        struct.unpack_from("<3H", cubin, 58),
    )
    headers = [struct.unpack_from("<I20xQQ", cubin, start + index * entry_size) for index in range(count)]
    names = cubin[headers[names_index][1] :]
    return {_string(names, name): _Section(size, cubin[offset : offset + size]) for name, offset, size in headers}


def _records(section: _Section) -> Iterator[tuple[int, bytes]]:
    position = 0
    while position < len(section.data):
        form, attribute, size = struct.unpack_from("<BBH", section.data, position)
        size = size if form == _SIZED_RECORD else 0
        yield attribute, section.data[position + 4 : position + 4 + size]
        position += 4 + size


def embedded_ptx(cubin: bytes) -> str:
    """The PTX that a cubin with line info was made from, less its comments and indentation."""
    texts = (section.data for name, section in _sections(cubin).items() if name.startswith(".nv_debug_ptx_txt"))
    return "".join(f"{line.decode(errors='replace')}\n" for text in texts for line in text.split(b"\0") if line)


def line_table(cubin: bytes) -> bytes:
    """DWARF's. Empty without line info."""
    return _sections(cubin).get(".debug_line", _Section(0, b"")).data


def machine_code(cubin: bytes, symbol: str) -> bytes:
    return _sections(cubin)[f".text.{symbol}"].data


def describe_kernel(cubin: bytes, name: str, symbol: str) -> KernelInfo:
    sections = _sections(cubin)
    symbols = [_string(sections[".strtab"].data, at) for (at,) in struct.iter_unpack("<I20x", sections[".symtab"].data)]
    usage = {}
    for attribute, payload in _records(sections[".nv.info"]):
        if attribute in (_REGCOUNT, _FRAME_SIZE):
            index, amount = struct.unpack("<II", payload)
            usage[symbols[index], attribute] = amount
    sizes = {}
    for attribute, payload in _records(sections[f".nv.info.{symbol}"]):
        if attribute in (_KPARAM_INFO, _KPARAM_INFO_V2):
            ordinal, details = struct.unpack("<4xH2xI", payload)
            sizes[ordinal] = details >> 18 if attribute == _KPARAM_INFO else details & 0xFFFF
    shared = sections.get(f".nv.shared.{symbol}")
    return KernelInfo(
        name=name,
        symbol=symbol,
        param_sizes=tuple(sizes[ordinal] for ordinal in sorted(sizes)),
        registers=usage[symbol, _REGCOUNT],
        static_shared_bytes=shared.size if shared else 0,
        local_bytes=usage.get((symbol, _FRAME_SIZE), 0),
    )
