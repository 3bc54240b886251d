"""Remembering: records, resuming, locks, bundles and ranks."""

import json
import multiprocessing
import os
import signal
import warnings

import pytest
import torch
import torch.distributed as dist
from autotune.tuning_kernels import N, increment, statuses, threads, tune

from tilelang_cutedsl import BackendWarning, SetupError, autotune
from tilelang_cutedsl.autotune import session
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.cli import bundles
from tilelang_cutedsl.compat import versions

pytestmark = pytest.mark.usefixtures("card")

SPACE = threads(32, 64, 128)


def in_processes(function, count):
    """What `function(rank)` returns or raises in each of `count` forks; None for one that dies."""
    context = multiprocessing.get_context("fork")
    pipes = [context.Pipe(duplex=False) for _ in range(count)]

    def main(rank):
        try:
            pipes[rank][1].send(function(rank))
        except Exception as error:
            pipes[rank][1].send(f"{type(error).__name__}: {error}")

    processes = [context.Process(target=main, args=(rank,), daemon=True) for rank in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(200)
        assert not process.is_alive()
    return [reader.recv() if reader.poll() else None for reader, _ in pipes]


@pytest.fixture
def measured(monkeypatch):
    """The indices of the configs that this process runs."""
    indices, measure = [], session.Session._measure

    def spy(self, trial, *rest):
        indices.append(trial.index)
        measure(self, trial, *rest)

    monkeypatch.setattr(session.Session, "_measure", spy)
    return indices


def test_a_record_is_readable_editable_and_clearable(records, measured):
    first = tune(SPACE, ref_prog=lambda x: x + 1)
    document = json.loads(first.path.read_text())
    assert first.path.parent == records and document["version"] == 1 and document["winner"] == {"threads": 128}
    assert document["key"]["arguments"] == {"X": "float32[1024] strides [1]"}
    assert document["key"]["card"] == "Simulated card 1, 132 SMs" and "tilelang" in document["key"]["toolchain"]

    measured.clear()
    again = tune(SPACE, ref_prog=lambda x: x + 1)
    assert again.cached and (again.trials, again.reference_ms) == (first.trials, first.reference_ms)

    edited = json.dumps({**document, "winner": {"threads": 256}}, sort_keys=True, indent=4).replace("\n", "\r\n")
    first.path.write_bytes(edited.encode("utf-8-sig"))
    assert tune(SPACE, ref_prog=lambda x: x + 1).config == {"threads": 256} and not measured

    assert tune(SPACE, ref_prog=lambda x: x + 1, force_retune=True).config == {"threads": 128}
    assert autotune.clear_cache("another") == 0 and autotune.clear_cache(increment) == 1
    assert not list(records.iterdir())


def test_a_winner_outlives_upgrades_until_it_is_tuned_again(monkeypatch, measured):
    def upgrade(version):
        monkeypatch.setattr(versions, "installed", lambda _: version)

    def edit(path, **fields):
        path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))

    space = threads(64, 128)
    upgrade("7.9")
    first = tune(space).path
    edit(first, winner={"threads": 64})
    upgrade("7.10")
    measured.clear()
    kept = tune(space)
    assert (kept.cached, kept.config, kept.path, measured) == (True, {"threads": 64}, first, [])

    second = tune(space, force_retune=True).path
    for version, path in [("7.10", second), ("8.0", second), ("7.9", first)]:
        upgrade(version)
        assert tune(space).path == path and second != first

    upgrade("8.0")
    edit(second, winner=None)
    edit(first, key={**json.loads(first.read_text())["key"], "card": "Another card"})
    measured.clear()
    assert not tune(space).cached and sorted(set(measured)) == [0, 1], "nor is another toolchain's search resumed"
    assert autotune.clear_cache(increment) == 3


def test_a_size_that_no_config_suits_leaves_its_buckets_record_alone():
    path = tune(threads(128), constants={"n": N}, buckets={"n": "pow2", "X": "pow2"}).path
    before = path.read_bytes()
    with pytest.warns(BackendWarning, match="Tuning again"), pytest.raises(autotune.TuningError):
        tune(threads(128), torch.zeros(1000), constants={"n": 1000}, buckets={"n": "pow2", "X": "pow2"})
    assert path.read_bytes() == before


def test_configs_that_look_alike_in_a_record_come_back_as_the_one_that_won():
    space = [{"threads": 128, "bug": object()}, {"threads": 128, "bug": object()}]

    def kernel(threads, bug):
        return increment(threads=threads, bug="fault" if bug is space[0]["bug"] else "none")

    for is_cached in (False, True):
        result = autotune.tune(kernel, space, {"X": torch.zeros(N)}, out_idx=-1, launch=False)
        assert (result.cached, result.config) == (is_cached, space[1])


def test_a_damaged_or_unsuitable_record_is_never_believed():
    path = tune(threads(64, 128)).path
    good = json.loads(path.read_text())
    path.write_text(json.dumps({**good, "winner": {"threads": 96}, "trials": [*good["trials"], {"index": "x"}]}))
    with pytest.warns(BackendWarning, match=r"must divide n.*Using Config\(threads=128\)"):
        assert tune(threads(64, 128)).cached
    for text in (json.dumps(good)[:-40], json.dumps({**good, "version": 2}), json.dumps({**good, "winner": {"z": 1}})):
        path.write_text(text)
        with pytest.warns(BackendWarning, match="ignoring the tuning record"):
            result = tune(threads(64, 128))
        assert not result.cached and json.loads(path.read_text())["winner"] == {"threads": 128}


