"""In a graph, kernels start early and still see each other's work in order."""

import random
from dataclasses import replace

import pytest
import tilelang.language as T
import torch

import tilelang_cutedsl
from tilelang_cutedsl.runtime import Kernel

pytestmark = pytest.mark.gpu
SIZE, TURNS = 1024, 200_001


def slow_copy():
    """It lets the next kernel start at once, and takes about a millisecond before it reads and writes."""

    @T.prim_func
    def slow_copy(X: T.Tensor((SIZE,), "int32"), Y: T.Tensor((SIZE,), "int32"), turns: T.int32):
        with T.Kernel(1, threads=SIZE):
            T.pdl_trigger()
            state = T.alloc_var("uint32", init=1)
            for _ in T.serial(turns):
                state = state * state * T.uint32(turns) + T.uint32(2)
            place = T.get_thread_binding() + T.int32(state & 1) - 1  # An odd `turns` keeps the state odd.
            Y[place] = X[place]

    return tilelang_cutedsl.compile(slow_copy)


def increment(flags=None, cluster=None, is_cooperative=False, own_wait=False):
    blocks = T.dynamic("blocks")

    @T.prim_func
    def increment(X: T.Tensor((blocks, 128), "int32"), Y: T.Tensor((blocks, 128), "int32"), count: T.int32):
        with (
            T.ClusterKernel(blocks, threads=128, cluster_dims=cluster)
            if cluster
            else T.Kernel(blocks, threads=128) as b
        ):
            thread = T.get_thread_binding()
            if own_wait:
                T.pdl_sync()
            if b >= count:
                T.thread_return()
            value = X[b, thread] + 1
            if is_cooperative:
                T.sync_grid()
            Y[b, thread] = value

    kernel = tilelang_cutedsl.compile(increment, compile_flags=flags)
    assert kernel.artifact.plan["kernels"][0]["waits_first"] == (not flags)
    return kernel


def add_one(kernel, x, y, count=SIZE):
    kernel(x.view(-1, 128), y.view(-1, 128), count)


def replayed(chain):
    """`chain(x, y, z, w)` runs in a graph. `x` starts as 5, and the others as 0."""
    tensors = [torch.zeros(SIZE, dtype=torch.int32, device="cuda") for _ in range(4)]
    chain(*tensors)
    graph, results = torch.cuda.CUDAGraph(), set()
    with torch.cuda.graph(graph):
        chain(*tensors)
    for _ in range(5):
        for tensor, value in zip(tensors, (5, 0, 0, 0), strict=True):
            tensor.fill_(value)
        graph.replay()
        results.add(tuple(tuple(tensor.unique().tolist()) for tensor in tensors))
    (result,) = results
    return [value for (value,) in result]


def without_its_wait():
    artifact = increment("--cutedsl-no-dependent-launch").artifact
    kernels = [{**each, "waits_first": True} for each in artifact.plan["kernels"]]
    return Kernel(replace(artifact, plan={**artifact.plan, "kernels": kernels}))


@pytest.mark.parametrize(("build", "read"), [(increment, 6), (without_its_wait, 1)])
def test_a_read_follows_a_write_only_with_the_wait(build, read):
    slow, quick = slow_copy(), build()
    assert replayed(lambda x, y, z, w: (slow(x, y, TURNS), add_one(quick, y, z))) == [5, 5, read, 0]


@pytest.mark.parametrize(("build", "read"), [(increment, 5), (without_its_wait, 1)])
def test_a_write_follows_a_read_only_with_the_wait(build, read):
    slow, quick = slow_copy(), build()
    assert replayed(lambda x, y, z, w: (slow(x, y, TURNS), add_one(quick, w, x))) == [1, read, 0, 0]


def on_another_stream(work):
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()
    side.wait_stream(main)
    with torch.cuda.stream(side):
        work()
    main.wait_stream(side)


