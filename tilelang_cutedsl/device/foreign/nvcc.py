"""CUDA C that NVRTC cannot take, such as code that needs the host's headers -> the same outputs, through nvcc."""

from __future__ import annotations

import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.device.foreign import preambles
from tilelang_cutedsl.device.foreign.unit import Compiled, RejectedError, Unit

RELEASES = "13.0 to 13.4"
"""CuTeDSL's linker is from CUDA 13.4, and reads the output of neither a later release nor another major one."""
_USABLE = re.compile(r"release 13\.[0-4],")


@functools.cache
def find() -> str | None:
    """The first of a usable release, in the places where TileLang looks."""
    homes = [*(Path(entry, "nvidia/cu13") for entry in sys.path), Path("/usr/local/cuda")]
    named, usual = ([str(home / "bin/nvcc") for home in group] for group in (options.nvcc_homes(), homes))
    for tool in filter(None, map(shutil.which, [*named, "nvcc", *usual])):
        try:
            if _USABLE.search(_run([tool, "--version"])):
                return tool
        except RejectedError:
            continue
    return None


def compile_unit(unit: Unit, tool: str) -> Compiled:
    with tempfile.TemporaryDirectory() as scratch:
        # nvcc hands its arguments to a shell, and splits them at commas. So the user's go in a file and in links.
        links = [Path(scratch, f"folder{index}") for index in range(len(unit.preprocessor.folders))]
        for link, folder in zip(links, unit.preprocessor.folders, strict=True):
            link.symlink_to(folder)
        preamble = preambles.for_nvcc(unit.all_text, unit.preprocessor.forced_includes())
        files = {
            "flags.imacros": "".join(map(_directive, unit.preprocessor.macros)),
            "unit.cu": f"{preamble}\n{unit.source}",
        }
        for name, text in files.items():
            Path(scratch, name).write_text(text, encoding="utf-8", errors="replace")
        command = [
            *(tool, f"--relocatable-device-code={str(not unit.is_whole).lower()}"),
            *("--expt-relaxed-constexpr", "--extended-lambda"),
            *(f"--{unit.form}", *["--dlink-time-opt"] * (unit.form == "ltoir")),
            *unit.options,
            *(f"-I{folder}" for folder in (*(link.name for link in links), *preambles.tilelang_folders())),
            "--compiler-options=-imacros,flags.imacros",  # Unlike -include, this comes before cuda_runtime.h.
            *("-MD", "-MF", "read.d", "-o", "output", "unit.cu"),
        ]
        _run(command, scratch)
        read = [os.path.realpath(os.path.join(scratch, name)) for name in _prerequisites(Path(scratch, "read.d"))]
        own = os.path.realpath(scratch) + os.sep
        return Compiled(Path(scratch, "output").read_bytes(), [path for path in read if not path.startswith(own)])


def _directive(word: str) -> str:
    name, equals, value = word[2:].partition("=")
    undefine = f"#undef {name.partition('(')[0]}\n"
    return undefine if word.startswith("-U") else f"{undefine}#define {name} {value if equals else 1}\n"


def _prerequisites(rule: Path) -> list[str]:
    text = os.fsdecode(rule.read_bytes()).partition(":")[2]
    return [word.replace("\\ ", " ") for word in re.findall(r"(?:\\ |\S)+", text) if word != "\\"]


def _run(command: list[str], folder: str | None = None) -> str:
    # A worker that is killed leaves nvcc's files behind, unless they are in its own temporary folder.
    environment = {**options.nvcc_environment(), "TMPDIR": folder or tempfile.gettempdir()}
    try:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise RejectedError(str(error)) from None
    if done.returncode:
        raise RejectedError(done.stderr + done.stdout)
    return done.stdout
