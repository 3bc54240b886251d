"""Whole graphs by Inductor, and CUDA graphs, through kernels, jitted functions and tuned ones."""

import pytest
import torch
from support import traced_kernels as K
from torch._dynamo.utils import counters

from tilelang_cutedsl import ArgumentError, custom_op

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()
    counters.clear()
    with torch._inductor.config.patch(compile_threads=1):  # Its pool takes longer to start than these compiles.
        yield
    torch.compiler.reset()


def rand(rows, width=K.WIDTH):
    return torch.randn(rows, width, device="cuda")


def test_bare_calls_of_every_kind_share_one_graph_for_all_sizes():
    steps = [K.incrementer(kind) for kind in ("kernel", "lazy", "eager", "static", "tuned")]

    @torch.compile(fullgraph=True, dynamic=True)
    def block(x):
        for increment in steps:
            x = increment(x * 2)
        return x

    for rows in (3, 50):
        expected = x = rand(rows)
        for _ in steps:
            expected = expected * 2 + 1
        assert torch.equal(block(x), expected)
    assert counters["stats"]["unique_graphs"] == 1


def test_writes_keep_their_order_and_reach_the_caller():
    steps = [K.accumulator(kind) for kind in ("kernel", "eager", "tuned")]

    @torch.compile(fullgraph=True, dynamic=True)
    def step(x, total):
        seen = [total * 2]
        for accumulate in steps:
            accumulate(x, total[1:])
            seen.append(total * 2)
        return seen

    for rows in (3, 50):
        x, total = rand(rows), rand(rows + 1)
        expected = total.clone()
        first, *rest = step(x, total)
        assert torch.equal(first, expected * 2)
        for seen in rest:
            expected[1:] += x
            assert torch.equal(seen, expected * 2)
        assert torch.equal(total, expected)


def test_reduce_overhead_replays_a_cuda_graph_for_each_size():
    """The tuned functions search during torch's warm-up, whose allocations come from the graph's pool."""
    steps = [(K.incrementer(kind), K.accumulator(kind)) for kind in ("kernel", "eager", "tuned")]

    @torch.compile(fullgraph=True, dynamic=True, mode="reduce-overhead")
    def block(x):
        y = x * 2
        for increment, accumulate in steps:
            y = increment(y)
            accumulate(x, y)
        return y * 2

    for rows in (3, 50):
        for _ in range(3):  # The warm-up, the recording and a replay.
            x = rand(rows)
            assert torch.equal(block(x), (x * 2 + 1 + x + 1 + x + 1 + x) * 2)
        x = rand(rows)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            y = block(x)
        assert torch.equal(y, (x * 2 + 1 + x + 1 + x + 1 + x) * 2)
        assert not [event.name for event in profile.events() if event.name.startswith("tilelang_cutedsl::")]
    assert not counters["inductor"]["cudagraph_skips"]


def test_reduce_overhead_writes_a_buffer_once_in_each_call():
    accumulate, total = K.accumulator("tuned"), torch.zeros(3, K.WIDTH, device="cuda")
    torch._dynamo.mark_static_address(total)

    @torch.compile(fullgraph=True, mode="reduce-overhead")
    def step(x):
        accumulate(x * 2, total)
        return total * 2

    for calls in range(1, 5):
        torch.compiler.cudagraph_mark_step_begin()
        assert step(torch.ones(3, K.WIDTH, device="cuda")).eq(4 * calls).all() and total.eq(2 * calls).all()
    assert not counters["inductor"]["cudagraph_skips"]


def test_custom_op_takes_all_three():
    ops = [custom_op(f"on_gpu::increment_{kind}", K.incrementer(kind)) for kind in ("kernel", "eager", "tuned")]
    block = torch.compile(lambda x: ops[0](ops[1](ops[2](x * 2))), fullgraph=True, dynamic=True)
    for rows in (3, 50):
        x = rand(rows)
        assert torch.equal(block(x), x * 2 + 1 + 1 + 1)
    for x in (rand(3).half(), rand(3, 64), rand(3).cpu()):
        with torch._subclasses.FakeTensorMode() as mode, pytest.raises(ArgumentError, match="'X'"):
            ops[0](mode.from_tensor(x))