MIDDLES = {
    "threads that all return": lambda kernel, y, w: add_one(kernel, y, w, count=0),
    "an empty grid": lambda kernel, y, w: add_one(kernel, y[:0], w[:0]),
    "a kernel of torch's": lambda kernel, y, w: w.mul_(2),
    "a copy": lambda kernel, y, w: w[:8].copy_(w[8:16]),
    "an event": lambda kernel, y, w: torch.cuda.Event().record(),
    "another stream": lambda kernel, y, w: on_another_stream(lambda: add_one(kernel, y, w, count=0)),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_order_holds_across(name):
    slow, quick = slow_copy(), increment()
    chain = lambda x, y, z, w: (slow(x, y, TURNS), MIDDLES[name](quick, y, w), add_one(quick, y, z))  # noqa: E731
    assert replayed(chain) == [5, 5, 6, 0]


def test_a_kernel_waits_for_both_streams_that_it_joins():
    slow, quick = slow_copy(), increment()

    def chain(x, y, z, w):
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            slow(x, y, TURNS)
        add_one(quick, x, w)
        main.wait_stream(side)
        add_one(quick, y, z)

    assert replayed(chain) == [5, 5, 6, 6]


@pytest.mark.parametrize("form", [{"cluster": 2}, {"is_cooperative": True}, {"own_wait": True}], ids=str)
def test_special_launches_in_the_chain(form):
    slow, middle, quick = slow_copy(), increment(**form), increment()
    chain = lambda x, y, z, w: (slow(x, y, TURNS), add_one(middle, y, z), add_one(quick, z, w))  # noqa: E731
    assert replayed(chain) == [5, 5, 6, 7]


def test_a_program_of_several_kernels():
    @T.prim_func
    def twice(X: T.Tensor((SIZE,), "int32"), Y: T.Tensor((SIZE,), "int32"), Z: T.Tensor((SIZE,), "int32")):
        with T.Kernel(1, threads=SIZE):
            Y[T.get_thread_binding()] = X[T.get_thread_binding()] + 1
        with T.Kernel(SIZE, threads=1) as block:
            Z[block] = Y[SIZE - 1 - block] + 1

    slow, both = slow_copy(), tilelang_cutedsl.compile(twice)
    assert replayed(lambda x, y, z, w: (slow(x, y, TURNS), both(y, z, w))) == [5, 5, 6, 7]


def slow_and_self_contained(flags=None):
    @T.prim_func
    def late_copy(X: T.Tensor((SIZE,), "int32"), Y: T.Tensor((SIZE,), "int32"), turns: T.int32):
        with T.Kernel(1, threads=SIZE):
            state = T.alloc_var("uint32", init=1)
            for _ in T.serial(turns):
                state = state * state * T.uint32(turns) + T.uint32(2)
            place = T.get_thread_binding() + T.int32(state & 1) - 1
            Y[place] = X[place]

    kernel = tilelang_cutedsl.compile(late_copy, compile_flags=flags)
    assert kernel.artifact.plan.get("self_contained", False) == (not flags)
    return kernel


def unknown_to_the_launcher(tensor):
    """It claims to have no storage."""
    view = tensor.view(-1)
    view.untyped_storage = lambda: torch.empty(0, device="cuda").untyped_storage()
    return view


@pytest.mark.parametrize(("flags", "read"), [(None, 1), ("--cutedsl-no-graph-branches", 6)])
def test_a_call_passes_one_that_it_seems_to_share_nothing_with(flags, read):
    slow, quick = slow_and_self_contained(flags), increment()
    chain = lambda x, y, z, w: (slow(x, unknown_to_the_launcher(y), TURNS), add_one(quick, y, z))  # noqa: E731
    assert replayed(chain) == [5, 5, read, 0]


AFTER_A_BRANCH = {
    "a read of the passed call's result": (lambda quick, x, y, z: add_one(quick, y, z), [5, 5, 6, 6]),
    "a write to its input": (lambda quick, x, y, z: add_one(quick, z, x), [1, 5, 0, 6]),
    "a write to its result": (lambda quick, x, y, z: add_one(quick, z, y), [5, 1, 0, 6]),
    "a kernel of torch's": (lambda quick, x, y, z: torch.add(y, 2, out=z), [5, 5, 7, 6]),
    "a copy": (lambda quick, x, y, z: z.copy_(y), [5, 5, 5, 6]),
    "another stream": (lambda quick, x, y, z: on_another_stream(lambda: add_one(quick, y, z)), [5, 5, 6, 6]),
    "the end of the graph": (lambda quick, x, y, z: None, [5, 5, 0, 6]),
}


@pytest.mark.parametrize("form", [{}, {"cluster": 2}, {"is_cooperative": True}], ids=str)
@pytest.mark.parametrize("name", AFTER_A_BRANCH)
def test_a_passed_call_still_comes_before(name, form):
    slow, quick, (last, expected) = slow_and_self_contained(), increment(**form), AFTER_A_BRANCH[name]
    assert replayed(lambda x, y, z, w: (slow(x, y, TURNS), add_one(quick, x, w), last(quick, x, y, z))) == expected


@pytest.mark.parametrize("seed", range(4))
def test_a_random_graph_gives_what_its_calls_give_in_turn(seed):
    """Tensors are replaced as it goes, so that the allocator gives their memory to others."""
    slow, quick = slow_and_self_contained(), [increment(), increment(is_cooperative=True)]

    def run():
        draw, kept = random.Random(seed), []
        tensors = [torch.full((SIZE,), 1000 * n, device="cuda").int() for n in range(8)]
        for _ in range(200):
            source, target = draw.sample(range(8), 2)
            if draw.random() < 0.5:
                tensors[target] = torch.empty_like(tensors[source])
            if (kind := draw.random()) < 0.3:
                slow(tensors[source], tensors[target], 2 * draw.randrange(3000) + 1)
            elif kind < 0.95:
                add_one(quick[kind > 0.8], tensors[source], tensors[target])
            else:
                torch.add(tensors[source], 7, out=tensors[target])
            if draw.random() < 0.2:
                kept.append(tensors[target])
        return kept

    expected, graph = torch.stack(run()), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = run()
    for _ in range(3):
        graph.replay()
        assert torch.equal(torch.stack(results), expected)
