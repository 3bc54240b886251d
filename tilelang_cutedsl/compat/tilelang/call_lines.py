"""TileLang 0.1.12 keeps no source lines. Its calls are given theirs here, so that a refusal can point at one."""

from __future__ import annotations

import inspect
import os
from typing import Any

from tilelang import tvm
from tilelang.language.eager.builder import Builder

from tilelang_cutedsl.compat.tilelang import package
from tilelang_cutedsl.compat.tilelang.patching import replaces


def install() -> None:
    if not package.is_before("0.1.13"):
        return

    @replaces(tvm.tirx.Call, "__init__")
    def construct(
        original: Any, call: Any, dtype: Any, op: Any, args: Any, annotations: Any = None, span: Any = None
    ) -> None:
        original(call, dtype, op, args, annotations, _current_span() if span is None else span)


def _current_span() -> Any:
    builder, frame = Builder.current(), inspect.currentframe()
    if builder is None:
        return None
    # The builder has the line, but only the last part of the file's path.
    while frame is not None and os.path.basename(frame.f_code.co_filename) != builder.current_file:
        frame = frame.f_back
    if frame is None:
        return None
    line = builder.current_line
    return tvm.ir.Span(tvm.ir.SourceName(frame.f_code.co_filename), line, line, 0, 0)
