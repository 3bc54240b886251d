"""Shared by the tests of switching on, the cache, bundles and the command line."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import traceback
from pathlib import Path

from tilelang_cutedsl.artifact import Artifact, Binary, KernelInfo

ROOT = Path(__file__).resolve().parents[2]
HOOK_FOLDER = ROOT / "tilelang_cutedsl" / "startup" / "hook"


def made_up_artifact(name, size=2000, arch="sm_90a"):
    """Stands in for a compile where only storage is under test. Different names give different bytes."""
    cubin = random.Random(name).randbytes(size)
    info = KernelInfo(name, name + "_0", (8, 4), 32, 0, 0)
    return Artifact(name, arch, f"# {name} é\n", Binary(f"// {name}", cubin, (info,)), {"version": 1, "of": [name]})


def mutate(content, rng):
    """Different bytes: the kinds of damage that disks, copies and editors do."""
    while True:
        data = bytearray(content)
        at = rng.randrange(min(len(data), 100) if rng.random() < 0.3 else len(data))
        span = rng.randint(1, 64)
        match rng.randrange(6):
            case 0:
                data[at] ^= 1 << rng.randrange(8)
            case 1:
                del data[at:]
            case 2:
                del data[at : at + span]
            case 3:
                data[at:at] = rng.randbytes(span)
            case 4:
                data[at : at + span] = bytes(len(data[at : at + span]))
            case 5:
                data += rng.randbytes(span)
        if data != content:
            return bytes(data)


def fork(function, *args):
    """Run `function` in a child process, and return the child's id."""
    pid = os.fork()
    if pid == 0:
        try:
            function(*args)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return pid


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill(pid):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
    return wait(pid)


def append_line(path, text):
    with open(path, "a") as file:
        file.write(f"{text}\n")


def python(*arguments, check=True, cwd=None, **variables):
    """Run a new interpreter. A variable set to None is removed."""
    env = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    result = subprocess.run([sys.executable, *map(str, arguments)], env=env, cwd=cwd, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
