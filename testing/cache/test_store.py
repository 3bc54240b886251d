import errno
import os
import random
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from integration.plugin_support import append_line, fork, kill, made_up_artifact, mutate, wait

from tilelang_cutedsl import cache
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import BackendWarning, SetupError
from tilelang_cutedsl.support import container


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    versions.stamp()
    return tmp_path / "cache"


def get(name, size=2000):
    """Checks the artifact, and returns whether it had to be built."""
    built = []
    artifact = cache.get_or_build(name, lambda: built.append(name) or made_up_artifact(name, size))
    assert artifact == made_up_artifact(name, size)
    return bool(built)


def test_a_kernel_is_built_once():
    assert [get("a"), get("a"), get("b"), get("a")] == [True, False, True, False]


def test_another_toolchain_misses(monkeypatch):
    get("a")
    monkeypatch.setattr(versions, "stamp", lambda: "another")
    assert get("a")


def test_a_disabled_cache_touches_no_disk(root, monkeypatch):
    monkeypatch.setenv("TILELANG_DISABLE_CACHE", "1")
    assert get("a") and get("a")
    assert not root.exists()


def test_later_folders_are_read_and_never_written(root, tmp_path, monkeypatch):
    get("a")
    before = sorted(root.rglob("*"))
    monkeypatch.setenv("TILELANG_CACHE_DIR", f"{tmp_path / 'own'}{os.pathsep}{root}")
    assert [get("a"), get("b"), get("b")] == [False, True, False]
    assert sorted(root.rglob("*")) == before


def test_a_failed_build_stores_nothing_and_frees_the_lock():
    with pytest.raises(ZeroDivisionError):
        cache.get_or_build("a", lambda: 1 / 0)
    assert wait(fork(get, "a")) == 0
    assert not get("a")


def test_8_processes_with_4_threads_each_build_each_kernel_once(tmp_path):
    log = tmp_path / "builds"
    names = [f"k{i}" for i in range(6)]

    def build(name):
        append_line(log, name)
        time.sleep(0.05)
        return made_up_artifact(name)

    def use(name):
        assert cache.get_or_build(name, lambda: build(name)) == made_up_artifact(name)

    def rank(seed):
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(use, random.Random(seed).sample(names * 2, 12)))

    assert [wait(pid) for pid in [fork(rank, seed) for seed in range(8)]] == [0] * 8
    assert sorted(log.read_text().split()) == names


def test_200_kills_at_random_points_leave_a_usable_cache():
    size = 100_000
    artifacts = {f"k{i}": made_up_artifact(f"k{i}", size) for i in range(2)}

    def churn(started):
        os.write(started, b".")
        while True:
            for name, artifact in artifacts.items():
                cache.get_or_build(name, lambda artifact=artifact: artifact)
            cache.prune(0)

    rng = random.Random(0)
    outcomes = set()
    reader, writer = os.pipe()
    for _ in range(200):
        pid = fork(churn, writer)
        os.read(reader, 1)
        time.sleep(rng.uniform(0, 0.01))
        assert kill(pid) == -signal.SIGKILL
        outcomes.update(get(name, size) for name in artifacts)
    os.close(reader)
    os.close(writer)
    assert outcomes == {True, False}


def test_a_killed_holder_blocks_nobody_even_if_its_child_lives(tmp_path):
    reader, writer = os.pipe()

    def hold():
        with cache.locked(tmp_path / "lock"):
            os.write(writer, str(fork(time.sleep, 60)).encode())
            time.sleep(60)

    holder = fork(hold)
    orphan = int(os.read(reader, 16))
    try:
        with cache.locked(tmp_path / "lock", patience=0.05) as held:
            assert not held
        kill(holder)
        with cache.locked(tmp_path / "lock", patience=10) as held:
            assert held
    finally:
        os.kill(orphan, signal.SIGKILL)
        os.close(reader)
        os.close(writer)


