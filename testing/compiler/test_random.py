"""Random numbers, against cuRAND's header compiled for the host, and against Philox's published answer."""

import ctypes
import importlib.util
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tilelang.language as T
from support.compiling import built, emitted, run_on_cpu
from support.random_kernels import GENERATORS, ROUNDS, STARTS, WIDTH, draw_everything

from tilelang_cutedsl.errors import UnsupportedError

PHILOX_OF_ZEROS = [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.fixture(scope="module")
def curand(tmp_path_factory):
    wheels = importlib.util.find_spec("nvidia")
    roots = [*(wheels.submodule_search_locations if wheels else ()), "/usr/local"]
    folders = [folder for root in roots for folder in Path(root).glob("cu*/include")]
    for header in ("curand_kernel.h", "cuda_runtime.h", "crt/host_config.h", "nv/target"):
        if not any((folder / header).exists() for folder in folders):
            pytest.skip(f"needs CUDA's {header}")
    library, source = tmp_path_factory.mktemp("curand") / "draws.so", Path(__file__).with_name("curand_draws.cc")
    flags = ["-std=c++17", "-shared", "-fPIC", "-w", *(f"-I{folder}" for folder in folders)]
    subprocess.run(["c++", *flags, source, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def blank_results():
    return [np.zeros((len(STARTS), ROUNDS, WIDTH), dtype) for dtype in (np.uint32, np.float32, np.float64)]


@pytest.mark.parametrize("generator", GENERATORS)
def test_streams_are_those_of_curand(curand, generator):
    starts, got, want = np.array(STARTS, np.int64), blank_results(), blank_results()
    run_on_cpu(draw_everything(generator), starts, *got)
    for start, *rows in zip(starts, *want, strict=True):
        curand.draw_row(GENERATORS.index(generator), start.ctypes, ROUNDS, WIDTH, *(row.ctypes for row in rows))
    np.testing.assert_array_equal(got[0], want[0])
    for ours, theirs, tolerance in zip(got[1:], want[1:], (1e-5, 1e-13), strict=True):
        np.testing.assert_array_equal(ours[..., :8], theirs[..., :8])
        # Normal numbers take their sines from the host's library here. The GPU tests hold them to every bit.
        np.testing.assert_allclose(ours[..., 8:], theirs[..., 8:], rtol=0, atol=tolerance)


def test_a_generator_outlives_the_branch_that_seeded_it():
    @T.prim_func
    def kernel(Words: T.Tensor((2, 4), "uint32")):
        with T.Kernel(1, threads=2):
            i = T.get_thread_binding()
            if i == 0:
                T.rng_init(0, 0, 0)
            else:
                T.rng_init(0, 0, 1)
            for j in T.serial(4 - i):
                Words[i, j] = T.rng_rand()

    words = np.zeros((2, 4), np.uint32)
    run_on_cpu(kernel, words)
    assert words.tolist() == [PHILOX_OF_ZEROS, [*PHILOX_OF_ZEROS[1:], 0]]


@pytest.mark.parametrize("generator", GENERATORS)
def test_a_generator_lives_in_registers(generator):
    @T.prim_func
    def kernel(Out: T.Tensor((128, 8), "float32"), seed: T.int64, count: T.int32):
        with T.Kernel(1, threads=128):
            T.rng_init(seed, generator=generator)
            for j in T.serial(count):
                Out[T.get_thread_binding(), j] = T.rng_rand_float(dist="normal")

    assert built(kernel).kernels[0].local_bytes == 0


def test_drawing_before_seeding_is_refused():
    @T.prim_func
    def kernel(Words: T.Tensor((1,), "uint32")):
        with T.Kernel(1, threads=1):
            Words[0] = T.rng_rand()

    with pytest.raises(UnsupportedError, match="rng_init must come before"):
        emitted(kernel)
