import os
import queue
import select
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from integration.plugin_support import ROOT, fork, wait

from tilelang_cutedsl.errors import BackendWarning, SetupError, UnsupportedError
from tilelang_cutedsl.toolchain import SideBuilds, descriptors, jobs
from tilelang_cutedsl.toolchain import pool as pool_module
from tilelang_cutedsl.toolchain.pool import JobError, Pool

JOBS = "integration.pool_jobs"


@pytest.fixture(scope="module")
def pool():
    pool = Pool(f"{JOBS}:preload")
    yield pool
    pool.close()


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(*pids):
    deadline = time.monotonic() + 20
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline, "a process is still running"
        time.sleep(0.01)


def test_large_values_make_the_round_trip(pool):
    value = os.urandom(3 << 20)
    assert pool.run(f"{JOBS}:echo", value) == value


def test_workers_see_no_gpu_and_no_dsl_variables(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv("CUTE_DSL_COMPILER_OPT", "x")
    pool = Pool(f"{JOBS}:preload")
    assert pool.run(f"{JOBS}:variable", "CUDA_VISIBLE_DEVICES") == ""
    assert pool.run(f"{JOBS}:variable", "CUTE_DSL_COMPILER_OPT") is None
    pool.close()


def test_a_job_runs_in_the_callers_folder(pool, tmp_path, monkeypatch):
    for name in ("first", "second"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "header.h").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        assert pool.run(f"{JOBS}:read", "header.h") == name


def test_workers_are_reused_then_replaced(monkeypatch):
    monkeypatch.setattr(pool_module, "JOBS_PER_WORKER", 3)
    pool = Pool(f"{JOBS}:preload")
    workers, servers = zip(*(pool.run(f"{JOBS}:identify") for _ in range(9)), strict=True)
    assert [workers.count(pid) for pid in set(workers)] == [3, 3, 3]
    assert len(set(servers)) == 1
    assert_all_end(*workers)
    pool.close()
    assert_all_end(*servers)


def test_threads_run_side_by_side_up_to_the_limit(pool, monkeypatch, tmp_path):
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", "4")
    with ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda _: pool.run(f"{JOBS}:meet", tmp_path, 4, time_limit=30), range(24)))
    assert len(os.listdir(tmp_path)) == 4


def test_a_crash_costs_one_job_and_leaves_no_files(pool):
    litter = pool.run(f"{JOBS}:litter")
    with pytest.raises(JobError, match=r"crashed \(Segmentation fault\)") as caught:
        pool.run(f"{JOBS}:segfault")
    assert "last words" in caught.value.output
    pool.close()
    assert not os.path.exists(litter)
    assert pool.run(f"{JOBS}:echo", 1) == 1


def test_a_hang_is_killed(pool, tmp_path):
    with pytest.raises(JobError, match="did not finish within 1 s"):
        pool.run(f"{JOBS}:hang", tmp_path / "pid", time_limit=1)
    assert_all_end(int((tmp_path / "pid").read_text()))
    assert pool.run(f"{JOBS}:echo", 1) == 1


def test_errors_keep_their_type_location_and_output(pool):
    with pytest.raises(JobError) as caught:
        pool.run(f"{JOBS}:refuse")
    assert isinstance(caught.value.error, UnsupportedError)
    assert caught.value.error.location == ("kernel.py", 7)
    assert "printed from C" in caught.value.output


def test_warnings_reach_the_caller(pool):
    with pytest.warns(BackendWarning, match="flag ignored"):
        pool.run(f"{JOBS}:warn")


def test_a_killed_server_is_replaced(pool):
    worker, server = pool.run(f"{JOBS}:identify")
    os.kill(server, signal.SIGKILL)
    assert_all_end(worker, server)
    assert pool.run(f"{JOBS}:identify")[1] != server


def test_idle_processes_end_and_come_back():
    pool = Pool(f"{JOBS}:preload_impatiently")
    assert_all_end(*pool.run(f"{JOBS}:identify"))
    assert pool.run(f"{JOBS}:echo", 1) == 1
    pool.close()


def test_a_server_that_cannot_load_says_why():
    pool = Pool(f"{JOBS}:preload_badly")
    with pytest.raises(SetupError, match="no such compiler"):
        pool.run(f"{JOBS}:echo", 1)
    pool.close()


