"""`tilelang.autotune` on a card, with good configs and with ones that fail, fault or never end."""

import contextlib
import faulthandler
import hashlib
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gpu_programs as K
import pytest
import tilelang
import tilelang.language as T
import torch
import torch.nn.functional as F
from gpu_checks import (
    assert_bf16_close,
    build,
    check_linear,
    dev,
    linear_inputs,
    linear_ref,
    randn,
    rng,
    same,
)
from gpu_isolation import isolated
from integration.plugin_support import python
from support import traced_kernels
from tilelang.autotuner import set_autotune_inputs

from tilelang_cutedsl import autotune
from tilelang_cutedsl.autotune.measure import driver, messages
from tilelang_cutedsl.cli import bundles
from tilelang_cutedsl.compat import versions

pytestmark = pytest.mark.gpu

STALL_SECONDS = 20
FITS = {"block_k": 64, "stages": 2}
TOO_BIG = [{"block_k": 256, "stages": 4}, {"block_k": 256, "stages": 3}]  # 512 and 384 KiB of shared memory


def tune(factory, configs, timeout=60, **jit_options):
    return tilelang.autotune(configs=configs, warmup=2, rep=5, timeout=timeout)(
        tilelang.jit(out_idx=[-1], **jit_options)(factory)
    )


def test_autotune_lazy():
    configs = [{"block_m": m, "block_n": n} for m in (64, 128) for n in (64, 128)]
    tuned = tilelang.autotune(configs=configs, warmup=2, rep=5, ref_prog=linear_ref)(
        tilelang.jit(out_idx=[-1])(K.linear)
    )
    kernel = tuned(512, 512, 256)
    x, w = linear_inputs(512, 512, 256)
    assert_bf16_close(kernel(x, w), linear_ref(x, w))
    assert kernel.config in configs and kernel.latency > 0
    assert tuned(512, 512, 256) is kernel, "tuned twice for the same shape"


def tune_rms_norm():
    return tilelang.autotune(configs=[{"threads": 64}, {"threads": 128}, {"threads": 256}], warmup=2, rep=5)(K.rms_norm)


def test_autotune_eager_with_declared_inputs():
    x, gain = randn(64, 2048, dtype=torch.bfloat16), randn(2048)
    with tilelang.autotuner.set_autotune_inputs(x, gain):
        y = tune_rms_norm()(x, gain)
    assert_bf16_close(y, F.rms_norm(x.float(), (2048,), gain, 1e-6))


def test_autotune_eager_uses_the_tensors_it_was_called_with():
    x, gain = randn(64, 4096, dtype=torch.bfloat16), randn(4096)  # the row count is dynamic
    assert_bf16_close(tune_rms_norm()(x, gain), F.rms_norm(x.float(), (4096,), gain, 1e-6))


def test_winners_are_served_after_an_upgrade_and_with_no_tilelang(tmp_path, monkeypatch):
    def bucketed():
        return autotune.configure(buckets={"X": "pow2"})(traced_kernels.tuned(traced_kernels.increment))

    monkeypatch.delenv("TILELANG_AUTO_TUNING_DISABLE_CACHE")
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(tmp_path / "records"))
    inputs, tuned = [randn(rows, 128) for rows in (5, 3000)], bucketed()
    configs = [tuned.compile(x).config for x in inputs]

    installed, tuned = versions.installed, bucketed()
    with monkeypatch.context() as upgraded:
        upgraded.setattr(versions, "installed", lambda name: "9.0" if name == "tilelang-cutedsl" else installed(name))
        upgraded.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
        kernels = [tuned.compile(x) for x in inputs]
        assert [(kernel.tuning.cached, kernel.config) for kernel in kernels] == [(True, each) for each in configs]
        traced_kernels.tuned(traced_kernels.accumulate)(inputs[0], inputs[0].clone())
    bundles.pack(tmp_path / "model.bundle", [tmp_path / "used"])
    cubins = [hashlib.sha256(kernel.adapter.kernel.cubin).hexdigest() for kernel in kernels]

    code = f"""
import hashlib, sys, torch, tilelang_cutedsl
functions = tilelang_cutedsl.load({str(tmp_path / "model.bundle")!r}).tuned
for rows, cubin in zip((8, 2049), {cubins!r}):
    x = torch.randn(rows, 128, device="cuda")
    assert torch.equal(functions["increment"](x), x + 1)
    assert hashlib.sha256(functions["increment"].kernel(x).cubin).hexdigest() == cubin
x, total = torch.ones(5, 128, device="cuda"), torch.zeros(5, 128, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    functions["accumulate"](x, total)
graph.replay(), graph.replay()
assert total.eq(2).all()
assert not {{"tilelang", "tvm", "tvm_ffi", "cutlass"}} & set(sys.modules)
"""
    python("-c", code)


