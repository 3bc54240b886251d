"""Programs that TileLang's own passes get wrong, with all their threads, TMA and warp specialisation."""

import math

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
from gpu_checks import dev, same
from support import branch_shapes, end_shapes, float_shapes, fragment_shapes, integer_shapes, pipeline_shapes
from support import window_shapes as windows
from support.lone_thread import NO_TMA
from support.releases import since

pytestmark = pytest.mark.gpu
both_pipelines = pytest.mark.parametrize("configs", [None, NO_TMA], ids=["specialised", "plain"])


def run(func, *arguments, configs=None):
    """On copies of the arrays, which it returns."""
    on_card = [dev(torch.from_numpy(each)) if isinstance(each, np.ndarray) else each for each in arguments]
    tilelang.compile(func, pass_configs=configs)(*on_card)
    return on_card


def check(func, *case, configs=None):
    """`case` is the arguments, then what the last must become."""
    same(run(func, *case[:-1], configs=configs)[-1], torch.from_numpy(case[-1]))


WINDOWS = {**windows.GAPS, **windows.RUNS, "a swizzled half": windows.SWIZZLED_HALF}
each_window = pytest.mark.parametrize("shape", WINDOWS.values(), ids=WINDOWS)


@each_window
def test_storing_a_window(shape):
    check(windows.storing(shape, 128), *windows.store_case(shape))


@each_window
def test_loading_a_window_in_a_pipeline(shape):
    check(windows.loading(shape, 128), *windows.load_case(shape))


@each_window
def test_adding_a_window(shape):
    check(windows.storing(shape, 128, windows.adding), *windows.store_case(shape, adds=True))


def test_integers_wrap():
    expressions = list(integer_shapes.EXPRESSIONS.values())
    arguments, want = integer_shapes.arguments_and_results(expressions)
    same(run(integer_shapes.lookups(expressions), *arguments)[3], torch.from_numpy(want))


def test_floats_are_not_real_numbers():
    a, b, want = float_shapes.inputs_and_results()
    check(float_shapes.identities(), a, b, np.zeros_like(want), want)


@both_pipelines
@pytest.mark.parametrize("step", pipeline_shapes.HAZARDS + pipeline_shapes.SAFE[:3], ids=lambda step: step.name)
def test_stages_change_no_result(step, configs):
    a = np.arange((pipeline_shapes.STEPS + 1) * 256, dtype=np.int32).reshape(-1, 256) * 3
    in_order, pipelined = (
        run(pipeline_shapes.looping(step, stages, 256, 128), a, np.zeros_like(a), configs=configs) for stages in (0, 3)
    )
    assert all(map(torch.equal, in_order, pipelined))


@both_pipelines
@pytest.mark.parametrize("kind", ["var", "local"])
@pytest.mark.parametrize("name", [name for name in pipeline_shapes.INDICES if "tensor" not in name])
def test_an_index_that_the_loop_changes(name, kind, configs):
    a = np.arange(7 * 512, dtype=np.int32).reshape(-1, 512) * 3
    funcs = (pipeline_shapes.indexed(pipeline_shapes.INDICES[name], stages, 512, 128, kind) for stages in (0, 3))
    in_order, pipelined = (run(func, a, np.zeros_like(a), configs=configs)[1] for func in funcs)
    assert torch.equal(in_order, pipelined)


@since("0.1.13", "guards on slices of any tensor")
def test_a_slice_keeps_the_elements_before_the_end():
    memory, out, back = torch.arange(1.0, 17), dev(torch.ones(16)), dev(torch.zeros(16))
    tilelang.compile(end_shapes.slicing(T.dynamic("n")))(dev(memory)[:10], out, back[:10])
    same(out, memory * (memory <= 10))
    same(back, memory * (memory <= 10))