def test_forked_children_share_the_server_but_not_workers(pool):
    worker, server = pool.run(f"{JOBS}:identify")

    def child():
        own_worker, own_server = pool.run(f"{JOBS}:identify", 0.05)
        assert own_worker != worker
        assert own_server == server
        pool.close()

    assert [wait(pid) for pid in [fork(child) for _ in range(3)]] == [0, 0, 0]
    assert pool.run(f"{JOBS}:identify") == (worker, server)


@pytest.mark.parametrize("has_worked", [False, True])
@pytest.mark.parametrize("reopens", [False, True])
def test_a_child_that_closed_its_descriptors_gets_a_new_server(pool, tmp_path, has_worked, reopens):
    _, server = pool.run(f"{JOBS}:identify")

    def child():
        if has_worked:
            pool.run(f"{JOBS}:echo", 1)
        count = max(map(int, os.listdir("/proc/self/fd"))) + 1
        os.closerange(0, count)
        own = [os.open(tmp_path / "own", os.O_RDWR | os.O_CREAT) for _ in range(count * reopens)]
        assert pool.run(f"{JOBS}:identify")[1] != server
        pool.close()
        assert all(os.path.samestat(os.fstat(each), os.stat(tmp_path / "own")) for each in own)
        assert not own or not (tmp_path / "own").read_bytes()

    assert wait(fork(child)) == 0
    assert pool.run(f"{JOBS}:identify")[1] == server


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
@pytest.mark.parametrize("preload", ["preload", "preload_slowly"])
def test_nothing_outlives_a_killed_script_with_no_main_guard(tmp_path, preload, kill):
    script, temp = tmp_path / "script.py", tmp_path / "temp"
    temp.mkdir()
    script.write_text(
        f"import sys; sys.path.insert(0, {str(ROOT / 'testing')!r})\n"
        "from tilelang_cutedsl.toolchain.pool import Pool\n"
        f"pool = Pool('{JOBS}:{preload}')\n"
        f"pool.run('{JOBS}:hang', {str(tmp_path / 'pid')!r})\n"
    )
    process = subprocess.Popen(
        [sys.executable, script], env={**os.environ, "TMPDIR": str(temp)}, start_new_session=True
    )
    try:
        deadline = time.monotonic() + 60
        while not ((tmp_path / "pid").exists() if preload == "preload" else any(temp.glob("*/*"))):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        family = psutil.Process(process.pid).children(recursive=True)
    finally:
        kill(process.pid, signal.SIGKILL)
        process.wait()
    assert len(family) == (2 if preload == "preload" else 1)
    assert_all_end(*(member.pid for member in family))
    assert os.listdir(temp) == []


def test_workers_find_an_empty_library_in_place_of_the_driver(pool):
    assert pool.run(f"{JOBS}:has_driver_function", "cuInit") is False


def test_a_job_is_killed_when_it_is_called_off(pool, tmp_path):
    line, stop = descriptors.socket_pair()
    pid_file = tmp_path / "pid"
    with ThreadPoolExecutor() as threads:
        job = threads.submit(pool.run, f"{JOBS}:hang", str(pid_file), time_limit=60, stop=stop)
        while not (job.done() or (pid_file.exists() and pid_file.read_text())):
            time.sleep(0.01)
        line.hang_up()
        with pytest.raises(JobError, match="was stopped"):
            job.result()
    assert_all_end(int(pid_file.read_text()))


@pytest.mark.parametrize(("workers", "started"), [(1, 0), (2, 1), (8, 3)])
def test_side_builds_leave_a_worker_and_end_with_their_compile(workers, started, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", str(workers))
    building = queue.Queue()

    def build_until_stopped(source, stop):
        building.put(source)
        assert select.select([stop], [], [], 60)[0]

    monkeypatch.setattr(jobs, "try_to_build", build_until_stopped)
    side = SideBuilds()
    pending = [side.start(lambda source=source: source) for source in "abc"]
    for _ in range(started):
        building.get(timeout=60)
    side.close()
    assert [each() for each in pending] == [None] * 3 and building.empty()
