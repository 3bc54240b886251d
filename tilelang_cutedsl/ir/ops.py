"""The one table of what each op may do. Nothing else decides that.

An op with no entry may do anything, and so may imported C. A test fails if an op that has an emit rule has no entry.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace

from tilelang_cutedsl.ir.nodes import Address, Call, Cast, Const, Expr, Text, Var
from tilelang_cutedsl.ir.op_traits import ANYTHING, OPAQUE_WIDTH, Queue, Scope, Traits, Use
from tilelang_cutedsl.support import maths

Entry = Traits | Callable[[Call], Traits]
"""A function where the answer depends on the call's arguments."""

TABLE: dict[str, Entry] = {}
"""TIR's ops; ours, which start with `own.`; and C++ functions, without their template arguments."""


def traits(call: Call) -> Traits:
    entry = TABLE.get(call.op, ANYTHING)
    if isinstance(entry, Traits):
        return entry
    try:
        return entry(call)
    except (IndexError, ValueError):  # The call is malformed, and its emit rule will say how.
        return ANYTHING


def _enter(entry: Entry, *names: str) -> None:
    for name in names:
        if TABLE.setdefault(name, entry) is not entry:
            raise ImportError(f"two entries for {name}")


def _spelt(forms: str, *choices: Iterable[object]) -> list[str]:
    """Each of the forms, with every combination of the choices in its braces."""
    return [form.format(*chosen) for chosen in itertools.product(*choices) for form in forms.split()]


def _constant(value: Expr) -> int:
    while isinstance(value, Cast):
        value = value.value
    if not isinstance(value, Const):
        raise ValueError
    return int(value.value)


def _element_bits(pointer: Expr) -> int:
    element = pointer.element if isinstance(pointer, Address) else pointer.pointee if isinstance(pointer, Var) else None
    return element.bits if element else 8 * OPAQUE_WIDTH


def _bytes(value: Expr) -> int:
    return value.dtype.bits * value.dtype.lanes // 8


_NO, _READ, _WRITE, _UPDATE = Use.NONE, Use.READ, Use.WRITE, Use.READ | Use.WRITE
_READ_AT, _WRITE_AT, _UPDATE_AT = (use | Use.PLACE for use in (_READ, _WRITE, _UPDATE))
_KEEP_AT = Use.ESCAPE | Use.PLACE
_PURE, _STATEFUL = Traits(), Traits(has_state=True)

# Numbers

_MATHS = [name for name in (*maths.LIBRARY, *maths.EXACT, "rsqrt", "scalbn") if name not in ("sqrt", "log2")]
_MATHS_FORMS = "{0} {0}f h{0} __{0} __{0}ll tirx.{0}"
_MODES = ("rn", "rz", "ru", "rd")
_FLOATS, _INTEGERS = ("half", "bfloat16", "float", "double"), ("short", "ushort", "int", "uint", "ll", "ull")
_CONVERSIONS = [f"__{a}2{b}" for a, b in itertools.permutations(_FLOATS + _INTEGERS, 2) if {a, b} & {*_FLOATS}]
_BIT_CASTS = [("float", "int"), ("float", "uint"), ("double", "longlong")]
_BIT_CASTS += itertools.product(("half", "bfloat16"), ("short", "ushort"))

