"""Bundles: a workload's kernels and tuning records in one file."""

from tilelang_cutedsl.bundle.active import find_kernels, find_record, require_compiling_allowed
from tilelang_cutedsl.bundle.file import Bundle, Item, write
from tilelang_cutedsl.bundle.recording import Recording, note_choice, note_kernel, note_record

__all__ = [
    "Bundle",
    "Item",
    "Recording",
    "find_kernels",
    "find_record",
    "note_choice",
    "note_kernel",
    "note_record",
    "require_compiling_allowed",
    "write",
]
