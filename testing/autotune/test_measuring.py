"""Bad candidates cost only themselves, and the caller's tensors change once."""

import gc
import os
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import torch
from autotune.tuning_kernels import N, accumulate_strided, increment, statuses, threads, tune

from tilelang_cutedsl import BackendWarning, SetupError, autotune
from tilelang_cutedsl.autotune.measure import messages
from tilelang_cutedsl.driver import sources

pytestmark = pytest.mark.usefixtures("card")


def test_the_fastest_wins_from_a_cold_l2_and_slow_ones_get_few_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = torch.randn(N)
    result = tune([*threads(1024, 64, 128), {"threads": 128, "spare": 1}], x)
    assert result.config.threads == 128 and not result.cached and result.transport == "CUDA IPC"
    assert torch.equal(result.output, x + 1) and torch.equal(result.kernel(x), x + 1)
    slowest, _, best, twin = sorted(result.trials, key=lambda trial: trial.index)
    assert best.latency_ms == pytest.approx(0.010, rel=0.01) and 0 < best.margin_ms < 0.0001
    assert slowest.latency_ms == pytest.approx(0.013, rel=0.01) and slowest.runs < best.runs / 4
    assert {(best.same_as, twin.same_as), (twin.same_as, best.same_as)} & {(None, 2), (None, 3)}
    assert min(best.runs, twin.runs) == 0 and twin.latency_ms == best.latency_ms
    assert [path.name for path in tmp_path.iterdir()] == ["records"]


def test_every_kind_of_failure_is_recorded_and_skipped_off_the_main_thread():
    bugs = [{"bug": bug} for bug in ("unsupported", "fault", "crash", "stall")]
    space = [{"threads": 96}, *bugs, {"shared": 300_000}, {"bug": "flaky"}, {"threads": 64}]
    with ThreadPoolExecutor(1) as pool, pytest.warns(BackendWarning, match="1 of the 8 configs"):
        result = pool.submit(tune, space, timeout=1).result()
    assert result.config == {"threads": 64}
    assert statuses(result) == ["rejected", "compile", *["execution"] * 2, "timeout", "resources", "execution", "ok"]
    table = result.table()
    for reason in ("must divide n", "no_such_function", "ILLEGAL_ADDRESS", "crashed (Killed)", "within 1 s"):
        assert reason in table
    assert "needs 300,000 bytes of shared memory, against a limit of 232,448" in table
    assert_no_process_is_left()


def assert_no_process_is_left():
    def leftovers():
        mine = psutil.Process().cmdline()
        children = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
        return [child for child in children if child.cmdline() == mine or "measure.server" in str(child.cmdline())]

    deadline = time.monotonic() + 20
    while time.monotonic() < deadline:
        try:
            if not leftovers():
                return
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.05)
    pytest.fail(f"still running: {leftovers()}")


def test_a_compile_that_hangs_or_crashes_costs_one_config(monkeypatch):
    compile_normally = sources.lookup_or_compile

    def misbehave(program):
        if "stall" in program.name:
            time.sleep(100)
        if "crash" in program.name:
            os._exit(3)
        return compile_normally(program)

    tune(threads(128))  # Now it is in the cache, and well within the limit.
    monkeypatch.setattr(sources, "lookup_or_compile", misbehave)
    result = tune([{"bug": "stall"}, {"bug": "crash"}, {"threads": 128}], compile_time_limit=3)
    assert statuses(result) == ["timeout", "compile", "ok"]
    assert "the compile crashed (exit status 3)" in result.table()


def test_when_all_fail_the_causes_are_grouped(records):
    with pytest.raises(autotune.TuningError) as caught:
        tune([*threads(96, 160, 224), {"shared": 300_000}])
    message = str(caught.value)
    assert "3 raised an error while the kernel was being defined, such as Config(threads=96)" in message
    assert "1 did not fit the GPU, such as Config(shared=300000)" in message and "232,448" in message
    assert len(caught.value.trials) == 4 and not list(records.glob("*.json"))


def test_candidates_that_disagree_with_the_majority_cannot_win():
    space = [{"bug": "wrong"}, {"bug": "partial"}, *threads(32, 64)]
    with pytest.warns(BackendWarning, match="give different results"):
        result = tune(space, torch.randn(N))
    assert result.config == {"threads": 64} and statuses(result) == ["mismatch", "mismatch", "ok", "ok"]
    assert tune(space[:1] + space[2:], skip_check=True).config == {"bug": "wrong"}


