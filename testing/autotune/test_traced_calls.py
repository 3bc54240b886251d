"""torch.compile through kernels, jitted functions and tuned ones, on the simulated card."""

import dataclasses
import functools

import pytest
import tilelang
import tilelang.language as T
import torch
from support import traced_kernels as K
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode

from tilelang_cutedsl import ArgumentError, UnsupportedError, autotune, custom_op

pytestmark = pytest.mark.usefixtures("card")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def whole(function, backend="aot_eager", **options):
    return torch.compile(function, backend=backend, fullgraph=True, **options)


def rand(rows, width=K.WIDTH):
    return torch.randn(rows, width)


@pytest.mark.parametrize("kind", ["kernel", "lazy", "eager", "static", "tuned"])
def test_a_bare_call_is_in_one_graph_for_all_sizes(kind):
    increment, counter = K.incrementer(kind), CompileCounterWithBackend("aot_eager")
    block = whole(lambda x: increment(x * 2) * x, counter, dynamic=True)
    for rows in (3, 5):
        x = rand(rows)
        assert torch.equal(block(x), (x * 2 + 1) * x)
    assert counter.frame_count == 1


@pytest.mark.parametrize("kind", ["kernel", "eager", "tuned"])
def test_writes_keep_their_order_and_reach_the_caller(kind):
    accumulate = K.accumulator(kind)

    def step(x, total):
        before = total * 1
        accumulate(x, total[1:])
        scratch = x.clone()
        accumulate(x, scratch)
        return before, total * 1, scratch

    x, total = rand(3), rand(4)
    old, new = total.clone(), torch.cat([total[:1], total[1:] + x])
    before, after, doubled = whole(step, dynamic=True)(x, total)
    assert torch.equal(before, old) and torch.equal(after, new) and torch.equal(total, new)
    assert torch.equal(doubled, x * 2)


def test_inductor_runs_the_operators():
    increment, accumulate = K.incrementer("eager"), K.accumulator("eager")

    def step(x, total):
        accumulate(increment(x), total)
        return increment(total)

    x, total = rand(3), torch.zeros(3, K.WIDTH)
    assert torch.equal(whole(step, "inductor", dynamic=True)(x, total), x + 1 + 1) and torch.equal(total, x + 1)


def test_another_kernel_or_constant_in_the_same_place_is_noticed():
    @dataclasses.dataclass(frozen=True)
    class Tile:
        threads: int

    @tilelang.jit(out_idx=-1)
    def factory(tile, name):
        return K.increment_program(threads=tile.threads).with_attr("global_symbol", name)

    x = rand(3)
    call, make = whole(lambda kernel, x: kernel(x)), whole(lambda x, tile, name: factory(tile, name)(x))
    for name, added in [("right", 1), ("wrong", 2), ("right", 1)]:
        assert torch.equal(call(factory(Tile(128), name), x), x + added)
        assert torch.equal(make(x, Tile(128), name), x + added)