def test_a_long_wait_names_the_process_that_holds_the_lock(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(cache.lock, "_QUIET_SECONDS", 0.05)
    monkeypatch.setattr(cache.lock._log, "warning", lambda text, *values: said.append(text % values))

    def child():
        with cache.locked(tmp_path / "lock", patience=0.3):
            waiting, going_on = said
        assert waiting.startswith(f"Waiting for process {os.getppid()} on ") and str(tmp_path / "lock") in waiting
        assert going_on.startswith("Going on without")

    with cache.locked(tmp_path / "lock"):
        assert wait(fork(child)) == 0
    assert not said


def test_a_child_forked_during_a_build_waits_for_that_build():
    building, finish = threading.Event(), threading.Event()

    def build():
        building.set()
        finish.wait()
        return made_up_artifact("a")

    def child():
        assert not get("a")

    with ThreadPoolExecutor(1) as thread:
        thread.submit(cache.get_or_build, "a", build)
        building.wait()
        pid = fork(child)
        finish.set()
    assert wait(pid) == 0


def test_500_mutations_are_each_rebuilt():
    get("a")
    (entry,) = cache.entries()
    content = entry.path.read_bytes()
    rng = random.Random(0)
    for _ in range(500):
        entry.path.write_bytes(mutate(content, rng))
        assert get("a")
    assert not get("a")


def test_an_entry_under_another_name_is_rebuilt():
    get("a")
    get("b")
    first, second = cache.entries()
    first.path.write_bytes(second.path.read_bytes())
    assert sorted([get("a"), get("b")]) == [False, True]


def test_an_unwritable_cache_warns_and_carries_on(root):
    root.write_text("a file where the folder should be")
    with pytest.warns(BackendWarning, match="cannot write to the kernel cache"):
        assert get("a")


def test_a_write_that_fails_half_way_warns_and_leaves_nothing(root):
    def child():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        with pytest.warns(BackendWarning, match=os.strerror(errno.EFBIG)):
            assert get("a")

    assert wait(fork(child)) == 0
    assert [path for path in root.rglob("*") if path.is_file()] == []


def test_the_cap_evicts_the_least_recently_used(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_CACHE_MB", "0.1")
    get("favourite", 10_000)
    for index in range(30):
        for entry in cache.entries():  # Coarse file clocks would tie.
            os.utime(entry.path, (entry.last_used - 10,) * 2)
        assert not get("favourite", 10_000)
        get(f"k{index}", 10_000)
        assert sum(entry.size for entry in cache.entries()) <= 0.1 * 2**20
    assert not get("k29", 10_000)
    assert get("k0", 10_000)


def test_a_large_cache_stays_near_its_cap(monkeypatch):
    monkeypatch.setattr(versions, "stamp", lambda: "fixed")
    monkeypatch.setenv("TILELANG_CUTEDSL_CACHE_MB", "0.5")
    for index in range(600):
        get(f"k{index}")
    assert 0.4 < sum(entry.size for entry in cache.entries()) / 2**20 <= 0.5


def test_pruning_sweeps_what_killed_writers_left():
    get("a")
    folder = cache.entries()[0].path.parent
    old, new = folder / f"old{container.TEMPORARY_SUFFIX}", folder / f"new{container.TEMPORARY_SUFFIX}"
    old.touch()
    new.touch()
    os.utime(old, (0, 0))
    assert cache.prune(2**30) == 0
    assert (old.exists(), new.exists()) == (False, True)


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_CACHE_MB", "2GB")
    with pytest.raises(SetupError, match="TILELANG_CUTEDSL_CACHE_MB"):
        get("a")


def test_the_compiler_starts_early_unless_the_last_run_only_hit(monkeypatch):
    def run(*names):
        monkeypatch.setattr(cache.forecast, "_missed", None)
        for name in names:
            get(name)
        return cache.compiles_expected()

    assert [run(), run("a", "a"), run("a"), run("a", "b", "a"), run("a", "b")] == [True, True, False, True, False]
