"""TileLang's decorator and class, the options of `tune`, and TILELANG_CUTEDSL_TUNE."""

import re
import sys
import warnings
from pathlib import Path

import pytest
import tilelang
import tilelang.language as T
import torch
from autotune.tuning_kernels import N, accumulate, increment, statuses, threads, tune
from tilelang.autotuner import AutoTuner, set_autotune_inputs

from tilelang_cutedsl import BackendWarning, autotune
from tilelang_cutedsl.autotune import knobs, tuner
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.driver import sources
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration.kernel import make_program

pytestmark = pytest.mark.usefixtures("card")


@pytest.fixture
def searches(monkeypatch):
    """The name of each kernel that is measured."""
    names, search = [], tuner._tune
    monkeypatch.setattr(tuner, "_tune", lambda task, *rest: names.append(task.name) or search(task, *rest))
    return names


def lazy(configs, **options):
    return tilelang.autotune(configs=configs, **options)(tilelang.jit(out_idx=[-1])(increment))


def python_calls(action):
    """The functions of TileLang and of this package that it runs, apart from the simulated card's hooks."""
    codes = []
    sys.setprofile(lambda frame, event, _: codes.append(frame.f_code) if event == "call" else None)
    try:
        action()
    finally:
        sys.setprofile(None)
    theirs = [code for code in codes if re.search(r"/tilelang(/|_cutedsl/(?!runtime/))", code.co_filename)]
    return [code.co_name for code in theirs if code.co_name != "<listcomp>"]


