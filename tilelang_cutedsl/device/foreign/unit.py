"""What NVRTC and nvcc are given, and what they give back."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import NamedTuple

from tilelang_cutedsl.compat.jit_link import Form
from tilelang_cutedsl.device.core.trace import Target
from tilelang_cutedsl.support import includes


@dataclass(frozen=True)
class Unit:
    source: str
    preprocessor: includes.Preprocessor
    target: Target
    form: Form
    is_whole: bool = False
    """It is all of the program's device code, so its cubin is not relocatable."""

    @functools.cached_property
    def headers(self) -> list[includes.Header]:
        return includes.find_headers(self.source, self.preprocessor)

    @property
    def all_text(self) -> str:
        return "\n".join([self.source, *self.preprocessor.macros, *(header.text for header in self.headers)])

    @property
    def options(self) -> list[str]:
        """Those that both compilers spell alike."""
        switches = {
            "ftz": self.target.flush_subnormals,
            "prec-div": self.target.precise_division,
            "prec-sqrt": self.target.precise_sqrt,
            "fmad": self.target.fuse_multiply_add,
        }
        return [
            *(f"--gpu-architecture={self.target.arch}", "--std=c++20", "--disable-warnings"),
            *["--use_fast_math"] * self.target.fast_math,
            *(f"--{name}={str(on).lower()}" for name, on in switches.items()),
            # Two texts of PTX would number their source files alike.
            *["--generate-line-info"] * (self.target.line_info and self.form != "ptx"),
            # With line info, ptxas copies the PTX into the cubin.
            *(f"--ptxas-options={each}" for each in (*self.target.ptxas_options, "-lineinfo") if self.is_whole),
        ]


class Compiled(NamedTuple):
    code: bytes
    files_read: list[str]


class RejectedError(Exception):
    """A compiler's log."""