def scoring(pages):
    @T.prim_func
    def score(
        Q: T.Tensor((64, 128), "float8_e4m3fn"),
        Pages: T.Tensor((pages, 64 * 132), "uint8"),
        Out: T.Tensor((pages, 64, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            q, dots = T.alloc_shared((64, 128), "float8_e4m3fn"), T.alloc_fragment((64, 64), "float32")
            raw, raw_scales = T.alloc_shared((64 * 128,), "uint8"), T.alloc_shared((256,), "uint8")
            keys, scales = T.view(raw, (64, 128), "float8_e4m3fn"), T.view(raw_scales, (64,), "float32")
            T.copy(Q, q)
            for page in T.Pipelined(pages, num_stages=2):
                T.copy(Pages[page, : 64 * 128], raw)
                T.copy(Pages[page, 64 * 128 :], raw_scales)
                T.gemm(keys, q, dots, transpose_B=True, clear_accum=True)
                for row, head in T.Parallel(64, 64):
                    Out[page, row, head] = dots[row, head] * scales[row]

    return score


@both_pipelines
def test_a_gemm_on_a_view_of_pipelined_bytes(configs):
    q, keys = (torch.randint(-2, 3, size).to(torch.float8_e4m3fn) for size in ((64, 128), (7, 64, 128)))
    scales, out = torch.randint(1, 9, (7, 64)).float(), dev(torch.zeros(7, 64, 64))
    pages = torch.cat([keys.view(torch.uint8).flatten(1), scales.view(torch.uint8)], 1)
    tilelang.compile(scoring(7), pass_configs=configs)(dev(q), dev(pages), out)
    same(out, keys.float() @ q.float().T * scales[..., None])


COPIES = [((10,), "float32", 4, None, None), ((19,), "float16", 8, None, 1), ((3, 3), "uint8", 4, None, None)]


@pytest.mark.parametrize(("shape", "dtype", "count", "fill", "skips"), [*COPIES, ((10,), "float32", 4, -5.0, None)])
def test_a_copy_fills_what_lies_past_the_end(shape, dtype, count, fill, skips):
    memory = torch.arange(1, end_shapes.THREADS * count + 1).to(getattr(torch, dtype))
    want, out = memory.clone(), dev(torch.zeros_like(memory))
    want[math.prod(shape) :] = fill or 0
    if skips is not None:
        want[skips * count : (skips + 1) * count] = 0
    tensor = dev(memory)[: math.prod(shape)].view(shape)
    tilelang.compile(end_shapes.copying(shape, dtype, count, fill, skips))(tensor, out)
    same(out, want)


@pytest.mark.parametrize("returns", [False, pytest.param(True, marks=since("0.1.13", "vector results"))])
@pytest.mark.parametrize(("length", "lanes"), [(5, 2), (10, 4)])
def test_a_vector_atomic_stops_at_the_end(length, lanes, returns):
    at = torch.arange(end_shapes.THREADS * lanes)
    memory, before = dev(torch.ones(len(at))), dev(torch.zeros(len(at)))
    tilelang.compile(end_shapes.adding(length, lanes, returns))(memory[:length], before)
    same(memory, 1.0 + at * (at < length))
    same(before, (at < length).float() * returns)


@both_pipelines
def test_a_pipeline_fills_with_the_safe_value(configs):
    a = np.arange(60 * 64, dtype=np.float32).reshape(60, 64)
    want = np.pad(a, ((0, 4), (0, 0)), constant_values=-9)
    check(end_shapes.padding(32, 64, 128), a, np.zeros_like(want), want, configs=configs)


@pytest.mark.parametrize("change", fragment_shapes.PARTS, ids=lambda change: change.name)
def test_a_fragment_keeps_what_a_loop_leaves_out(change):
    check(fragment_shapes.changing(change), *fragment_shapes.case(change))


def test_warpgroups_read_what_all_threads_wrote():
    a, b = np.random.default_rng(0).integers(1000, size=(2, branch_shapes.STEPS, 256), dtype=np.int32)
    want = a[:, ::-1] + b.reshape(-1, 2, 128)[..., ::-1].reshape(-1, 256)
    check(branch_shapes.mirroring(), a, b, np.zeros_like(a), want)
