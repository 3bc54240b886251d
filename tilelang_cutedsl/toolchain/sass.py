"""cubin -> SASS text, through nvdisasm."""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

from tilelang_cutedsl.errors import SetupError, ToolchainError, attempting
from tilelang_cutedsl.toolchain import scratch


def find_nvdisasm() -> str | None:
    """The wheel's copy comes first, because a toolkit's may be older than the cubin."""
    from_wheel = (path for entry in sys.path for path in Path(entry).glob("nvidia/cu*/bin/nvdisasm"))
    found = next(from_wheel, None) or shutil.which("nvdisasm") or shutil.which("/usr/local/cuda/bin/nvdisasm")
    return str(found) if found else None


def disassemble(cubin: bytes) -> str:
    tool = find_nvdisasm()
    if tool is None:
        raise SetupError("showing SASS needs nvdisasm. Run: pip install nvidia-cuda-nvdisasm")
    with scratch.folder() as folder, attempting(f"run {tool} on a file in {folder}"):
        Path(folder, "kernel.cubin").write_bytes(cubin)
        command = [tool, "--print-code", "--print-line-info", f"{folder}/kernel.cubin"]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode:
        raise ToolchainError(f"{tool} failed: {result.stderr.strip()}")
    return result.stdout
