"""What test_pool.py runs in workers."""

import ctypes
import os
import tempfile
import time
import warnings
from pathlib import Path

from tilelang_cutedsl.errors import BackendWarning, Location, UnsupportedError


def preload():
    pass


def preload_slowly():
    litter()
    time.sleep(60)


def preload_badly():
    raise ImportError("no such compiler")


def preload_impatiently():
    from tilelang_cutedsl.toolchain import worker

    worker.IDLE_SECONDS = 0.1


def identify(seconds=0):
    time.sleep(seconds)
    return os.getpid(), os.getppid()


def read(path):
    return Path(path).read_text()


def variable(name):
    return os.environ.get(name)


def echo(value):
    return value


def meet(folder, count):
    """Returns only if `count` jobs run at once."""
    Path(folder, str(os.getpid())).touch()
    while len(os.listdir(folder)) < count:
        time.sleep(0.005)


def segfault():
    os.write(2, b"last words\n")
    ctypes.string_at(0)


def litter():
    return tempfile.mkdtemp()


def hang(pid_file):
    Path(pid_file).write_text(str(os.getpid()))
    time.sleep(600)


def refuse():
    ctypes.CDLL(None).puts(b"printed from C")
    raise UnsupportedError("no such op", Location("kernel.py", 7))


def warn():
    warnings.warn("flag ignored", BackendWarning, stacklevel=1)


def has_driver_function(name):
    return hasattr(ctypes.CDLL("libcuda.so.1"), name)