def build_tunable_shift(n=256, shift=1.0, block=64):
    @T.prim_func
    def main(A: T.Tensor((n,), "float32"), Out: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block), threads=64) as b:
            for i in T.Parallel(block):
                Out[b * block + i] = A[b * block + i] + shift

    return main


def test_tuning_is_not_reused_across_problems():
    """A tuned kernel is never handed back for another size or another constant."""
    tune = tilelang.autotune(configs=[{"block": 64}, {"block": 128}], warmup=1, rep=1)
    tuned = tune(tilelang.jit(out_idx=[1])(build_tunable_shift))
    for n, shift in ((256, 1.0), (640, 1.0), (256, 4.0)):
        a = torch.randn(n, generator=rng())
        same(tuned(n, shift)(dev(a)), a + shift)


def test_autotune_with_timeout_off_the_main_thread():
    tuned = tune(K.linear, [FITS, {"block_k": 32, "stages": 3}], timeout=45)
    with ThreadPoolExecutor(1) as pool:
        kernel = pool.submit(tuned, 256, 256, 1024).result()
    check_linear(kernel, 256, 256, 1024)


def test_autotune_skips_a_config_that_needs_too_much_shared_memory():
    kernel = tune(K.linear, [TOO_BIG[0], FITS])(256, 256, 2048)
    assert kernel.config == FITS
    check_linear(kernel, 256, 256, 2048)


def test_autotune_skips_a_first_config_that_rejects_the_shape():
    def whole_tiles_only(m, n, k, block_k=64, stages=2):
        assert k % block_k == 0, "block_k must divide k"
        return K.linear(m, n, k, block_k=block_k, stages=stages)

    kernel = tune(whole_tiles_only, [{"block_k": 128, "stages": 2}, FITS])(256, 256, 192)
    check_linear(kernel, 256, 256, 192)


def test_autotune_names_the_cause_when_every_config_fails():
    with pytest.raises(Exception, match=r"(?i)shared[ _-]?mem|smem"):
        tune(K.linear, TOO_BIG)(256, 256, 4096)


@pytest.mark.parametrize("declare_inputs", [False, True], ids=["plain", "declared_inputs"])
def test_autotune_updates_an_in_place_tensor_exactly_once(declare_inputs):
    tuned = tilelang.autotune(configs=[{"threads": 128}, {"threads": 256}], warmup=2, rep=5)(K.accumulate)
    total, delta = randn(8192), randn(8192)
    want = total.clone()
    for _ in range(2):  # the call that tunes, then one that does not
        want += delta
        with set_autotune_inputs(total, delta) if declare_inputs else contextlib.nullcontext():
            tuned(total, delta)
        torch.testing.assert_close(total, want)


def faulting_config(fault):
    configs = [{"fault": fault, "threads": 128}, {"fault": "none", "threads": 128}, {"fault": "none", "threads": 256}]
    tuned = tune(K.faulty_increment, configs, pass_configs={tilelang.PassConfigKey.TL_DISABLE_SAFE_MEMORY_ACCESS: True})
    x, skip = randn(4096), torch.tensor([1 << 38], device="cuda")
    with set_autotune_inputs(x, skip):
        kernel = tuned(4096)
    assert kernel.config["fault"] == "none", "the faulting config won"
    torch.testing.assert_close(kernel(x, skip), x + 1)


@pytest.mark.parametrize("fault", ["trap", "wild_read"])
def test_autotune_survives_a_faulting_config(fault):
    isolated(faulting_config, fault)


