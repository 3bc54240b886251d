"""The passes, in the order that they run."""

from __future__ import annotations

from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes.legalize.block_swizzle import swizzle_blocks
from tilelang_cutedsl.passes.legalize.deep_expressions import split_deep_expressions
from tilelang_cutedsl.passes.legalize.fixed_fma import fix_fused_products
from tilelang_cutedsl.passes.legalize.hoist_lets import hoist_lets
from tilelang_cutedsl.passes.legalize.inline_constants import inline_constants
from tilelang_cutedsl.passes.legalize.integer_promotion import promote_integers
from tilelang_cutedsl.passes.legalize.lane_effects import repeat_lane_effects
from tilelang_cutedsl.passes.legalize.moving_bounds import reread_moving_bounds
from tilelang_cutedsl.passes.legalize.operand_types import match_operand_types
from tilelang_cutedsl.passes.legalize.packed_fma import fuse_packed_products
from tilelang_cutedsl.passes.legalize.pointer_values import lower_pointer_values
from tilelang_cutedsl.passes.legalize.preloads import await_preloads
from tilelang_cutedsl.passes.legalize.random_states import bind_random_states
from tilelang_cutedsl.passes.legalize.shared_tensors import unrestrict_shared_tensors
from tilelang_cutedsl.passes.legalize.stage_release import fence_stage_releases
from tilelang_cutedsl.passes.legalize.subexpressions import name_subexpressions
from tilelang_cutedsl.passes.legalize.unused import drop_unused
from tilelang_cutedsl.passes.manager import Observer, PassManager
from tilelang_cutedsl.passes.optimize.arithmetic.absolute_maxima import shorten_absolute_maxima
from tilelang_cutedsl.passes.optimize.arithmetic.divisions import simplify_divisions
from tilelang_cutedsl.passes.optimize.arithmetic.gathered_halves import widen_gathered_halves
from tilelang_cutedsl.passes.optimize.arithmetic.quotients import group_quotients
from tilelang_cutedsl.passes.optimize.arithmetic.whole_words import widen_whole_words
from tilelang_cutedsl.passes.optimize.launch.block_order import order_blocks
from tilelang_cutedsl.passes.optimize.launch.block_packing import pack_small_blocks
from tilelang_cutedsl.passes.optimize.launch.dependent_launch import wait_at_entry
from tilelang_cutedsl.passes.optimize.launch.graph_branches import mark_self_contained
from tilelang_cutedsl.passes.optimize.launch.occupancy import fit_another_block
from tilelang_cutedsl.passes.optimize.memory.aliasing import promise_no_aliasing
from tilelang_cutedsl.passes.optimize.memory.alignment import promise_alignment
from tilelang_cutedsl.passes.optimize.memory.early_loads import load_early
from tilelang_cutedsl.passes.optimize.memory.loads_beside_copies import overlap_loads_with_copies
from tilelang_cutedsl.passes.optimize.memory.register_arrays import keep_arrays_in_registers
from tilelang_cutedsl.passes.optimize.memory.store_order import keep_store_order
from tilelang_cutedsl.passes.optimize.memory.store_pairing import pair_stores
from tilelang_cutedsl.passes.optimize.tensor_core.delayed_products import delay_products
from tilelang_cutedsl.passes.optimize.tensor_core.stage_counters import count_stages
from tilelang_cutedsl.passes.optimize.tensor_core.two_blocks import fit_two_blocks
from tilelang_cutedsl.passes.optimize.tensor_core.uniform_descriptors import make_descriptors_uniform
from tilelang_cutedsl.passes.optimize.tiles.staged_stores import stage_stores
from tilelang_cutedsl.passes.optimize.tiles.tile_sizes import choose_tile_sizes
from tilelang_cutedsl.passes.optimize.warp.predication import predicate_short_branches
from tilelang_cutedsl.passes.optimize.warp.warp_argmax import shorten_warp_argmax
from tilelang_cutedsl.passes.switches import Switches
from tilelang_cutedsl.passes.tile.branch_barriers import separate_branches
from tilelang_cutedsl.passes.tile.dead_reducers import drop_dead_reducers
from tilelang_cutedsl.passes.tile.empty_loops import guard_empty_loops
from tilelang_cutedsl.passes.tile.float_rules import keep_float_rules
from tilelang_cutedsl.passes.tile.fragment_layouts import cover_fragments
from tilelang_cutedsl.passes.tile.integer_overflow import keep_wrapping
from tilelang_cutedsl.passes.tile.jump_targets import keep_jump_targets
from tilelang_cutedsl.passes.tile.kept_nans import keep_reduced_nans
from tilelang_cutedsl.passes.tile.loading_warps import keep_loads_with_their_variables
from tilelang_cutedsl.passes.tile.long_chains import cut_long_chains
from tilelang_cutedsl.passes.tile.parameters import refuse_shared_parameters
from tilelang_cutedsl.passes.tile.pipeline_hazards import unpipeline_hazards
from tilelang_cutedsl.passes.tile.safe_values import keep_safe_values
from tilelang_cutedsl.passes.tile.scan_windows import scan_windows_apart
from tilelang_cutedsl.passes.tile.shared_reuse import keep_tiles_apart
from tilelang_cutedsl.passes.tile.tensor_ends import guard_tensor_ends
from tilelang_cutedsl.passes.tile.thread_atomics import give_threads_their_atomics
from tilelang_cutedsl.passes.tile.tma_windows import keep_gaps_from_tma
from tilelang_cutedsl.passes.tile.truncating_division import hide_truncating_division
from tilelang_cutedsl.passes.tile.vector_ends import guard_vector_ends
from tilelang_cutedsl.passes.tile.wide_names import keep_names_wide
from tilelang_cutedsl.target import Target

