"""The two sides of a replay: a commit installed in an environment of its own, or the package that is imported here."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from benchmarks.backends import PROJECT
from benchmarks.replay.kernels import Kernel
from tilelang_cutedsl.compat import versions


@dataclass(frozen=True)
class Release:
    name: str
    python: Path
    builds: Path
    """Has a folder for each kernel. They are kept, so that a commit is compiled once."""
    variables: dict[str, str]

    def folder(self, kernel: Kernel) -> Path:
        return self.builds / kernel.digest

    def compile(self, kernels: Sequence[Kernel], arch: str, jobs: int) -> None:
        missing = [kernel for kernel in kernels if not (self.folder(kernel) / "summary.json").exists()]
        print(f"{self.name}: compiling {len(missing)} of {len(kernels)} kernels", file=sys.stderr)
        self.builds.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(jobs) as threads:
            list(threads.map(lambda first: self._work(missing[first::jobs], arch), range(min(jobs, len(missing)))))

    def _work(self, kernels: Sequence[Kernel], arch: str) -> None:
        lines = "".join(json.dumps([str(kernel.path), str(self.folder(kernel))]) + "\n" for kernel in kernels)
        command = [self.python, Path(__file__).with_name("worker.py"), arch]
        result = subprocess.run(command, input=lines, env=self.variables, text=True, capture_output=True, check=False)
        if result.returncode:
            raise SystemExit(f"{self.name}: a worker ended with status {result.returncode}:\n{result.stderr[-2000:]}")


def current(work: Path, arch: str) -> Release:
    builds = work / _builds_name(f"current-{versions.stamp()[:12]}", arch)
    return Release("the working tree", Path(sys.executable), builds, _variables())


def at_commit(revision: str, work: Path, arch: str) -> Release:
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", "--end-of-options", f"{revision}^{{commit}}"],
        cwd=PROJECT,
        capture_output=True,
        text=True,
        check=False,
    )
    if found.returncode:
        raise SystemExit(f"{revision!r} is not a commit of {PROJECT}")
    commit = found.stdout.strip()
    variables = {name: value for name, value in _variables().items() if name != "PYTHONPATH"}
    python = _install(commit, work / f"environment-{commit[:12]}", variables)
    return Release(revision, python, work / _builds_name(commit[:12], arch), variables)


def _builds_name(identity: str, arch: str) -> str:
    return f"{identity}-{arch}-{hashlib.sha256(repr(versions.toolchain()).encode()).hexdigest()[:8]}"


def _variables() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TILELANG_")}
    return {**kept, "TILELANG_DISABLE_CACHE": "1", "TILELANG_PRINT_ON_COMPILATION": "0", "OMP_NUM_THREADS": "1"}


def _install(commit: str, folder: Path, variables: dict[str, str]) -> Path:
    """It borrows this environment's packages as plain paths, which leaves an editable install's import hook behind."""
    python = folder / "bin" / "python"
    borrowed = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}), "borrowed.pth")
    if not borrowed.exists():
        print(f"installing {commit[:12]}", file=sys.stderr)
        venv.create(folder, clear=True, symlinks=True)
        install = ["install", "--quiet", "--no-deps", f"git+{PROJECT.as_uri()}@{commit}"]
        subprocess.run([sys.executable, "-m", "pip", "--python", python, *install], env=variables, check=True)
        paths = [Path(path) for path in sys.path if path and Path(path) != PROJECT]
        # NVIDIA's libraries are looked for in the environment's own folder alone.
        if libraries := next((path / "nvidia" for path in paths if (path / "nvidia").is_dir()), None):
            borrowed.with_name("nvidia").symlink_to(libraries)
        borrowed.write_text("".join(f"{path}\n" for path in paths))
    return python
