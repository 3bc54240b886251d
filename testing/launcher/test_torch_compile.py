"""Kernels inside torch.compile. The stand-in driver runs nothing, so these check launches, shapes and graphs."""

import pytest
import torch
from launcher import programs as P
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses import FakeTensorMode

from tilelang_cutedsl import ArgumentError
from tilelang_cutedsl.runtime import Kernel, hooks, tracing
from tilelang_cutedsl.runtime.library import custom_op

# The stand-in's allocator is Python, which Dynamo looks into; torch's own is not.
pytestmark = pytest.mark.filterwarnings("ignore:.*_empty_strided_cpu")


@pytest.fixture(autouse=True)
def fresh_dynamo():
    torch.compiler.reset()


def ints(*shape):
    return torch.zeros(shape, dtype=torch.int32)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("is_old_torch", [True, False])
def test_a_call_that_is_not_traced_launches_once_between_graphs(build, driver, is_old_torch, monkeypatch):
    monkeypatch.setattr(tracing, "_CAN_TRACE", not is_old_torch)
    kernel, counter = build(P.affine, out_idx=[1]), CompileCounterWithBackend("eager")
    kernel = kernel if is_old_torch else kernel.launch
    block = torch.compile(lambda x: kernel(x + 1) * x, backend=counter)
    for rows in (8, 8, 20):
        assert block(torch.ones(rows, 256)).shape == (rows, 256)
        assert driver.launch().params[2] == rows
    assert counter.op_count == 4, "the add and the multiply, static and then dynamic, and none of the launcher's work"


def test_the_first_call_may_come_from_compiled_code(driver, monkeypatch):
    platform, traced = driver.connector()(), []

    def connect():
        traced.append(torch.ones(1) * torch.compiler.is_compiling())
        return platform

    monkeypatch.setattr(hooks, "connect", connect)
    kernel = Kernel(P.artifact(P.affine, out_idx=[1]))
    torch.compile(lambda x: kernel(x + 1) * x, backend="eager")(torch.ones(8, 256))
    assert traced == [0] and driver.launch().params[2] == 8


def test_an_op_compiles_to_one_graph_for_all_sizes(build, driver):
    op, counter = custom_op("launcher::affine", build(P.affine, out_idx=[1])), CompileCounterWithBackend("aot_eager")
    block = torch.compile(lambda x: op(x + 1) * x, backend=counter, fullgraph=True, dynamic=True)
    for rows in (8, 50):
        assert block(torch.ones(rows, 256)).shape == (rows, 256)
        assert driver.launch().params[2] == rows
    assert counter.frame_count == 1


def test_an_op_that_only_writes_in_place_is_kept(build, driver):
    op = custom_op("launcher::affine_into", build(P.affine))
    assert str(torch.ops.launcher.affine_into.default._schema) == "launcher::affine_into(Tensor X, Tensor(a1!) Y) -> ()"
    x, y = torch.ones(8, 256), torch.ones(8, 256)
    assert torch.compile(op, backend="aot_eager", fullgraph=True)(x, y) is None
    assert driver.launch().params[0] == x.data_ptr() and y._version > 0 and x._version == 0


CASES = {
    "derived": ((P.derived_sizes,), [4, 0, 5], lambda: (ints(23), ints(3, 5), 7)),
    "packed": ((P.packed_copy, "int4"), [1], lambda: (torch.zeros(3, 10, dtype=torch.int8),)),
    "optional": ((P.optional_inputs,), [2], lambda: (None, ints(4))),
    "strided": ((P.strided_copy,), [1], lambda: (torch.zeros(6, 64)[:, :32],)),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fake_implementation_agrees_with_the_launcher(build, case):
    program, out_idx, arguments = CASES[case]
    op = custom_op(f"launcher::{case}", build(*program, out_idx=out_idx))
    checks = ("test_schema", "test_faketensor")
    assert torch.library.opcheck(op, arguments(), test_utils=checks) == dict.fromkeys(checks, "SUCCESS")
    real, traced = op(*arguments()), torch.compile(op, backend="aot_eager", fullgraph=True, dynamic=True)(*arguments())
    assert type(real) is type(traced) and [t.shape for t in real] == [t.shape for t in traced]


@pytest.mark.parametrize("case", CASES)
def test_a_bare_call_returns_what_it_does_in_eager_mode(build, driver, case):
    program, out_idx, arguments = CASES[case]
    kernel = build(*program, out_idx=out_idx)
    block = torch.compile(lambda *args: kernel(*args), backend="aot_eager", fullgraph=True, dynamic=True)
    real, traced = kernel(*arguments()), block(*arguments())
    assert type(real) is type(traced) and [t.shape for t in real] == [t.shape for t in traced]
    eager, compiled = driver.launches()
    assert (eager.grid, len(eager.params)) == (compiled.grid, len(compiled.params))


def test_the_fake_implementation_tells_devices_apart_with_no_driver():
    op = custom_op("launcher::devices", Kernel(P.artifact(P.affine, out_idx=[1])))
    with FakeTensorMode():
        y = op(torch.empty(8, 256, device="cuda"))
        assert (y.shape, y.device.type) == ((8, 256), "cuda")
        with pytest.raises(ArgumentError, match=r"'X'.*(CPU|cpu)"):
            op(torch.empty(8, 256))


def test_other_callables_are_refused():
    with pytest.raises(TypeError, match="compiled by tilelang-cutedsl, not a function"):
        custom_op("launcher::nothing", lambda: None)
