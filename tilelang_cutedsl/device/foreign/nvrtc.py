"""CUDA C -> LTO IR, PTX or a cubin, through NVRTC."""

from __future__ import annotations

import ctypes
import json
import multiprocessing
import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tilelang_cutedsl.compat import advice
from tilelang_cutedsl.compat.jit_link import Form
from tilelang_cutedsl.device.foreign import mended_headers, preambles
from tilelang_cutedsl.device.foreign.plain_headers import PlainHeaders
from tilelang_cutedsl.device.foreign.unit import Compiled, RejectedError, Unit
from tilelang_cutedsl.errors import SetupError, ToolchainError

_LTO = "--dlink-time-opt"
_PR_SET_PDEATHSIG = 1


def compile_unit(unit: Unit) -> Compiled:
    with tempfile.TemporaryDirectory() as scratch:
        plain = PlainHeaders(unit.headers, Path(scratch, "headers"))
        standard = [*preambles.tilelang_folders(), *preambles.cuda_folders()]
        mended = mended_headers.write(Path(scratch, "mended"), standard)
        folders = [*plain.search_path(unit.preprocessor.folders), mended, *standard]
        options = [
            _LTO if unit.form == "ltoir" else f"--relocatable-device-code={str(not unit.is_whole).lower()}",
            *("--device-as-default-execution-space", "--device-int128", *unit.options, *unit.preprocessor.macros),
            *(f"-I{folder}" for folder in folders),
        ]
        headers, logs = {**preambles.STANDARD_HEADERS, **plain.by_name}, []
        may_read_files = unit.preprocessor.folders or unit.headers or "include" in unit.source
        for preamble in preambles.for_nvrtc(unit.all_text, unit.preprocessor.forced_includes()):
            try:
                code, read = _compile(
                    f"{preamble}\n{unit.source}", options, unit.form, headers, scratch if may_read_files else None
                )
            except RejectedError as error:
                logs += [] if preambles.is_light(preamble) else [str(error)]
                if logs and "cannot open source file" in logs[-1]:
                    break
            else:
                return Compiled(code, [plain.original(path) for path in read if not path.startswith(str(mended))])
        raise RejectedError(plain.original(min(logs, key=lambda log: log.count("error"))))


def _compile(
    text: str, options: Sequence[str], form: Form, headers: Mapping[str, str], trace_folder: str | None
) -> Compiled:
    """NVRTC has no -MD, but its time trace names every header that it opens. With no folder for that, it names none."""
    from cuda.bindings import nvrtc

    names, contents = (list(map(os.fsencode, items)) for items in (headers, headers.values()))
    try:
        _, program = nvrtc.nvrtcCreateProgram(text.encode(errors="replace"), b"preamble", len(names), contents, names)
    except RuntimeError as error:
        command = advice.how_to_install("nvidia-cuda-nvrtc>=13,<13.5")
        raise SetupError(f"this kernel needs NVRTC ({error}). {command}") from None
    try:
        if trace_folder is None:
            return Compiled(_run(program, options, form), [])
        # After a `#line` or an error the tracer keeps pointers to freed memory, and the next compile crashes on them.
        code = _in_a_fork(lambda: _run(program, [*options, f"--fdevice-time-trace={trace_folder}/trace"], form))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    trace = json.loads(Path(trace_folder, "trace.json").read_text(encoding="utf-8", errors="surrogateescape"))
    opened = (event for event in trace["traceEvents"] if event.get("name") == "Processing Header File")
    return Compiled(code, [event["args"]["detail"] for event in opened])


def _run(program: Any, options: Sequence[str], form: Form) -> bytes:
    from cuda.bindings import nvrtc

    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(os.fsencode, options)))
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        raise RejectedError(log.decode(errors="replace").strip("\0\n ") or status.name)
    getter = f"nvrtcGet{form.upper()}"
    return _fetch(program, getattr(nvrtc, f"{getter}Size"), getattr(nvrtc, getter))


def _in_a_fork(job: Callable[[], bytes]) -> bytes:
    ours, theirs = multiprocessing.Pipe(duplex=False)
    with ours:
        with theirs, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
            if (pid := os.fork()) == 0:
                try:
                    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
                    theirs.send(job())
                except RejectedError as error:
                    theirs.send(error)
                finally:
                    os._exit(0)
        try:
            result = ours.recv()
        except EOFError:
            raise ToolchainError("NVRTC crashed") from None
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    if isinstance(result, RejectedError):
        raise result
    return result


def _fetch(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(get_size(program)[1])
    get(program, buffer)
    return bytes(buffer)
