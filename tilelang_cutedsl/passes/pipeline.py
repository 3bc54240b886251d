"""The passes, in the order that they run."""

from __future__ import annotations

from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.passes.legalize.block_swizzle import swizzle_blocks
from tilelang_cutedsl.passes.legalize.deep_expressions import split_deep_expressions
from tilelang_cutedsl.passes.legalize.hoist_lets import hoist_lets
from tilelang_cutedsl.passes.legalize.inline_constants import inline_constants
from tilelang_cutedsl.passes.legalize.integer_promotion import promote_integers
from tilelang_cutedsl.passes.legalize.lane_effects import repeat_lane_effects
from tilelang_cutedsl.passes.legalize.moving_bounds import reread_moving_bounds
from tilelang_cutedsl.passes.legalize.operand_types import match_operand_types
from tilelang_cutedsl.passes.legalize.packed_fma import fuse_packed_products
from tilelang_cutedsl.passes.legalize.pointer_values import lower_pointer_values
from tilelang_cutedsl.passes.legalize.random_states import bind_random_states
from tilelang_cutedsl.passes.legalize.shared_tensors import unrestrict_shared_tensors
from tilelang_cutedsl.passes.legalize.stage_release import fence_stage_releases
from tilelang_cutedsl.passes.legalize.subexpressions import name_subexpressions
from tilelang_cutedsl.passes.legalize.unused import drop_unused
from tilelang_cutedsl.passes.manager import Observer, PassManager
from tilelang_cutedsl.passes.optimize.arithmetic.absolute_maxima import shorten_absolute_maxima
from tilelang_cutedsl.passes.optimize.arithmetic.whole_words import widen_whole_words
from tilelang_cutedsl.passes.optimize.launch.block_packing import pack_small_blocks
from tilelang_cutedsl.passes.optimize.memory.aliasing import promise_no_aliasing
from tilelang_cutedsl.passes.optimize.memory.alignment import promise_alignment
from tilelang_cutedsl.passes.optimize.memory.early_loads import load_early
from tilelang_cutedsl.passes.optimize.memory.loads_beside_copies import overlap_loads_with_copies
from tilelang_cutedsl.passes.optimize.memory.register_arrays import keep_arrays_in_registers
from tilelang_cutedsl.passes.optimize.memory.store_order import keep_store_order
from tilelang_cutedsl.passes.optimize.memory.store_pairing import pair_stores
from tilelang_cutedsl.passes.optimize.tensor_core.stage_counters import count_stages
from tilelang_cutedsl.passes.optimize.tensor_core.two_blocks import fit_two_blocks
from tilelang_cutedsl.passes.optimize.tensor_core.uniform_descriptors import make_descriptors_uniform
from tilelang_cutedsl.passes.optimize.warp.predication import predicate_short_branches
from tilelang_cutedsl.passes.optimize.warp.warp_argmax import shorten_warp_argmax
from tilelang_cutedsl.passes.switches import Switches
from tilelang_cutedsl.passes.tile.dead_reducers import drop_dead_reducers
from tilelang_cutedsl.passes.tile.empty_loops import guard_empty_loops
from tilelang_cutedsl.passes.tile.jump_targets import keep_jump_targets
from tilelang_cutedsl.target import Target

TILE = (
    drop_dead_reducers,  # first: TileLang's own passes, which `empty-loops` calls, refuse such a reducer
    keep_jump_targets,
    guard_empty_loops,  # after `jump-targets`, which decides whether a loop is still pipelined
)

LEGALIZE = (
    unrestrict_shared_tensors,  # before anything asks which tensors may overlap
    reread_moving_bounds,  # before `hoist-lets` takes a bound's parts out of its loop
    swizzle_blocks,
    fence_stage_releases,
    bind_random_states,
    repeat_lane_effects,  # after `random-states`, which takes the draws that have a vector form
    lower_pointer_values,
    promote_integers,
    match_operand_types,  # after `integer-promotion`, which tells by a cast that the wide value is wanted
    fuse_packed_products,  # before a product can be given a name
    split_deep_expressions,
    hoist_lets,  # after `deep-expressions`, which gathers the bindings at each expression's top
    inline_constants,
    drop_unused,  # last, so that the optional passes count only what runs
)

OPTIMIZE = (
    # The launch comes first: the others read the block's size.
    pack_small_blocks,
    fit_two_blocks,
    count_stages,
    make_descriptors_uniform,
    # These match what TileLang wrote, before the passes below change its loads and branches.
    shorten_absolute_maxima,
    shorten_warp_argmax,
    widen_whole_words,
    promise_no_aliasing,
    promise_alignment,
    load_early,
    overlap_loads_with_copies,
    keep_arrays_in_registers,  # after `early-loads`, which adds arrays
    pair_stores,
    keep_store_order,
    predicate_short_branches,  # last: both sides of a predicated branch run, which no other pass expects
)

FINISH = (name_subexpressions,)  # after every pass that matches the shape of an index

AFTER_LOWERING = (*LEGALIZE, *OPTIMIZE, *FINISH)
PASSES = (*TILE, *AFTER_LOWERING)


def manager_for(options: CompileOptions, observer: Observer | None = None) -> PassManager:
    return PassManager(Target(options.arch), Switches(options.own_flags, PASSES), observer)