def test_lazy_decorator(searches):
    def configs(n, **_):
        return [{"threads": 96}, *threads(64, n // 8)]

    tuned, state = lazy(configs, ref_prog=lambda x: x + 1), torch.get_rng_state()
    kernel = tuned(N)
    assert torch.equal(torch.get_rng_state(), state), "making inputs moved the caller's generator"
    assert kernel.config == {"threads": 128} and kernel.latency > 0 and kernel.ref_latency > 0
    assert statuses(kernel.tuning) == ["rejected", "ok", "ok"] and kernel(torch.zeros(N)).eq(1).all()
    assert tuned(N) is kernel and tuned(n=N) is kernel and tuned.compile(N) is kernel
    assert python_calls(lambda: tuned(N)) == ["call"]

    assert getattr(tuned(N, threads=32), "config", None) is None
    assert lazy(configs, ref_prog=lambda x: x + 1)(N).tuning.cached and searches == ["increment"]
    with pytest.raises(ValueError, match="Unused keys"):
        lazy([{"blocks": 1}])(N)


@pytest.mark.parametrize("is_tuned_first", [False, True])
def test_a_value_that_equals_the_default_skips_tuning_for_that_call_alone(is_tuned_first):
    tuned = lazy(threads(64))
    for is_tuned in (is_tuned_first, not is_tuned_first):
        kernel = tuned(N) if is_tuned else tuned(N, threads=128)
        assert f"[{64 if is_tuned else 128}, 1, 1]" in kernel.prim_func.script()


@pytest.mark.filterwarnings("ignore:the recorded winner")
@pytest.mark.parametrize(
    "configs",
    [
        autotune.SearchSpace(threads(64, 128), lambda args, cfg: len(args["X"]) % cfg.threads == 0),
        lambda X, Y: {"threads": [count for count in (64, 128) if X.shape[0] % count == 0]},
    ],
)
def test_a_winner_serves_only_the_sizes_of_its_bucket_that_the_space_allows(configs):
    tuned = tilelang.autotune(configs=configs)(tilelang.jit(accumulate))
    autotune.configure(buckets={"X": "pow2", "Y": "pow2"})(tuned)
    for size, best in [(1024, 128), (960, 64), (768, 128)]:
        x, y = torch.ones(size), torch.ones(size)
        tuned(x, y)
        assert y.eq(2).all() and tuned.compile(x, y).config == {"threads": best}


def test_a_search_on_no_tokens_does_not_decide_for_its_bucket(searches):
    tuned = tilelang.autotune(configs=threads(64, 128))(tilelang.jit(accumulate))
    autotune.configure(buckets={"X": [N], "Y": [N]})(tuned)
    nothing, x = torch.ones(0), torch.ones(N)
    tuned(nothing, nothing)
    assert tuned.compile(x, x).latency == pytest.approx(0.010, rel=0.01) and len(searches) == 2
    tuned._tuner_cache.clear()
    assert tuned.compile(nothing, nothing).tuning.path == tuned.compile(x, x).tuning.path


def test_a_config_may_set_a_scalar_of_the_launch():
    def accumulate_on_grid(X, blocks: T.int32, Y, threads=32):
        X: T.Tensor((N,), "float32")
        Y: T.Tensor((N,), "float32")
        with T.Kernel(blocks, threads=threads) as b:
            Y[b * threads + T.get_thread_binding()] += X[b * threads + T.get_thread_binding()]

    configs = [{"blocks": N // count, "threads": count} for count in (64, 128)]
    x, y, jit = torch.ones(N), torch.zeros(N), tilelang.jit(accumulate_on_grid)
    tuned = tilelang.autotune(configs=configs)(jit)
    tuned(x, Y=y)
    tuned(x, Y=y)
    with set_autotune_inputs(x, y):
        tilelang.autotune(configs=configs)(jit)(x, Y=y)
    assert autotune.tune(jit, configs, (x, y)).config == configs[1] and y.eq(4).all()


def test_eager_decorator_tunes_on_its_own_arguments_and_buckets_them(searches):
    def configs(X, Y):
        assert X[0] == "tensor" and X[2] == X.shape
        return threads(64, 128)

    tuned = tilelang.autotune(configs=configs)(tilelang.jit(accumulate))
    autotune.configure(buckets={"X": "pow2", "Y": "pow2"})(tuned)
    for size in (1024, 1024, 768, 2048):
        x, y = torch.ones(size), torch.ones(size)
        tuned(x, y)
        assert y.eq(2).all()
    assert len(searches) == 2 and python_calls(lambda: tuned(x, y)) == ["call"]
    assert tuned.compile(x, y).config == {"threads": 128} and y.eq(3).all()
    autotune.clear_cache(tuned)
    tuned(x, y)
    assert len(searches) == 3 and y.eq(4).all()


def test_inputs_are_declared_supplied_or_asked_for():
    def tuned(**options):
        return tilelang.autotune(configs=threads(64, 128), **options)(tilelang.jit(accumulate))

    with pytest.raises(ValueError, match=r"'X'.*dynamic shape.*set_autotune_inputs"):
        tuned().compile()
    x, y, supplied = torch.ones(N), torch.ones(N), []
    with set_autotune_inputs(x, y):
        assert tuned().compile().config == {"threads": 128} and y.eq(1).all()
    kernel = tuned(supply_prog=lambda params: supplied.append(params) or [x, y]).compile()
    assert kernel.config == {"threads": 128} and [len(params) for params in supplied] == [2]


def test_the_size_that_supply_prog_makes_is_in_the_key():
    calls, count = [], 0

    def is_cached(size):
        def supply(_):
            nonlocal count
            count += 1
            calls.append(size)
            return [torch.ones(size), torch.ones(size)]

        tuned = tilelang.autotune(configs=threads(128), supply_prog=supply)(tilelang.jit(accumulate))
        return tuned.compile().tuning.cached

    assert [*map(is_cached, (128, N, 128))] == [False, False, True] and calls == [128, N]


def test_do_not_specialize_shares_the_config_but_not_the_kernel(searches, monkeypatch):
    monkeypatch.setenv("TILELANG_AUTO_TUNING_DISABLE_CACHE", "1")
    tuned = lazy(threads(64, 128), do_not_specialize=["n"])
    for n in (N, 2 * N):
        assert tuned(n)(torch.zeros(n)).shape == (n,)
    assert len(searches) == len(tuned._tuner_cache) == 1


def test_the_autotuner_class():
    flag = {tilelang.PassConfigKey.TL_DISABLE_WARP_SPECIALIZED: True}
    configs = [{"threads": 96}, {"threads": 64}, {"threads": 128, "pass_configs": flag}]
    seen = []
    for _ in range(2):
        autotuner = AutoTuner.from_kernel(increment, configs).set_compile_args(out_idx=[-1])
        result = autotuner.set_profile_args(ref_prog=lambda x: x + 1).run(warmup=1, rep=1, on_trial=seen.append)
        assert result.config == configs[2] and result.kernel.pass_configs["tl.disable_warp_specialized"]
        assert result.latency > 0 and result.ref_latency > 0 and "cute.kernel" in result.libcode
    assert [record["status"] for record in seen] == ["compile_error", "ok", "ok", "cache_hit"]


def test_pinned_configs_that_do_not_fit_are_dropped_and_then_the_space_is_searched():
    too_big = {"shared": 300_000}
    with pytest.warns(BackendWarning, match=r"(?s)1 of the 2 pinned.*300,000 bytes of shared memory.*232,448"):
        result = tune(autotune.SearchSpace({"threads": [64, 128]}, pinned=[too_big, {"threads": 32}]))
    assert result.config == {"threads": 32} and len(result.trials) == 2
    space = autotune.SearchSpace({"threads": [64, 128]}, pinned=[too_big])
    with pytest.warns(BackendWarning, match="Tuning its search space of 2 configs"):
        assert lazy(space)(N).config == {"threads": 128}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert lazy(space)(N).tuning.cached


@pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")
def test_pinned_configs_that_a_budget_leaves_untried_are_not_called_unfit():
    space = autotune.SearchSpace([], pinned=[{"spare": spare} for spare in range(20)])
    assert len(tune(space, budget=1e-3).trials) < 20


def test_callbacks_are_called_by_position(searches):
    def persistent(grid, threads):
        return increment(grid * threads, threads)

    x, seen = torch.zeros(N), []
    space = autotune.SearchSpace({"threads": [64, 128, 256]}, lambda a, b: a["X"].numel() // b.threads <= 8)
    options = {
        "out_idx": -1,
        "grid_fn": lambda c, d: c["X"].numel() // d.threads,
        "transforms": {"X": lambda e: e + 5},
        "key_fn": lambda f: f["X"].dtype,
        "ref_prog": lambda g: seen.append(float(g[0])) or g + 1,
    }
    result = autotune.tune(persistent, space, lambda h: (x,), **options)
    assert [trial.config.threads for trial in result.trials] == [128, 256]
    assert set(seen) == {5.0} and result.output.eq(1).all()
    again = autotune.tune(persistent, space, lambda h: (x + 1,), **options)
    assert again.cached and again.kernel is result.kernel and again.output.eq(2).all()
    shorter = autotune.tune(persistent, space, lambda h: (x[:512],), **options)
    assert shorter.cached and shorter.output.shape == (512,) and len(searches) == 1


def test_a_plain_function_is_built_from_what_it_reads_now():
    def plain(threads):
        return increment(threads=threads, bug=bug)

    space = autotune.SearchSpace(threads(128))
    for bug, added in [("none", 1), ("wrong", 2)]:  # noqa: B007
        assert autotune.tune(plain, space, (torch.zeros(N),), out_idx=-1).output.eq(added).all()


def test_an_eager_kernel_through_tune():
    x, y = torch.ones(N), torch.ones(N)
    result = autotune.tune(tilelang.jit(accumulate), {"threads": [64, 128]}, (x, y))
    assert result.config.threads == 128 and y.eq(2).all()


def test_table_plot_and_progress(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tuner, "_on_terminal", lambda: True)
    result = tune(threads(64, 96, 128), verbose=True)
    shown = capsys.readouterr().err
    assert "Tuning increment" in shown and result.table() in shown
    _, _, best, second, failed = result.table().splitlines()
    assert "1.00x" in best and "threads=128" in best and "threads=64" in second and "rejected" in failed
    pytest.importorskip("matplotlib")
    result.plot(tmp_path / "trials.svg")
    assert "threads=64" in (tmp_path / "trials.svg").read_text()


def test_first_launch_searches_the_compilers_choices(monkeypatch, searches):
    def renamed(program, config):
        """The simulated card knows a kernel by its name and block alone, so each flag stands for another program."""
        func = {None: increment(threads=64), "faster": increment(), "other bits": increment(bug="wrong")}[config.flag]
        return make_program(func, "sm_90a", -1, None, None)

    monkeypatch.setenv("TILELANG_CUTEDSL_TUNE", "1")
    monkeypatch.setattr(knobs, "KNOBS", {"flag": lambda *_: ["other bits", "faster"]})
    monkeypatch.setattr(knobs, "applied", renamed)
    for _ in range(2):
        kernel = tilelang.JITKernel(increment(threads=64), out_idx=-1)
        with monkeypatch.context() as capturing:
            capturing.setattr(cards.Card, "is_capturing", lambda _: True)
            assert kernel(torch.zeros(N)).eq(1).all() and hasattr(kernel, "compiler_tuning") == bool(searches)
        assert kernel(torch.zeros(N)).eq(1).all() and kernel.compiler_tuning.config == {"flag": "faster"}
        assert statuses(kernel.compiler_tuning) == ["ok", "mismatch", "ok"] and len(searches) == 1
        assert not python_calls(lambda: kernel(torch.zeros(N)))  # noqa: B023


def test_each_size_has_its_own_search_and_winner(monkeypatch, searches):
    def program(threads):
        return tilelang.jit(accumulate).get_tir(torch.zeros(N), torch.zeros(N), threads=threads)

    def renamed(_, config):
        return make_program(program({None: 32, "wider": 128}[config.flag]), "sm_90a", None, None, None)

    monkeypatch.setenv("TILELANG_CUTEDSL_TUNE", "1")
    monkeypatch.setattr(knobs, "KNOBS", {"flag": lambda *_: ["wider"]})
    monkeypatch.setattr(knobs, "applied", renamed)
    kernel = tilelang.JITKernel(program(32))
    for size, count in [(1024, 1), (768, 1), (2048, 2), (1024, 2), (1536, 2)]:
        y = torch.zeros(size)
        kernel(torch.ones(size), y)
        assert y.eq(1).all() and len(searches) == count and kernel.compiler_tuning.config == {"flag": "wider"}
    with monkeypatch.context() as capturing:
        capturing.setattr(cards.Card, "is_capturing", lambda _: True)
        kernel(torch.ones(4096), y := torch.zeros(4096))
    assert y.eq(1).all() and len(searches) == 2


def test_a_record_over_the_first_releases_knobs_is_found(monkeypatch, searches):
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNE", "1")
    with monkeypatch.context() as earlier:
        earlier.setattr(knobs, "KNOBS", knobs.RELEASED)
        tilelang.JITKernel(increment(), out_idx=-1)(torch.zeros(N))
    kernel = tilelang.JITKernel(increment(), out_idx=-1)
    assert kernel(torch.zeros(N)).eq(1).all() and kernel.compiler_tuning.cached and len(searches) == 1
    assert "store_cache" in knobs.space_for(kernel.program, kernel.adapter.kernel.artifact).axes
    assert "store_cache" not in kernel.compiler_tuning.config


def test_the_knobs_reach_ptxas():
    @T.prim_func
    def hungry(X: T.Tensor((96, N), "float32"), Y: T.Tensor((96, N), "float32")):
        with T.Kernel(N // 256, threads=256) as b:
            i, row = b * 256 + T.get_thread_binding(), T.alloc_local((96,), "float32")
            for j in T.unroll(96):
                row[j] = X[j, i]
            T.sync_threads()
            for j in T.unroll(96):
                Y[j, i] = row[j] * row[95 - j] + row[(j + 40) % 96]

    program = make_program(hungry, "sm_90a", -1, None, None)
    default = sources.obtain(program)
    axes = knobs.space_for(program, default).axes
    for name in ("register_usage_level", "load_cache", "store_cache", "min_blocks_per_sm"):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            built = sources.obtain(knobs.applied(program, autotune.Config({name: axes[name][-1]})))
        assert built.binary.ptx == default.binary.ptx and built.binary.cubin != default.binary.cubin
    assert built.binary.kernels[0].registers <= 80 < default.binary.kernels[0].registers
    unbound = sources.obtain(knobs.applied(program, autotune.Config({"bound": axes["occupancy_bound"][-1]})))
    assert ".minnctapersm" in default.binary.ptx and ".minnctapersm" not in unbound.binary.ptx


def test_the_examples_define_kernels_whose_keys_survive_the_way_to_a_worker(monkeypatch):
    """Or a winner would be compiled a second time."""
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    import tune_backward
    import tune_moe
    import tune_pinned
    import tune_quantisation

    x = torch.empty(384, 384, dtype=torch.bfloat16)
    for jit, args, configs in [
        (tune_moe.gating.jit_impl, (256, 8), tune_moe.GATING_CONFIGS),
        (tune_moe.grouped_gemm, (8, 256, 256), tune_moe.GEMM_SPACE),
        (tune_quantisation.tuned_quantise.jit_impl, (1024, "float4_e2m1fn"), tune_quantisation.CONFIGS),
        (tune_backward.input_gradients.jit_impl, (x, x, x, 132), tune_backward.CONFIGS),
        (tune_pinned.self_gate.jit_impl, (x, x), tune_pinned.SPACE),
    ]:
        program = make_program(jit.get_tir(*args, **next(iter(configs))), "sm_90a", jit.out_idx, None, None)
        assert Program.from_json(program.to_json()).key == program.key and len(configs) == 24