@pytest.mark.parametrize("ref_prog", [None, lambda x: x + 1])
def test_candidates_that_skip_elements_lose_to_one_that_writes_them(ref_prog):
    skipping = [{"bug": "partial"}, {"bug": "partial", "threads": 64}]
    with pytest.warns(BackendWarning, match="leaves 1 elements unwritten"):
        result = tune([*skipping, {"threads": 32}], ref_prog=ref_prog)
    assert result.config == {"threads": 32} and statuses(result) == ["mismatch", "mismatch", "ok"]


def test_compare_must_leave_something_to_check():
    with pytest.raises(ValueError, match="names nothing that `increment_none` returns or writes"):
        tune(threads(128), compare=["X"])


def test_no_tensor_outlives_the_call():
    space, x = autotune.SearchSpace([{"bug": "unsupported"}, {"bug": "fault"}, *threads(96, 128)]), torch.zeros(N)
    gc.disable()
    try:
        tensors = weakref.ref(x), weakref.ref(tune(space, x).output)
        del x
        assert_no_process_is_left()
        assert [tensor() for tensor in tensors] == [None, None]
    finally:
        gc.enable()


def test_a_tie_goes_to_the_earliest_config():
    with pytest.warns(BackendWarning, match="No result has a majority"):
        assert tune([{"threads": 32}, {"bug": "wrong"}]).config == {"threads": 32}


def test_a_candidate_that_writes_over_the_inputs_spoils_no_other(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", "1")
    x = torch.randn(N)
    before = x.clone()
    result = tune([{"bug": "scribble"}, *threads(64)], x, ref_prog=lambda x: x + 1, launch=False)
    assert statuses(result) == ["ok", "ok"] and torch.equal(x, before)


def test_the_reference_overrules_a_majority_and_works_on_copies():
    x = torch.zeros(N)
    result = tune([*threads(128, 64), {"bug": "wrong"}], x, ref_prog=lambda x: x.add_(2))
    assert result.config == {"bug": "wrong"} and result.reference_ms > 0 and not x.any()
    assert "Y differs from ref_prog's: 1,024 of 1,024 elements, such as 1 against 2" in result.table()


def test_a_manual_check_decides_by_asserting():
    def check(got, wanted):
        assert torch.equal(got[0], wanted[0] + 1), "not two more"

    result = tune([{"threads": 128}, {"bug": "wrong"}], ref_prog=lambda x: x + 1, manual_check_prog=check)
    assert statuses(result) == ["mismatch", "ok"] and "not two more" in result.table()


@pytest.mark.parametrize("ipc", ["works", "no export", "no import", "other memory", "fatal"])
def test_an_aliased_strided_argument_changes_exactly_once(ipc, monkeypatch):
    monkeypatch.setenv("SIMULATED_IPC", ipc)
    monkeypatch.setattr(messages, "MAILBOX_BYTES", 3000)
    storage = torch.arange(2 * N + 1, dtype=torch.float32)
    view, expected = storage[1::2], storage.clone()
    expected[1::2] *= 2
    result = autotune.tune(accumulate_strided, threads(64, 128), (view, view), ref_prog=lambda x, y: y.add_(x))
    assert statuses(result) == ["ok", "ok"] and torch.equal(storage, expected)
    assert result.transport == ("CUDA IPC" if ipc == "works" else "host memory")


@pytest.mark.parametrize("callback", ["ref_prog", "manual_check_prog", "grid_fn", "key_fn", "args_fn", "predicate_fn"])
def test_a_bug_in_a_callback_propagates(callback):
    def bug(*_):
        raise ZeroDivisionError

    x = torch.randn(N)
    options = {"args_fn": lambda _: (x,), "ref_prog": lambda x: x + 1, callback: bug}
    space = autotune.SearchSpace(threads(128), options.pop("predicate_fn", None))
    with pytest.raises(ZeroDivisionError):
        autotune.tune(increment, space, out_idx=-1, **options)
    assert_no_process_is_left()


def test_a_process_that_cannot_start_explains_itself(monkeypatch):
    monkeypatch.setenv("SIMULATED_MEMORY", "full")
    with pytest.raises(SetupError, match=r"(?s)could not start.*CUDA_ERROR_OUT_OF_MEMORY in cuMemAlloc"):
        tune(threads(128))


def test_a_budget_ends_the_search_once_something_works():
    result = tune([{"threads": 128, "spare": spare} for spare in range(50)], budget=1e-3)
    assert 1 <= len(result.trials) < 5 and result.trials[0].ok