LAYOUT_MENDS = (cover_fragments, keep_gaps_from_tma)
"""These ask which layouts TileLang will choose for the program as it now is, so they follow any change to it."""

TILE = (
    refuse_shared_parameters,  # first: the others tell tensors apart by their data
    scan_windows_apart,  # before any pass rebuilds a call, which on TileLang 0.1.12 holds the line
    keep_reduced_nans,
    drop_dead_reducers,  # before TileLang's own passes, which several below call, refuse such a reducer
    cut_long_chains,  # before anything puts values in place of their names
    keep_float_rules,  # after `long-chains`: nothing cancels across a name that is kept
    keep_wrapping,
    keep_names_wide,  # after `integer-overflow`, whose analysis would lose the range of a marked name
    hide_truncating_division,  # after `integer-overflow`, for the same reason
    give_threads_their_atomics,
    keep_safe_values,
    guard_tensor_ends,  # after `safe-values`, which leaves it the copies that fill with zeros
    guard_vector_ends,
    keep_tiles_apart,
    keep_jump_targets,
    unpipeline_hazards,
    keep_loads_with_their_variables,  # after `pipeline-hazards`, for the loops that are still pipelined
    separate_branches,  # after the passes that end pipelining: it leaves pipelined loops alone
    guard_empty_loops,  # after those too, since it treats pipelined loops differently
    *LAYOUT_MENDS,
)

RETILE = (
    choose_tile_sizes,
    stage_stores,  # after `tile-sizes`, whose stages make room for it
)
"""The optional tile passes. What they make is lowered too, and joins the program as written: see `variants.py`."""

LEGALIZE = (
    unrestrict_shared_tensors,  # before anything asks which tensors may overlap
    reread_moving_bounds,  # before `hoist-lets` takes a bound's parts out of its loop
    swizzle_blocks,
    fence_stage_releases,
    await_preloads,
    bind_random_states,
    repeat_lane_effects,  # after `random-states`, which takes the draws that have a vector form
    lower_pointer_values,
    promote_integers,
    match_operand_types,  # after `integer-promotion`, which tells by a cast that the wide value is wanted
    fuse_packed_products,  # before a product can be given a name
    split_deep_expressions,
    hoist_lets,  # after `deep-expressions`, which gathers the bindings at each expression's top
    inline_constants,
    fix_fused_products,  # before `delayed-products` changes the loops that it looks for
    drop_unused,  # last, so that the optional passes count only what runs
)

OPTIMIZE = (
    # The launch comes first: the others read the block's size, and take a wait in the body for writes from outside.
    wait_at_entry,
    mark_self_contained,
    pack_small_blocks,
    fit_two_blocks,
    fit_another_block,
    delay_products,  # before `stage-counters`, whose counters belong to one step
    count_stages,
    make_descriptors_uniform,
    # These match what TileLang wrote, before the passes below change its loads and branches.
    shorten_absolute_maxima,
    shorten_warp_argmax,
    widen_whole_words,
    widen_gathered_halves,
    simplify_divisions,  # before `early-loads`, which moves no division
    promise_no_aliasing,
    promise_alignment,
    load_early,
    overlap_loads_with_copies,
    keep_arrays_in_registers,  # after `early-loads`, which adds arrays
    pair_stores,
    keep_store_order,
    group_quotients,  # after the passes that match a loop of loads or stores
    order_blocks,  # late: a renumbered block has no known range
    predicate_short_branches,  # last: both sides of a predicated branch run, which no other pass expects
)

FIRST_SUSPECT = promise_no_aliasing
"""When the rewrites have moved an FMA, this one is undone before the others are. It lets LLVM merge and move loads."""

FINISH = (name_subexpressions,)  # after every pass that matches the shape of an index

AFTER_LOWERING = (*LEGALIZE, *OPTIMIZE, *FINISH)
PASSES = (*TILE, *RETILE, *AFTER_LOWERING)


def manager_for(options: CompileOptions, observer: Observer | None = None) -> PassManager:
    return PassManager(Target(options.arch), Switches(options.own_flags, PASSES), observer)