def test_a_folder_that_cannot_be_written_costs_a_warning(records):
    records.write_text("in the way")
    with pytest.warns(BackendWarning, match="cannot write"):
        assert not tune(threads(128)).cached
    assert tune(threads(128)).cached


def test_a_killed_search_resumes(measured, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", "1")
    monkeypatch.setattr("tilelang_cutedsl.autotune.tuner._SECONDS_BETWEEN_SAVES", 0)
    space = [{"bug": "fault"}, {"bug": "wrong"}, *threads(32, 128, 64)]

    def killed_at_the_last(_):
        measure = session.Session._measure
        session.Session._measure = lambda self, trial, *rest: (
            os.kill(os.getpid(), signal.SIGKILL) if trial.index == 4 else measure(self, trial, *rest)
        )
        tune(space)

    assert in_processes(killed_at_the_last, 1) == [None]
    with pytest.warns(BackendWarning, match="disagrees with 3 other configs"):
        result = tune(space)
    assert sorted(measured) == [1, 3, 4], "only what is new, or leads its group, is run"
    assert result.config == {"threads": 128} and statuses(result) == ["execution", "mismatch", "ok", "ok", "ok"]


def test_of_several_processes_one_tunes_and_the_others_wait():
    def job(_):
        result = tune(SPACE)
        return result.cached, dict(result.config)

    best = {"threads": 128}
    assert sorted(in_processes(job, 3), key=str) == [(False, best), (True, best), (True, best)]


def test_during_capture_a_record_serves_and_a_miss_is_explained(monkeypatch):
    tune(threads(128))
    monkeypatch.setattr(cards.Card, "is_capturing", lambda _: True)
    assert tune(threads(128)).cached
    with pytest.raises(autotune.TuningError, match="while a CUDA graph is being captured"):
        tune(threads(64))


def test_a_bundle_carries_the_winner_and_can_be_built_without_a_gpu(tmp_path, monkeypatch, card):
    tune(SPACE)
    monkeypatch.setattr(cards, "find", lambda index=None: None)
    monkeypatch.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
    assert tune(SPACE, launch=False).cached
    with pytest.raises(SetupError, match="tuning needs a GPU"):
        tune(threads(64))
    monkeypatch.delenv("TILELANG_CUTEDSL_RECORD")
    bundles.pack(tmp_path / "model.bundle", [tmp_path / "used"])

    autotune.clear_cache()
    monkeypatch.setattr(cards, "find", lambda index=None: card)
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(tmp_path / "model.bundle"))
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    result = tune(SPACE, torch.zeros(N))
    assert result.cached and result.config == {"threads": 128} and result.output.eq(1).all()
    with pytest.raises(SetupError, match="a tuning result for `increment`"):
        tune(threads(64))


@pytest.fixture
def join(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")

    def join(rank):
        dist.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=rank, world_size=2)
        return dist.group.WORLD

    return join


def test_ranks_split_the_configs_and_agree(join, measured):
    # Rank 1 alone would choose the wrong kernel: it is the fastest there, and comes first in a tie.
    space = [{"threads": 256}, {"bug": "wrong"}, {"threads": 1024}, {"threads": 96}, {"threads": 512}, {"threads": 64}]

    def job(rank):
        group = join(rank)
        warnings.simplefilter("ignore")
        result = tune(space, torch.randn(N) + rank, group=group)
        return dict(result.config), statuses(result), measured, tune(space, group=group).cached

    (config, outcomes, first, cached), (other_config, other_outcomes, second, other_cached) = in_processes(job, 2)
    assert config == other_config and config["threads"] in (64, 256) and cached and other_cached
    assert outcomes == other_outcomes == ["ok", "mismatch", "ok", "rejected", "ok", "ok"]
    assert sorted(first[:3]) == [0, 2, 4] and sorted(second[:2]) == [1, 5] and 2 not in second


def test_ranks_that_agreed_on_a_bucket_meet_its_other_sizes_alone(join):
    def job(rank):
        options = {"buckets": {"n": "pow2", "X": "pow2"}, "group": join(rank), "group_timeout": 30}
        sizes = (N, 768) if rank else (N,)
        return [tune(threads(128), torch.zeros(n), constants={"n": n}, **options).cached for n in sizes]

    assert in_processes(job, 2) == [[False], [False, True]]


@pytest.mark.parametrize(
    ("fate", "message"),
    [
        ("dies", "rank 1 has shown no sign of life"),
        ("raises", "rank 1 stopped tuning: KeyError"),
        ("strays", "different"),
    ],
)
def test_a_lost_rank_is_an_error(join, fate, message):
    def job(rank):
        def reference(x):
            if rank == 1 and fate == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            return {}["bug"] if rank == 1 else x + 1

        space = threads(128, 32 if rank and fate == "strays" else 64)
        return tune(space, ref_prog=reference, group=join(rank), group_timeout=3 if fate == "dies" else 100).config

    answer = in_processes(job, 2)[0]
    assert answer.startswith("TuningError") and message in answer
