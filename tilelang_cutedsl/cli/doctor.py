"""`tilelang-cutedsl doctor`."""

from __future__ import annotations

import ctypes
import functools
import importlib
import subprocess
import sys
import tempfile
from collections.abc import Callable

from tilelang_cutedsl import bundle, options
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import SetupError
from tilelang_cutedsl.toolchain import sass

_REINSTALL = "Run in a clone of tilelang-cutedsl: pip install --force-reinstall --no-deps ."
_OLDEST_DRIVER = 13000
_OLDEST_CARD = (8, 0)
_HOOK_PROBE = "import sys; print(any(type(f).__module__ == '_tilelang_cutedsl_hook' for f in sys.meta_path))"
_Z3_PROBE = "from tilelang_cutedsl.compat import prover; print(prover.install())"
_KERNEL_PROBE = """\
import tilelang, torch
from tilelang_cutedsl.driver import sample
kernel = tilelang.compile(sample.increment(), out_idx=-1)
assert type(kernel).__module__.startswith("tilelang_cutedsl"), "another backend compiled the kernel"
if torch.cuda.is_available():
    x = torch.randn(sample.SIZE, device="cuda")
    assert torch.equal(kernel(x), x + 1), "the kernel gave a wrong result"
print("compiled, launched and checked" if torch.cuda.is_available() else "compiled, not launched")
"""


class _NoticeError(Exception):
    """Worth knowing, but some uses work all the same."""


def run() -> int:
    checks: dict[str, Callable[[], str]] = {
        "tilelang": functools.partial(_version, versions.TILELANG),
        "CuTeDSL": functools.partial(_version, versions.DSL),
        "torch": _torch,
        "driver": _driver,
        "card": _card,
        "launcher": _launcher,
        "hook": _hook,
        "switch": _switch,
        "cache": _cache,
        "bundles": _bundles,
        "nvdisasm": _nvdisasm,
        "Z3": _z3_shortcuts,
        "kernel": _kernel,
    }
    problems = 0
    for name, check in checks.items():
        try:
            verdict, text = "ok", check()
        except _NoticeError as notice:
            verdict, text = "note", str(notice)
        except Exception as error:
            verdict, text = "PROBLEM", str(error)
            problems += 1
        print(f"{verdict:8}{name:10}{text}", flush=True)
    return 1 if problems else 0


def _version(distribution: str) -> str:
    versions.require(distribution)
    found = str(versions.installed(distribution))
    if versions.is_untested(distribution):
        raise _NoticeError(versions.untested_notice(distribution, found))
    return found


def _torch() -> str:
    try:
        import torch
    except ImportError as error:
        raise SetupError(f"{error}. Run: pip install torch") from None
    if torch.version.cuda is None:
        raise _NoticeError(f"{torch.__version__} has no CUDA, so kernels compile but cannot run. Install a CUDA build.")
    return f"{torch.__version__}, for CUDA {torch.version.cuda}"


def _driver() -> str:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise _NoticeError("none found. To launch kernels, install NVIDIA's driver 580 or newer.") from None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    text = f"supports CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    if version.value < _OLDEST_DRIVER:
        raise SetupError(f"{text}, and the cubins need CUDA 13. Install NVIDIA's driver 580 or newer.")
    return text


def _card() -> str:
    import torch

    if options.gpu_arch() is None:
        raise _NoticeError(f"none visible to torch; compiling for {options.default_arch()}. See CUDA_VISIBLE_DEVICES.")
    text = f"{torch.cuda.get_device_name()} ({options.gpu_arch()})"
    if torch.cuda.get_device_capability() < _OLDEST_CARD:
        raise SetupError(f"{text} is too old for CuTeDSL. Use a card of sm_80 or later.")
    if options.default_arch() != options.gpu_arch():
        raise _NoticeError(f"{text}, but TILELANG_CUTEDSL_ARCH says {options.default_arch()}. Unset it to launch here.")
    return text


def _launcher() -> str:
    try:
        importlib.import_module("tilelang_cutedsl.runtime")
    except (ImportError, SetupError) as error:
        raise SetupError(f"{error}. {_REINSTALL}") from None
    return "loads"


def _hook() -> str:
    if _python(_HOOK_PROBE) != "True":
        raise SetupError(
            f"tilelang_cutedsl.pth does not run at start-up, so TILELANG_TARGET does nothing. {_REINSTALL} "
            "(into site-packages, not PYTHONPATH), or call tilelang_cutedsl.enable()."
        )
    return "live"


def _switch() -> str:
    if not options.backend_requested():
        raise _NoticeError("off. Run: export TILELANG_TARGET=cutedsl")
    return "on" + (", also for kernels that say target='cuda'" if options.force() else "")


def _cache() -> str:
    if not options.cache_enabled():
        raise _NoticeError("off, so every run compiles. Unset TILELANG_DISABLE_CACHE.")
    folder = options.cache_folders()[0]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(bytes(4096))
    except OSError as error:
        raise _NoticeError(f"cannot write {folder} ({error.strerror}). Set TILELANG_CACHE_DIR elsewhere.") from None
    return str(folder)


def _bundles() -> str:
    for path in options.bundle_paths():
        bundle.Bundle(path).require_arch(options.default_arch())
    return ", ".join(map(str, options.bundle_paths())) or "none in use"


def _nvdisasm() -> str:
    if tool := sass.find_nvdisasm():
        return tool
    raise _NoticeError("not found, so SASS cannot be shown. Run: pip install nvidia-cuda-nvdisasm")


def _z3_shortcuts() -> str:
    if options.flag_without(options.Z3_SHORTCUTS) in options.flags_from_environment():
        raise _NoticeError("shortcuts are off, so lowering is slower. See TILELANG_CUTEDSL_DISABLE.")
    if _python(_Z3_PROBE) != "True":
        raise _NoticeError("this build of TileLang is not linked as its wheels are, so lowering is slower.")
    return f"shortcuts are on; TILELANG_CUTEDSL_DISABLE={options.Z3_SHORTCUTS} leaves TileLang's calls alone"


def _kernel() -> str:
    quiet = ("BUNDLE", "STRICT", "RECORD", "EDIT", "ARCH", "EXCLUDE", "REPORT")
    variables = {f"TILELANG_CUTEDSL_{name}": "" for name in quiet}
    return _python(_KERNEL_PROBE, TILELANG_TARGET="cutedsl", TILELANG_DISABLE_CACHE="1", **variables)


def _python(code: str, **variables: str) -> str:
    """The last line that `code` prints in a new interpreter, away from any checkout in the working directory."""
    with tempfile.TemporaryDirectory() as folder:
        environment = options.child_environment(**variables)
        result = subprocess.run(
            [sys.executable, "-c", code],
            env=environment,
            cwd=folder,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
    if result.returncode:
        last_lines = result.stderr.strip().splitlines()[-8:]
        raise SetupError("\n".join([f"ended with status {result.returncode}:", *last_lines]))
    return result.stdout.strip().rpartition("\n")[2]