def stalling_config():
    x = torch.arange(4096, dtype=torch.int32, device="cuda")
    spins = torch.tensor([5_000_000], dtype=torch.int32, device="cuda")
    probe, timings = build(K.stalling_increment(4096, stall=True)), []
    for _ in range(4):
        start = time.perf_counter()
        probe(x, spins)
        torch.cuda.synchronize()
        timings.append(time.perf_counter() - start)
    assert min(timings) > 0.01, "the stall loop was optimised away"
    spins.fill_(min(int(5_000_000 * STALL_SECONDS / min(timings)), 1_500_000_000))

    configs = [{"stall": True, "threads": 128}, {"stall": False, "threads": 128}, {"stall": False, "threads": 256}]
    faulthandler.dump_traceback_later(55, exit=True)
    with set_autotune_inputs(x, spins):
        kernel = tune(K.stalling_increment, configs, timeout=4)(4096)
    assert not kernel.config["stall"], "the stalling config won"
    start = time.perf_counter()
    assert torch.equal(kernel(x, spins), x + 1)
    torch.cuda.synchronize()
    waited = time.perf_counter() - start
    assert waited < 5, f"the abandoned config kept the GPU busy for {waited:.0f} s after tuning returned"


def test_autotune_abandons_a_config_that_does_not_end():
    isolated(stalling_config)


def add_columns(rows, threads=128, repeats=1, step=1.0):
    """Y += step * X, on two columns of one matrix. Each repeat is an atomic, so that none can be optimised away."""

    @T.prim_func
    def add_columns(X: T.StridedTensor((rows,), (3,), "float32"), Y: T.StridedTensor((rows,), (3,), "float32")):
        with T.Kernel(rows // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            for _ in T.serial(repeats):
                T.atomic_add(Y[i], X[i] * (step / repeats))

    return add_columns


@pytest.mark.parametrize("ipc", [True, False], ids=["ipc_if_allowed", "host_memory"])
def test_tune_times_checks_and_leaves_views_intact(ipc, monkeypatch):
    def refuse(*_):
        raise driver.DriverError("as in some containers", 1)

    if not ipc:
        monkeypatch.setattr(driver.Device, "export_memory", refuse)
    monkeypatch.setattr(messages, "MAILBOX_BYTES", 5 << 20)
    autotune.clear_cache(add_columns)
    rows = 1 << 20
    space = [{"repeats": 64}, {"step": 2.0}, {"threads": 256}]
    with torch.cuda.stream(torch.cuda.Stream()), pytest.warns(UserWarning, match="disagrees with 2 other configs"):
        matrix = torch.randint(1, 9, (rows, 3), device="cuda").float()
        want = matrix.clone()
        want[:, 2] += want[:, 1]
        result = autotune.tune(add_columns, space, (matrix[:, 1], matrix[:, 2]), constants={"rows": rows}, verbose=True)
        assert torch.equal(matrix, want)
    print("tensors travelled by", result.transport)
    best, slow, wrong = result.trials
    assert (best.config, wrong.status) == (space[2], "mismatch") and slow.latency_ms > best.latency_ms > 0
    assert ipc or result.transport == "host memory"


def test_capture_uses_a_recorded_winner_and_refuses_to_tune(monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DISABLE_CACHE", "0")
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(tmp_path))
    x, gain = randn(64, 2048, dtype=torch.bfloat16), randn(2048)
    want = tune_rms_norm()(x, gain)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tune_rms_norm()(x, gain)
        with pytest.raises(autotune.TuningError, match="being captured"):
            tune_rms_norm()(x[:32], gain)
    graph.replay()
    assert torch.equal(y, want)


def test_first_launch_tunes_the_compilers_choices(monkeypatch):
    x, gain = randn(2048, 8192, dtype=torch.bfloat16), randn(8192)
    func = K.rms_norm.get_tir(x, gain)
    want = tilelang.compile(func)(x, gain)
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNE", "1")
    kernel = tilelang.compile(func)
    assert torch.equal(kernel(x, gain), want) and torch.equal(kernel(x, gain), want)
    print(kernel.compiler_tuning.table())
    assert len(kernel.compiler_tuning.trials) > 4 and all(trial.ok for trial in kernel.compiler_tuning.trials)


@pytest.mark.parametrize("example", ["tune_moe", "tune_quantisation", "tune_backward", "tune_pinned"])
def test_example(example, monkeypatch, capsys):
    """Each checks its own results against torch."""
    folder = Path(__file__).resolve().parents[2] / "examples"
    monkeypatch.syspath_prepend(folder)
    runpy.run_path(str(folder / f"{example}.py"), run_name="__main__")
    tables = capsys.readouterr().out
    print(tables)
    assert "1.00x" in tables and not any(word in tables for word in ("mismatch", "execution", "timeout")), tables
