"""The products that miss Hopper's `wgmma` and the copies that miss TMA, each with its likely cause.

What was missed is read from the lowered kernel. The causes restate TileLang's conditions, and decide nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import Origins
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.lowering.locate import first_location
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import COPY, GEMM, is_tensor
from tilelang_cutedsl.passes.tile.common import syntax
from tilelang_cutedsl.passes.tile.common.placement import BULK_ALIGNMENT
from tilelang_cutedsl.passes.tile.common.windows import Step, Window, region_of, steps_of

_HOPPER = 90
_FEWEST_ROWS, _STEP_BYTES = 64, 32


class SlowPath(NamedTuple):
    message: str
    location: Location | None

    def __str__(self) -> str:
        return f"warning: {self.message}{f' ({self.location.file}:{self.location.line})' if self.location else ''}"


def slow_paths(func: Any, kernels: Sequence[Facts], options: CompileOptions) -> list[SlowPath]:
    """`kernels` are what `func` was lowered to. Only a program with products has any."""
    products = [ir.traits(call) for facts in kernels for call in facts.calls if ir.traits(call).multiplies]
    if options.sm != _HOPPER or not products:
        return []
    on_wgmma = [each.starts is ir.Queue.PRODUCT for each in products]
    loaded, found = set(_loaded_by_tma(kernels)), []
    for step in steps_of(func.body):
        call: Any = getattr(step.statement, "value", None)
        if syntax.op_name(call) == GEMM and not all(on_wgmma):
            if (cause := _off_wgmma(call, options)) or not any(on_wgmma):
                cause = cause or "its threads are not whole warpgroups of 128, or `wgmma` lacks its types"
                found.append(SlowPath(f"`T.gemm` does not use `wgmma`: {cause}", first_location(step.statement)))
        elif syntax.op_name(call) == COPY and any(map(syntax.is_pipelined, step.loops)):
            source, target = map(region_of, call.args[:2])
            if source and target and is_tensor(source.buffer) and syntax.is_shared(target.buffer):
                message = (
                    f"the copy of `{source.buffer.name}` does not use TMA: {_off_tma(step, source, target, options)}"
                )
                found += [SlowPath(message, first_location(step.statement))] * (source.buffer.name not in loaded)
    return list(dict.fromkeys(found))


def _loaded_by_tma(kernels: Sequence[Facts]) -> Iterator[str]:
    for facts in kernels:
        origins, names = Origins(facts.host), {each.var: each.name for each in facts.host.arguments}
        loads = [call for call in facts.calls if ir.traits(call).starts is ir.Queue.BULK_LOAD]
        named = {node for call in loads for node in ir.walk(call)}
        for launch in facts.launches:
            given = (arg for param, arg in zip(facts.kernel.params, launch.args, strict=True) if param.var in named)
            yield from (names[origin] for arg in given for origin in origins.of(arg) if origin in names)


def _off_wgmma(call: Any, options: CompileOptions) -> str | None:
    a, b = (window.buffer for window in map(region_of, call.args[:2]) if window)
    transposes_a, transposes_b, rows, _, depth = map(int, call.args[3:8])
    if dict(options.pass_configs).get("tl.disable_wgmma"):
        return "`tl.disable_wgmma` is set"
    if rows < _FEWEST_ROWS:
        return f"it has {rows} rows, and `wgmma` takes {_FEWEST_ROWS}"
    if not syntax.is_shared(b):
        return f"`{b.name}` is not in shared memory"
    if a.dtype.bits != 16 and (transposes_a or not transposes_b):
        return f"with {a.dtype}, it needs `transpose_B=True` and `transpose_A=False`"
    if depth * a.dtype.bits % (8 * _STEP_BYTES):
        return f"its depth is not a multiple of {_STEP_BYTES} bytes"
    return None


def _off_tma(step: Step, source: Window, target: Window, options: CompileOptions) -> str:
    tensor, configs = source.buffer, dict(options.pass_configs)
    widths = (*list(tensor.strides)[:-1], *(() if tensor.strides else tensor.shape[-1:]), *(source.extents or ())[-1:])
    if setting := next(filter(configs.get, ("tl.disable_tma_lower", "tl.disable_warp_specialized")), None):
        return f"`{setting}` is set"
    if (step.statement.value.annotations or {}).get("disable_tma"):
        return "it says `disable_tma`, or a mend gave it to the threads"
    if tensor.dtype != target.buffer.dtype:
        return f"it converts {tensor.dtype} to {target.buffer.dtype}"
    if any(isinstance(each, tirx.IntImm) and each.value * tensor.dtype.bits % (8 * BULK_ALIGNMENT) for each in widths):
        return f"its rows are not a multiple of {BULK_ALIGNMENT} bytes"
    return "TileLang did not give the loop's copies a warp of their own"