_enter(Traits(has_slow_path=True), "sqrt", "sqrtf")
_enter(Traits(may_end_in_product=False), *_spelt(_MATHS_FORMS, ["log2"]))
_enter(_PURE, *_spelt(_MATHS_FORMS, _MATHS), *_spelt("h{0} __{0} __{0}ll tirx.{0}", ["sqrt"]))
_enter(_PURE, *_spelt("__{0}f tl.__{0}", maths.APPROXIMATE))
_enter(_PURE, *_spelt("{0} tirx.{0}", ("isnan", "isinf", "isfinite", "signbit")))
_enter(_PURE, *_spelt("tl.ieee_{}", ("add", "sub", "mul", "fdiv", "frcp", "fsqrt", "frsqrt", "fmaf")))
_enter(_PURE, *_spelt("__f{0}_{1} __d{0}_{1}", ("add", "sub", "mul", "div", "rcp", "sqrt"), _MODES))
_enter(_PURE, *_spelt("__fmaf_{0} __fma_{0}", _MODES), "tl.fma", "tl.fmul", "tl.clamp_symmetric")
_enter(Traits(adds=True), *_spelt("tl.{0}2 __h{0}", ("add", "sub")))
_enter(Traits(may_end_in_product=False), *_spelt("tl.{0}2 __h{0}", ("min", "max", "abs")))
_enter(_PURE, *_spelt("tl.{0}2 __h{0}", ("mul", "fma")))
_enter(_PURE, *_spelt("tl.{0}_nan tl.{0}2_nan __h{0}_nan {0} u{0} ll{0} ull{0}", ("min", "max")))
_enter(_PURE, *_spelt("__h{}_rn", ("add", "sub", "mul")), "__hdiv", "hrcp", "abs", "labs", "llabs")
_enter(_PURE, "__fdividef", "fdividef", "__tanhf", "__saturatef", "__frsqrt_rn", "tl.fast_rcp", "tl::fast_rcp")
_enter(_PURE, "tl::RoundTiesAwayFromZero", "tl::pow_of_int")
_enter(_PURE, *_spelt("__{0} __{0}ll", ("popc", "clz", "ffs", "brev")), "tl.__ffs", "tl.__fns", "__fns", "tirx.clz")
_enter(_PURE, *_spelt("__funnelshift_{0} __funnelshift_{0}c", "lr"), "__byte_perm", "__dp4a")
_enter(_PURE, *_spelt("__{0} __u{0}", ("mulhi", "mul64hi", "mul24")))
_enter(Traits((_READ, _READ, _UPDATE), width=4), "DP4A")
_enter(_PURE, *_CONVERSIONS, *_spelt("{}_{}", _CONVERSIONS, _MODES))
_enter(_PURE, *_spelt("__{}2{}_rz", ("half", "bfloat16"), ("char", "uchar")))
_enter(_PURE, *(f"__{a}_as_{b}" for pair in _BIT_CASTS for a, b in (pair, pair[::-1])))
_enter(_PURE, *_spelt("__halves2{0} __floats2{0}_rn __float22{0}_rn", ("half2", "bfloat162")))
_enter(_PURE, "__pack_half2", "__pack_nv_bfloat162", "tl.pack_b16", "tl.pack_b8x4")
_enter(_PURE, "own.rounded_cast", "own.cast_lanes", "own.predicated", "own.wrapped", "own.fused_sum")
_enter(Traits(has_slow_path=True), "own.quotients")

# Pointers. A pointer that becomes a number escapes, unless the number is only compared.

_enter(Traits((Use.DERIVE,)), "tirx.handle_add_byte_offset", "tirx.address_of")
_enter(lambda call: Traits((Use.DERIVE,)) if call.dtype.kind == "handle" else _PURE, "tirx.reinterpret")
_enter(_PURE, "own.pointer_at", "own.generic_address")
_enter(Traits((_NO,)), "tirx.isnullptr", "own.compared_address")

# Loads, stores and copies


