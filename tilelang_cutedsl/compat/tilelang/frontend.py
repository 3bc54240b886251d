"""Mends to the frontend, which turns a kernel's function into a PrimFunc.

What they save is lost before any pass sees the program. It does not know the target, so they hold for all.
"""

from __future__ import annotations

import inspect
import math
import weakref
from typing import Any

from tilelang import tvm
from tilelang.language.eager import builder as building
from tilelang.language.eager.ast import BaseBuilder
from tilelang.language.eager.builder import Builder, MacroFrame

from tilelang_cutedsl.compat.tilelang.patching import replaces

tirx = tvm.tirx
_NUMBERS = (int, float)
_FLOATS = {
    "float32": (24, -149),
    "float16": (11, -24),
    "bfloat16": (8, -133),
    "float8_e4m3fn": (4, -9),
    "float8_e5m2": (3, -16),
}
"""The significand's bits, and the exponent of the least positive value."""


def install() -> None:
    _keep_parameters_apart()
    _expire_conditional_constants()
    for name in ("ceil", "floor", "trunc", "round", "nearbyint"):
        replaces(tirx._ffi_api, name)(_round_literal_first)


def _round_literal_first(original: Any, value: Any, *rest: Any) -> Any:
    """A literal keeps all the digits that it was written with, so `T.floor(T.float16(2.9999))` would be 2, not 3."""
    if isinstance(value, tirx.FloatImm) and str(value.dtype) in _FLOATS and math.isfinite(value.value):
        bits, least = _FLOATS[str(value.dtype)]
        unit = 2.0 ** max(math.frexp(value.value)[1] - bits, least)
        value = tirx.FloatImm(value.dtype, math.copysign(round(value.value / unit) * unit, value.value))
    return original(value, *rest)


def _keep_parameters_apart() -> None:
    """An annotation is itself the parameter's buffer, so `A: Rows, B: Rows` would be one tensor."""
    annotations: weakref.WeakKeyDictionary[Builder, list[Any]] = weakref.WeakKeyDictionary()

    @replaces(Builder, "prim_func_arg")
    def add_parameter(original: Any, builder: Builder, name: str, value: Any) -> Any:
        if isinstance(value, (tirx.Buffer, tirx.Var)):
            earlier = annotations.setdefault(builder, [])
            if any(value.same_as(each) for each in earlier):
                value = _like(value, name)
            earlier.append(value)
        return original(builder, name, value)


def _like(annotation: Any, name: str) -> Any:
    if isinstance(annotation, tirx.Var):
        return tirx.Var(name, annotation.type_annotation if annotation.dtype == "handle" else annotation.dtype)
    return tirx.decl_buffer(
        annotation.shape,
        annotation.dtype,
        name,
        strides=annotation.strides,
        elem_offset=annotation.elem_offset,
        scope=annotation.scope(),
        data_alignment=annotation.data_alignment,
        offset_factor=annotation.offset_factor,
    )


def _expire_conditional_constants() -> None:
    """After `if v > 5: v = 5`, Python's `v` is 5 in every thread.

    The builder refuses a later use of a name that a branch has bound to an expression. This adds constants.
    """

    @replaces(Builder, "bind", always=True)
    def bind(original: Any, builder: Builder, name: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        caller: Any = inspect.currentframe()
        caller = caller.f_back.f_back  # past the wrapper
        names = builder.kernel_locals = caller.f_locals
        before, home = names.get(name), builder.name_inside_frame.get(name)
        result = original(builder, name, value, *args, **kwargs)
        if isinstance(result, _NUMBERS) and before is not None and name != "_" and not kwargs.get("loop_target"):
            frame = builder.frames[builder.find_frame_idx(building.TIR_VAR_SCOPE_FRAME)]
            if _depends_on_the_path(builder, frame, before, home, result):
                builder.name_inside_frame[name] = frame
            elif not _is_open(builder, home):
                builder.name_inside_frame.pop(name, None)
        return result

    @replaces(BaseBuilder, "get_parent_locals", always=True)
    def get_parent_locals(_: Any, builder: Builder) -> Any:
        """The original counts stack frames from `bind`."""
        return builder.kernel_locals


def _depends_on_the_path(builder: Builder, frame: Any, before: Any, home: Any, constant: Any) -> bool:
    if isinstance(frame, MacroFrame):
        return False
    if isinstance(before, _NUMBERS):
        return isinstance(frame, building.tirx.frame.IfFrame) and (before != constant or home is frame)
    return isinstance(before, tirx.Var) and home is not frame and _is_open(builder, home)


def _is_open(builder: Builder, frame: Any) -> bool:
    return any(frame is each for each in builder.frames)
