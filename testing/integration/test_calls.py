"""The shortcuts for cached `@tilelang.jit` calls pick the kernel and arguments that TileLang's own path picks."""

import itertools
import random

import pytest
import tilelang
import tilelang.language as T
import torch
from integration.plugin_kernels import add_into, scale
from tilelang.jit import JITImpl

from tilelang_cutedsl.integration.kernel import CuTeDSLKernel

stock_call = JITImpl.__call__.__wrapped__


def strided(X, gain: T.float32, threads: int = 32, *, Bias=None, flag=False):
    rows, pitch = T.const("rows, pitch")
    X: T.StridedTensor((rows, 4), (pitch, 1), T.float32)
    Bias: T.Tensor((4,), T.float32)
    with T.Kernel(rows, threads=threads) as row:
        X[row, 0] = X[row, 0] * gain


def packed(X):
    width = T.const("width")
    X: T.Tensor((width,), T.float4_e2m1fn)
    with T.Kernel(1, threads=32):
        T.evaluate(0)


def without_compiler(function):
    """Each "kernel" returns its own serial number and the identities of its arguments."""
    jit = tilelang.jit(function)
    serials = itertools.count()
    jit.compile = lambda *_, **__: lambda *args, serial=next(serials): (serial, [id(arg) for arg in args])  # noqa: B008
    return jit


def forbid_binding(jit, monkeypatch):
    monkeypatch.setattr(jit.func, "parse_args", lambda *_, **__: pytest.fail("took the slow path"))


def test_eager_calls_agree_with_tilelang_in_every_form(monkeypatch):
    jit = without_compiler(strided)
    views = [torch.empty(2, 4), torch.empty(3, 4), torch.empty(2, 8)[:, :4]]
    bias = torch.empty(4)
    calls = [
        call
        for x, gain, threads in itertools.product(views, (0.5, 2.0), (32, 64))
        for call in [
            ((x, gain), {}),
            ((x, gain, threads), {}),
            ((x,), {"threads": threads, "gain": gain}),
            ((), {"Bias": bias, "gain": gain, "flag": True, "X": x}),
        ]
    ]
    for args, kwargs in random.Random(0).sample(calls * 2, 2 * len(calls)):
        assert jit(*args, **kwargs) == stock_call(jit, *args, **kwargs)
    expected = [stock_call(jit, *args, **kwargs) for args, kwargs in calls]
    assert len({serial for serial, _ in expected}) == 9
    forbid_binding(jit, monkeypatch)
    assert [jit(*args, **kwargs) for args, kwargs in calls] == expected


def test_packed_tensors_are_keyed_by_their_logical_size():
    jit = without_compiler(packed)
    tensors = [torch.empty(8, dtype=torch.int8), torch.empty(8, dtype=torch.int16), torch.empty(16, dtype=torch.int8)]
    assert [jit(x)[0] for x in tensors * 2] == [0, 1, 1, 0, 1, 1]


def test_explicit_sizes_win_over_the_tensors():
    jit = without_compiler(add_into)
    x = torch.empty(2, 32)
    assert [jit(x, x)[0], jit(x, x, rows=1)[0], jit(x, x, rows=1)[0], jit(x, x)[0]] == [0, 1, 1, 0]


def test_clearing_tilelangs_tables_recompiles():
    jit = without_compiler(add_into)
    x = torch.empty(2, 32)
    assert [jit(x, x)[0], jit(x, x)[0]] == [0, 0]
    jit._kernel_cache.clear()
    assert jit(x, x)[0] == 1


def test_lazy_calls_agree_with_tilelang(monkeypatch):
    jit = without_compiler(scale)
    kernels = [jit(2.0), jit(3.0), jit(factor=2.0), jit(2.0, size=512)]
    assert [kernel()[0] for kernel in kernels] == [0, 1, 0, 2]
    with pytest.raises(TypeError, match="hashable"):
        jit([2.0])
    monkeypatch.setattr(jit._call_form_cache, "lookup", lambda *_: pytest.fail("took the slow path"))
    assert [jit(2.0), jit(3.0), jit(factor=2.0), jit(2.0, size=512)] == kernels


def test_calls_survive_torch_compile():
    """Neither the kernel object nor a `jit` function may trip Dynamo. A ufunc stands in for the native launcher."""
    import numpy

    kernel = CuTeDSLKernel.__new__(CuTeDSLKernel)
    kernel.torch_function = numpy.frompyfunc(lambda value: value * 2, 1, 1)
    jit = tilelang.jit(scale)
    jit.compile = lambda *_: kernel
    block = torch.compile(lambda x: (x + 1) * kernel(3) * jit(2.0)(5), backend="eager")
    for _ in range(2):
        assert torch.equal(block(torch.ones(2)), torch.full((2,), 120.0))
