"""Divisions by a variable, and shifts of bytes, have the values that they are written to have."""

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, compilation, run_on_cpu

from tilelang_cutedsl.toolchain.sass import disassemble

LOWEST = -(2**31)


@T.prim_func
def dividing(Out: T.Tensor((2, 3, 4), "int64"), m: T.int32, n: T.int32, is_defined: T.int32):
    with T.Kernel(3, threads=1) as b:
        for i in T.serial(4):
            if i < 4 * is_defined:
                Out[0, b, i] = T.cast(m // n, "int64") + i
                Out[1, b, i] = (T.cast(b, "int64") * 1000 - 7) % (T.cast(n, "int64") + 4 >> 3)


@pytest.mark.parametrize(("m", "n"), [(100, 7), (-100, 7), (100, -7), (5, 0), (LOWEST, -1), (LOWEST, 33), (9, LOWEST)])
def test_a_division_that_moves(m, n):
    out = np.full((2, 3, 4), -99, np.int64)
    is_defined = n != 0 and (m, n) != (LOWEST, -1)
    run_on_cpu(dividing, out, m, n, int(is_defined))
    if not is_defined:
        assert (out == -99).all()
    else:
        assert out[0].tolist() == [[m // n + i for i in range(4)]] * 3
        assert out[1].tolist() == [[(b * 1000 - 7) % (n + 4 >> 3)] * 4 for b in range(3)]


def test_it_is_both_moved_and_narrowed():
    compiled = compilation(dividing)
    assert ".s64" not in "".join(line for line in compiled.artifact().binary.ptx.splitlines() if "div" in line)
    assert len({each.message for each in compiled.passes.remarks if each.name == "divisions"}) == 2


@pytest.mark.parametrize("lanes", [2, 4, 16])
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_every_shift_of_every_byte(dtype, lanes):
    @T.prim_func
    def shifting(X: T.Tensor((256,), dtype), Y: T.Tensor((2, 8, 256), dtype)):
        with T.Kernel(256 // lanes, threads=1) as b:
            for count in range(8):
                for i in T.vectorized(lanes):
                    Y[0, count, b * lanes + i] = X[b * lanes + i] << T.cast(count, dtype)
                    Y[1, count, b * lanes + i] = X[b * lanes + i] >> T.cast(count, dtype)

    x = np.random.default_rng(0).permutation(256).astype(dtype)
    y, counts = np.zeros((2, 8, 256), dtype), np.arange(8, dtype=dtype)[:, None]
    run_on_cpu(shifting, x, y)
    assert (y == np.stack([x << counts, x >> counts])).all()


def test_a_mask_of_several_conditions_is_one_select():
    @T.prim_func
    def masked(X: T.Tensor((32,), "float32"), a: T.int32, b: T.int32, c: T.int32):
        with T.Kernel(1, threads=32):
            t = T.get_thread_binding()
            x = X[t]
            X[t] = T.if_then_else((t < a) & (t > b) & (t != c), x, -T.infinity("float32"))

    assert disassemble(built(masked).cubin).count("FSEL") == 1
