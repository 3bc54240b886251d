"""Runs a scenario that could crash or poison its process in a process of its own."""

import contextlib
import faulthandler
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import pytest

FINISHED = "-- scenario finished --"


def isolated(scenario, *args, cache=None, limit=90):
    """Call a test module's function in a new process group, which never outlives the call."""
    env = dict(os.environ, TILELANG_TARGET="cutedsl")
    if cache is not None:
        env.update(TILELANG_CACHE_DIR=str(cache), TILELANG_DISABLE_CACHE="0")
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        command = [sys.executable, __file__, scenario.__code__.co_filename, scenario.__name__, *args]
        child = subprocess.Popen(command, env=env, stdout=log, stderr=log, start_new_session=True)
        try:
            status = child.wait(limit)
        except subprocess.TimeoutExpired:
            status = f"still running after {limit} s"
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        log.seek(0)
        output = log.read()
    if status != 0 or FINISHED not in output:
        last_line = output.strip().rpartition("\n")[2][:300]
        pytest.fail(f"exit status {status}: {last_line}\n{output[-3000:]}", pytrace=False)


if __name__ == "__main__":
    faulthandler.enable()
    sys.path += [str(folder) for folder in Path(__file__).resolve().parents[1:3]]
    try:
        runpy.run_path(sys.argv[1])[sys.argv[2]](*sys.argv[3:])
    except BaseException as failure:
        traceback.print_exc()
        print(type(failure).__name__, str(failure).strip().partition("\n")[0], flush=True)
        os._exit(1)  # do not wait for whatever is still queued on the GPU
    print(FINISHED, flush=True)