def test_a_backward_may_call_kernels():
    increment = K.incrementer("eager")

    class Increment(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return increment(x)

        @staticmethod
        def backward(ctx, dy):
            return increment(dy.contiguous())

    x = rand(3).requires_grad_()
    whole(lambda x: Increment.apply(x) * 3)(x).sum().backward()
    assert x.grad.eq(4).all()


def test_a_size_may_depend_on_a_tensors_contents():
    increment = K.incrementer("eager")
    x = rand(6)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert torch.equal(whole(lambda x: increment(x[x[:, 0] > -9]))(x), x + 1)


@pytest.mark.parametrize("kind", ["kernel", "eager", "tuned"])
def test_a_wrong_argument_is_refused_as_in_eager_mode(kind):
    increment, x = K.incrementer(kind), rand(3).double()
    with pytest.raises(torch._dynamo.exc.Unsupported, match="float32"):
        whole(lambda x: increment(x + 1))(x)
    torch.compiler.reset()
    with pytest.raises(autotune.TuningError if kind == "tuned" else ArgumentError, match="float32"):
        torch.compile(lambda x: increment(x + 1), backend="eager")(x)


def test_a_kernel_that_follows_pointers_breaks_the_graph():
    @tilelang.jit
    def gather(Table, Y):
        Table: T.Tensor((1,), T.ptr)
        Y: T.Tensor((32,), T.float32)
        with T.Kernel(1, threads=32):
            source = T.make_tensor(Table[0], (32,), T.float32)
            Y[T.get_thread_binding()] = source[T.get_thread_binding()]

    with pytest.raises(torch._dynamo.exc.Unsupported, match="cannot see what it touches"):
        whole(lambda table, y: gather(table, y))(torch.zeros(1, dtype=torch.int64), torch.zeros(32))


@pytest.mark.parametrize("kind", ["kernel", "eager", "static", "tuned"])
def test_custom_op_takes_kernels_and_functions(kind):
    op, counter = custom_op(f"traced::{kind}", K.incrementer(kind)), CompileCounterWithBackend("aot_eager")
    block = whole(lambda x: op(x * 2) * x, counter, dynamic=True)
    for rows in (3, 5):
        x = rand(rows)
        assert torch.equal(block(x), (x * 2 + 1) * x) and torch.equal(op(x), x + 1)
    assert counter.frame_count == 1


@pytest.mark.parametrize("kind", ["eager", "tuned"])
def test_custom_op_knows_what_a_function_writes(kind):
    op = custom_op(f"traced::into_{kind}", K.accumulator(kind))
    x, total = rand(3), torch.zeros(3, K.WIDTH)
    whole(op)(x, total)
    assert torch.equal(total, x) and total._version > 0 and x._version == 0


def test_custom_op_gives_a_lazy_function_its_keywords():
    factory, x = tilelang.jit(out_idx=-1)(K.increment_program), rand(3, 256)
    free, bound = custom_op("traced::free", factory), custom_op("traced::bound", functools.partial(factory, width=256))
    assert torch.equal(whole(lambda x: bound(free(x, width=256)))(x), x + 1 + 1)


def test_an_operator_holds_each_kernel_to_its_schema():
    @tilelang.jit
    def sometimes_writes(X, Y, scribble: bool = False):
        X: T.Tensor((32,), T.float32)
        Y: T.Tensor((32,), T.float32)
        with T.Kernel(1, threads=32):
            Y[T.get_thread_binding()] = X[T.get_thread_binding()] + 1.0
            if scribble:
                X[T.get_thread_binding()] = 0.0

    op = custom_op("traced::sometimes_writes", sometimes_writes)
    with pytest.raises(UnsupportedError, match="writes 'X', which torch was told is only read"):
        op(torch.zeros(32), torch.zeros(32), scribble=True)


WRONG = {
    "dtype": lambda: torch.empty(3, 128, dtype=torch.float16),
    "width": lambda: torch.empty(3, 64),
    "rank": lambda: torch.empty(128),
    "strides": lambda: torch.empty(3, 256)[:, ::2],
    "alignment": lambda: torch.empty(3 * 128 + 1, dtype=torch.float32)[1:].view(3, 128),
}


def test_the_fake_implementation_refuses_in_the_launchers_words():
    @T.prim_func
    def wide(X: T.Tensor((3, 128), "float32"), Y: T.Tensor((3, 128), "float32")):
        with T.Kernel(1, threads=96):
            T.copy(X, Y)

    kernel = tilelang.compile(wide, out_idx=-1)
    op = custom_op("traced::strict", kernel)
    for fault, make in WRONG.items():
        with pytest.raises(ArgumentError) as real:
            kernel(make())
        with FakeTensorMode(), pytest.raises(ArgumentError) as fake:
            op(make())
        assert str(fake.value).partition("0x")[0] == str(real.value).partition("0x")[0], fault
