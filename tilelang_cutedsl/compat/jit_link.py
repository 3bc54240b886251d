"""CUDA's own nvJitLink, for CuTeDSL 4.8, which has no linker inside."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from cuda.bindings import nvjitlink

Form = Literal["ltoir", "cubin", "ptx"]
"""Of device code that is yet to be linked."""


class LinkError(Exception):
    """Its text is the linker's log."""


def release() -> tuple[int, ...]:
    """It reads nothing that a later release of CUDA made. Empty if there is none."""
    try:
        return tuple(nvjitlink.version())
    except RuntimeError:
        return ()


def link(parts: Sequence[bytes], options: Sequence[str], *, lto: bool) -> bytes:
    """The parts are all LTO IR, or all relocatable cubins."""
    options = [*options, *["-lto"] * lto]
    kind = nvjitlink.InputType.LTOIR if lto else nvjitlink.InputType.CUBIN
    try:
        linker = nvjitlink.create(len(options), options)
    except nvjitlink.nvJitLinkError as error:
        raise LinkError(f"{error}: {' '.join(options)}") from None
    try:
        for index, part in enumerate(parts):
            nvjitlink.add_data(linker, kind, part, len(part), f"part{index}")
        nvjitlink.complete(linker)
        return _fetch(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
    except nvjitlink.nvJitLinkError as error:
        log = _fetch(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log)
        raise LinkError(log.decode(errors="replace").strip("\0\n ") or str(error)) from None
    finally:
        nvjitlink.destroy(linker)


def _fetch(linker: int, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(get_size(linker))
    if buffer:
        get(linker, buffer)
    return bytes(buffer)