def _copy(call: Call) -> Traits:
    """TileLang's form counts elements, and TVM's bytes."""
    unit = _element_bits(call.args[0]) if call.op == "tl.ptx_cp_async" else 8
    return Traits((_WRITE, _READ), _constant(call.args[2]) * unit // 8, has_state=True, starts=Queue.COPY)


for _bits in (32, 64, 128, 256):
    _enter(Traits((_READ,), _bits // 8), *_spelt("tl.ldg{0} tl.lds{0}", [_bits]))
    _enter(Traits((_WRITE,), _bits // 8), *_spelt("tl.stg{0} tl.sts{0}", [_bits]))
_enter(Traits((_READ_AT,), None), "tl.__ldg")
_enter(Traits((_WRITE, _NO, _READ_AT), 4), "tirx.ptx_ldg32")
_enter(Traits((_READ,), None), "tl.any_of", "tl.all_of", "tl::Any", "tl::All", "own.pick")
_enter(Traits((_UPDATE,), None), "own.put")
_enter(Traits((_READ,), None, has_state=True), "own.load_now")
_enter(Traits((_WRITE,), None, has_state=True), "own.store_now")
_enter(
    lambda call: Traits((_WRITE,), _bytes(call.args[2]), convergent=Scope.WARP, has_slow_path=True), "own.store_pair"
)
_enter(Traits((_NO,), None, has_state=True), "tl.prefetch_l1", "tl.prefetchu_l1", "tl.prefetch_l2")
_enter(_copy, "tl.ptx_cp_async", "tirx.ptx_cp_async")
_enter(_STATEFUL, "tirx.ptx_commit_group")
_enter(Traits(has_state=True, awaits=Queue.COPY), "tirx.ptx_wait_group")

# Atomics


def _atomic(use: Use, lanes: int = 1, races: bool = False, orders: Scope = Scope.GRID) -> Entry:
    """The vector forms may take their operand through a pointer. To the others a pointer is a value, which escapes."""

    def entry(call: Call) -> Traits:
        count = max([lanes, *(operand.dtype.lanes for operand in call.args[1:2])])
        width = count * _element_bits(call.args[0]) // 8
        return Traits(
            (use, _READ) if lanes > 1 else (use,),
            width,
            has_state=True,
            orders=orders,
            races=races,
            differs_each_time=races and use == _UPDATE,
        )

    return entry


for _name, _lanes in {"add": 1, "addx2": 2, "addx4": 4, "max": 1, "min": 1, "or": 1}.items():
    _enter(_atomic(_UPDATE, _lanes), f"tl.atomic_{_name}_elem_op", f"Atomic{_name.capitalize()}")
    _enter(_atomic(_UPDATE, _lanes, races=True), f"tl.atomic_{_name}_ret_elem_op", f"Atomic{_name.capitalize()}Ret")
_CUDA_ATOMICS = ("CAS", "Add", "Sub", "Exch", "Max", "Min", "Inc", "Dec", "And", "Or", "Xor")
_enter(_atomic(_UPDATE, races=True), *_spelt("atomic{0} atomic{0}_block", _CUDA_ATOMICS))
_enter(_atomic(_UPDATE, races=True, orders=Scope.SYSTEM), *_spelt("atomic{}_system", _CUDA_ATOMICS))
# A flag that a kernel watches may be another kernel's, or the host's.
_enter(_atomic(_READ, races=True, orders=Scope.SYSTEM), "tl.atomic_load_elem_op", "AtomicLoad")
_enter(_atomic(_WRITE), "tl.atomic_store_elem_op", "AtomicStore")

# Threads. Kernels lean on a shuffle or a vote to order a warp's accesses, though PTX does not promise that.


def _barrier(scope: Scope) -> Traits:
    return Traits(has_state=True, orders=scope, convergent=scope, may_stall=scope > Scope.BLOCK)


def _storage_sync(call: Call) -> Traits:
    storage = call.args[0].value if isinstance(call.args[0], Text) else ""
    if storage in ("shared", "shared.dyn"):
        return _barrier(Scope.BLOCK)
    return _barrier(Scope.WARP if storage == "warp" else Scope.CLUSTER)


def _all_reduce(first: Use) -> Entry:
    return lambda call: replace(
        _barrier(Scope.WARP if int(call.template[1]) <= 32 else Scope.BLOCK), uses=(first, _UPDATE)
    )


_SHUFFLES, _VOTES = ("shfl", "shfl_up", "shfl_down", "shfl_xor"), ("any", "all", "ballot", "match_any", "match_all")
_enter(_barrier(Scope.WARP), *_spelt("tl.{0}_sync tirx.cuda.__{0}_sync __{0}_sync tl::{0}_sync", _SHUFFLES))
_enter(_barrier(Scope.WARP), *_spelt("tl.{}_sync", _VOTES), *_spelt("__{}_sync", _VOTES[:-1]), "tl.ballot")
_enter(_barrier(Scope.WARP), *_spelt("tl.warp_reduce_{}", ("sum", "max", "min", "bitand", "bitor")))
_enter(_barrier(Scope.WARP), "tl.sync_warp", "__syncwarp")
_enter(_STATEFUL, "tl.activemask", "tirx.cuda.__activemask", "__activemask")
_enter(_all_reduce(_NO), "tl::AllReduce::run")
_enter(_all_reduce(_UPDATE), "tl::AllReduce::run_batch")
_enter(
    replace(_barrier(Scope.WARP), uses=(_READ, _WRITE), sees_block_shape=True),
    *_spelt("tl::Cum{}{}D::run", ("Sum", "Max"), (1, 2)),
)
_enter(_storage_sync, "tirx.tvm_storage_sync")
_enter(_barrier(Scope.BLOCK), "__syncthreads", "tl::__sync_thread_partial")
_enter(_barrier(Scope.BLOCK), *_spelt("__syncthreads_{0} tl.syncthreads_{0}", ("count", "and", "or")))
_enter(_barrier(Scope.BLOCK), "tl.named_barrier_arrive", "tl::__named_barrier_arrive")
_enter(_barrier(Scope.CLUSTER), *_spelt("tl.cluster_{0} tl::cluster_{0}", ("arrive", "arrive_relaxed", "wait", "sync")))
_enter(_barrier(Scope.GRID), "tl.sync_grid")
_enter(
    Traits(has_state=True, orders=Scope.GRID, publishes=True), *_spelt("__threadfence{}", ("_block", "_cluster", ""))
)
_enter(Traits(has_state=True, orders=Scope.SYSTEM), "__threadfence_system")
_enter(Traits(has_state=True, orders=Scope.STREAM, may_stall=True), "tl.pdl_sync", "cudaGridDependencySynchronize")
_enter(Traits(has_state=True, publishes=True), "tl.pdl_trigger", "cudaTriggerProgrammaticLaunchCompletion")
_enter(Traits(sees_block_shape=True), *_spelt("tl.get_{}", ("lane_idx", "warp_idx", "warp_idx_sync", "warp_group_idx")))
_enter(
    Traits(sees_block_shape=True), "tl.block_rank_in_cluster", "tl::block_rank_in_cluster", "own.swizzled_block_index"
)
_enter(
    lambda call: Traits(sees_block_shape=True, convergent=Scope.WARP if call.annotations else Scope.THREAD),
    "own.packed_block_index",
)
_enter(Traits(has_state=True, convergent=Scope.WARP, sees_block_shape=True), "tl.tl_shuffle_elect")
_enter(Traits(has_state=True, convergent=Scope.WARPGROUP, may_stall=True), "tl.set_max_nreg")
_enter(_PURE, "tl.no_set_max_nreg", "tl.annotate_producer_reg_dealloc", "tl.annotate_consumer_reg_alloc")

# Barriers in shared memory. Other blocks of a cluster may arrive at them.

_ON_BARRIER = Traits((_UPDATE_AT,), None, has_state=True, orders=Scope.CLUSTER)
_enter(_ON_BARRIER, "tirx.ptx_init_barrier_thread_count", "tl::mbarrier_init", "tl::mbarrier_try_wait")
_enter(_ON_BARRIER, "tl.mbarrier_expect_tx", "tl::mbarrier_expect_tx", "tl.tcgen05_mma_arrive")
_enter(_ON_BARRIER, "tirx.ptx_cp_async_barrier", "tl.ptx_cp_async_barrier_noinc")
_enter(_ON_BARRIER, "tl::mbarrier_cp_async_arrive", "tl::mbarrier_cp_async_arrive_noinc")
_ARRIVAL = replace(_ON_BARRIER, releases=True)
_enter(_ARRIVAL, "tirx.ptx_arrive_barrier", "tl.ptx_arrive_cluster_barrier", "tl::mbarrier_arrive")
_enter(_ARRIVAL, "tirx.ptx_arrive_barrier_expect_tx", "tl::mbarrier_arrive_expect_tx")
_enter(replace(_ON_BARRIER, may_stall=True, awaits=Queue.BULK_LOAD), "tl.mbarrier_wait_parity", "tl::mbarrier_wait")
_enter(Traits(has_state=True, orders=Scope.CLUSTER), "tl.ptx_fence_barrier_init", "tl::fence_barrier_init")
_enter(Traits(has_state=True, orders=Scope.GRID), "tl.fence_proxy_async", "tl::fence_proxy_async")
_enter(_PURE, "tirx.create_barriers")

# Bulk copies. Using a tensor map is using its tensor.


def _bulk(queue: Queue, *uses: Use) -> Traits:
    return Traits(uses, has_state=True, orders=Scope.CLUSTER, starts=queue)


def _bulk_load(call: Call) -> Traits:
    is_tile = isinstance(call.args[0], Var) and call.args[0].scope == "grid_constant"
    return _TILE_LOAD if is_tile else _bulk(Queue.BULK_LOAD, _WRITE_AT, _READ_AT, _UPDATE_AT)


_TILE_LOAD = _bulk(Queue.BULK_LOAD, _READ, _UPDATE_AT, _WRITE_AT)
_enter(_bulk_load, "tl.tma_load", "tl.tma_load_multicast")
_enter(_TILE_LOAD, "tl.tma_load_im2col", "tl.tma_load_gather4")
_enter(_bulk(Queue.BULK_STORE, _UPDATE_AT, _READ_AT), "tl.tma_store", "tl.tma_store_scatter4")
_enter(_bulk(Queue.BULK_STORE, _WRITE_AT, _READ_AT, _NO, _NO, _UPDATE_AT), "tl.tma_store_cluster")
_enter(Traits((_WRITE_AT,), has_state=True), "tl.ptx_st_bulk_shared")
_enter(_STATEFUL, "tl.tma_store_arrive", "tl::tma_store_arrive")
_enter(Traits(has_state=True, orders=Scope.GRID, awaits=Queue.BULK_STORE), "tl.tma_store_wait")
_enter(Traits((_NO,), has_state=True), "tl.prefetch_tma_descriptor", "tl::prefetch_tma_descriptor")
_enter(Traits((_WRITE_AT,), None, has_state=True, orders=Scope.CLUSTER), "tl.ptx_cluster_store")
_CANCELLING = replace(_bulk(Queue.BULK_STORE, _WRITE_AT, _UPDATE_AT), sees_block_shape=True)
_enter(_CANCELLING, "tl.clc_try_cancel", "tl.clc_try_cancel_multicast")
_CANCELLED = Traits((_READ_AT,), races=True, sees_block_shape=True)
_enter(_CANCELLED, "tl.clc_is_canceled", *_spelt("tl.clc_get_first_ctaid_{}", "xyz"))

# Tensor cores. A descriptor keeps its tile's address, and a product reads the tile through it.


def _matrix(scope: Scope, uses: dict[int, Use], queue: Queue | None = None) -> Traits:
    by_position = tuple(uses.get(position, _NO) for position in range(max(uses, default=-1) + 1))
    traits = Traits(by_position, has_state=True, convergent=scope, uses_tensor_cores=True)
    return replace(traits, starts=queue, elsewhere=_READ) if queue else traits


def _product(scope: Scope, uses: dict[int, Use], queue: Queue | None = None) -> Traits:
    return replace(_matrix(scope, uses, queue), multiplies=True)


_FRAGMENTS = {6: _READ_AT, 8: _READ_AT, 10: _UPDATE_AT}
_enter(_product(Scope.WARP, _FRAGMENTS), "tirx.ptx_mma", "tl.ptx_mma_sm70")
_enter(_product(Scope.WARP, {**_FRAGMENTS, 12: _READ_AT}), "tirx.ptx_mma_sp")
_enter(_product(Scope.WARP, {**dict.fromkeys((9, 11, 15, 16), _READ_AT), 13: _UPDATE_AT}), "tl.ptx_mma_block_scale")
_enter(_matrix(Scope.WARP, {2: _READ_AT, 3: _WRITE_AT}), "tl.ptx_ldmatrix")
_enter(_matrix(Scope.WARP, {3: _WRITE_AT, 5: _READ_AT}), "tirx.ptx_ldmatrix")
_enter(_matrix(Scope.WARP, {2: _WRITE_AT}), "tl.ptx_stmatrix")
_enter(_matrix(Scope.THREAD, {1: _WRITE_AT}), "tirx.mma_fill")
_enter(replace(_matrix(Scope.WARP, {2: _WRITE_AT, 3: _READ_AT}), sees_block_shape=True), "tirx.mma_store")
_enter(_matrix(Scope.WARP, {0: _WRITE}), "tirx.tvm_fill_fragment")
_enter(_matrix(Scope.WARP, {0: _WRITE, 5: _READ_AT}), "tirx.tvm_load_matrix_sync")
_enter(_matrix(Scope.WARP, {0: _READ, 5: _WRITE_AT}), "tirx.tvm_store_matrix_sync")
_enter(_product(Scope.WARP, {0: _WRITE, 2: _READ, 4: _READ, 6: _READ}), "tirx.tvm_mma_sync", "tirx.tvm_bmma_sync")

for _form, (*_inputs, _sum) in {
    "ss": (6, 8, 10),
    "rs": (5, 7, 9),
    "sp_ss": (6, 8, 11, 13),
    "sp_rs": (5, 7, 10, 12),
}.items():
    _operands = {**dict.fromkeys(_inputs, _READ_AT), _sum: _UPDATE_AT}
    _enter(_product(Scope.WARPGROUP, _operands, Queue.PRODUCT), f"tl.ptx_wgmma_{_form}")
_DESCRIBING = _matrix(Scope.THREAD, {0: _WRITE_AT, 1: _KEEP_AT})
_enter(_DESCRIBING, "tl.initialize_wgmma_descriptor", "tl.initialize_tcgen05_descriptor")
_enter(_matrix(Scope.THREAD, {0: _UPDATE_AT}), "tl.increase_descriptor_offset")
_enter(_matrix(Scope.THREAD, {1: _UPDATE_AT}), "tl.warpgroup_fence_operand")
_enter(_matrix(Scope.WARPGROUP, {}), *_spelt("tl.warpgroup_{0} tl::warpgroup_{0}", ("arrive", "commit_batch")))
_enter(replace(_matrix(Scope.WARPGROUP, {}), awaits=Queue.PRODUCT), "tl.warpgroup_wait", "tl.wait_wgmma")

_TENSOR_MEMORY = dict.fromkeys((1, 3, 5), _READ_AT) | {7: _READ}
_enter(_product(Scope.THREAD, _TENSOR_MEMORY, Queue.PRODUCT), "tl.ptx_tcgen05_mma_ss", "tl.ptx_tcgen05_mma_ts")
_SCALED = _TENSOR_MEMORY | dict.fromkeys((9, 11), _READ_AT)
_enter(_product(Scope.THREAD, _SCALED, Queue.PRODUCT), "tl.ptx_tcgen05_mma_blockscaled_ss")
_enter(_matrix(Scope.THREAD, {0: _READ_AT, 1: _READ_AT}, Queue.PRODUCT), "tl.ptx_tcgen05_cp_warpx4")
_enter(_matrix(Scope.WARP, {0: _UPDATE_AT}), "tl.ptx_tcgen05_sf_warp_transpose")
_enter(lambda call: _matrix(Scope.WARP, {len(call.args) - 1: _WRITE_AT}), "tl.tcgen05_ld")
_enter(lambda call: _matrix(Scope.WARP, {len(call.args) - 1: _READ_AT}), "tl.tcgen05_st")
_ALLOCATING = replace(_matrix(Scope.WARP, {0: _UPDATE_AT}), may_stall=True)
_enter(_ALLOCATING, "tl.ptx_init_tensor_memory", "tl.ptx_deallocate_tensor_memory")
_enter(Traits(has_state=True, orders=Scope.CLUSTER), *_spelt("tl.tcgen05_{}_thread_sync", ("before", "after")))

# Random numbers, printing and checks. A generator's state is no buffer.

_enter(_PURE, "own.random_state")
_enter(Traits((_NO,), has_state=True), "tl.rng_init")
_enter(Traits((_NO,), has_state=True, differs_each_time=True), "tl.rng_rand", "tl.rng_rand_float")
_CHECK = Traits(has_state=True, may_trap=True, has_slow_path=True)
_enter(_CHECK, "tl.device_assert", "tl.device_assert_with_msg", "assert", "device_assert", "device_assert_with_msg")
_enter(_CHECK, "__trap")
_PRINT = Traits(has_state=True, sees_block_shape=True, prints=True, has_slow_path=True)
_enter(_PRINT, "debug_print_msg", "debug_print_var", "debug_print_buffer_value", "printf")
_enter(Traits(has_state=True, may_stall=True), "__nanosleep")
_enter(Traits(has_state=True, may_stall=True, differs_each_time=True), "clock", "clock64", "cute::arch::clock64")
_enter(ANYTHING, "own.imported_call", "cute_jit")
_enter(replace(ANYTHING, width=None), "own.cuda_kernel")  # a kernel's whole body: its CUDA source, then its parameters

# Host code

_enter(_CHECK, "own.check")
_enter(Traits((Use.DERIVE,)), "own.tensor_map")
_enter(Traits((_NO,)), "own.is_aligned")
_enter(Traits((_NO,), has_state=True), "own.workspace", "own.persist")
