"""Rewrites that leave a kernel in the form that the emitter prints."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tilelang_cutedsl import ir
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes.absolute_maxima import shorten_absolute_maxima
from tilelang_cutedsl.passes.aliasing import infer_aliasing
from tilelang_cutedsl.passes.block_swizzle import swizzle_blocks
from tilelang_cutedsl.passes.deep_expressions import split_deep_expressions
from tilelang_cutedsl.passes.early_loads import load_early
from tilelang_cutedsl.passes.hoist_lets import hoist_lets
from tilelang_cutedsl.passes.imported_calls import mark_imported_calls
from tilelang_cutedsl.passes.inline_constants import inline_constants
from tilelang_cutedsl.passes.integer_promotion import promote_integers
from tilelang_cutedsl.passes.lane_effects import repeat_lane_effects
from tilelang_cutedsl.passes.loads_beside_copies import overlap_loads_with_copies
from tilelang_cutedsl.passes.moving_bounds import reread_moving_bounds
from tilelang_cutedsl.passes.operand_types import match_operand_types
from tilelang_cutedsl.passes.packed_fma import fuse_packed_products
from tilelang_cutedsl.passes.pipeline_stages import count_stages
from tilelang_cutedsl.passes.pointer_values import lower_pointer_values
from tilelang_cutedsl.passes.predication import predicate_short_branches
from tilelang_cutedsl.passes.random_states import bind_random_states
from tilelang_cutedsl.passes.register_arrays import keep_arrays_in_registers
from tilelang_cutedsl.passes.stage_release import fence_stage_releases
from tilelang_cutedsl.passes.store_order import keep_store_order
from tilelang_cutedsl.passes.two_blocks import fit_two_blocks
from tilelang_cutedsl.passes.uniform_descriptors import make_descriptors_uniform
from tilelang_cutedsl.passes.unused import drop_unused
from tilelang_cutedsl.passes.verify import verify
from tilelang_cutedsl.passes.warp_argmax import shorten_warp_argmax
from tilelang_cutedsl.passes.whole_sectors import store_whole_sectors
from tilelang_cutedsl.passes.whole_words import widen_whole_words

PIPELINE: tuple[Callable[[ir.Kernel], ir.Kernel], ...] = (
    mark_imported_calls,
    reread_moving_bounds,
    swizzle_blocks,
    fit_two_blocks,
    fence_stage_releases,
    count_stages,
    make_descriptors_uniform,
    bind_random_states,
    repeat_lane_effects,
    lower_pointer_values,
    promote_integers,
    match_operand_types,
    fuse_packed_products,
    shorten_absolute_maxima,
    split_deep_expressions,
    hoist_lets,
    inline_constants,
    drop_unused,
    shorten_warp_argmax,
    widen_whole_words,
    infer_aliasing,
    load_early,
    overlap_loads_with_copies,
    keep_arrays_in_registers,
    store_whole_sectors,
    keep_store_order,
    predicate_short_branches,
    verify,
)
_OPTIONAL: dict[object, str] = {
    store_whole_sectors: "store-pairing",
    predicate_short_branches: "predication",
    load_early: "early-loads",
    fit_two_blocks: "two-blocks",
}


def legalize(kernels: Iterable[ir.Kernel], options: CompileOptions) -> tuple[ir.Kernel, ...]:
    pipeline = [rewrite for rewrite in PIPELINE if rewrite not in _OPTIONAL or options.allows(_OPTIONAL[rewrite])]
    legal = []
    for kernel in kernels:
        for rewrite in pipeline:
            kernel = rewrite(kernel)
        legal.append(kernel)
    return tuple(legal)
