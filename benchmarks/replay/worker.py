"""Compiles kernels with whichever release is importable, so it uses the public interface alone.

Each line of standard input is a JSON pair: a kernel's file, and the folder that receives its build.
"""

from __future__ import annotations

import json
import sys
import time
import warnings
from dataclasses import asdict
from pathlib import Path

from tilelang import tvm

import tilelang_cutedsl


def build(path: Path, folder: Path, default_arch: str) -> None:
    data = json.loads(path.read_bytes())
    func = tvm.ir.load_json(data["func"])
    settings = {name: data.get(name) for name in ("out_idx", "pass_configs", "compile_flags")}
    if "tilelang_out_idx" in func.attrs:  # TileLang refuses to be told twice
        settings["out_idx"] = None
    folder.mkdir(parents=True, exist_ok=True)
    started = time.perf_counter()
    try:
        kernel = tilelang_cutedsl.compile(func, arch=data.get("arch", default_arch), **settings)
    except Exception as error:
        summary = {"error": f"{type(error).__name__}: {error}"}
    else:
        summary = {"seconds": time.perf_counter() - started}
        summary["kernels"] = [asdict(info) for info in kernel.artifact.binary.kernels]
        (folder / "kernel.py").write_text(kernel.source, encoding="utf-8")
        (folder / "kernel.ptx").write_text(kernel.ptx, encoding="utf-8")
        (folder / "kernel.cubin").write_bytes(kernel.cubin)
        (folder / "plan.json").write_text(json.dumps(kernel.artifact.plan, indent=1), encoding="utf-8")
    (folder / "summary.json").write_text(json.dumps(summary), encoding="utf-8")  # last: it marks a whole build


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for line in sys.stdin.readlines():
        source, target = json.loads(line)
        build(Path(source), Path(target), sys.argv[1])
