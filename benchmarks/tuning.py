"""Our tuner against TileLang's on the CUDA backend: the examples' spaces, cold caches, the same cores, in turns.

python -m benchmarks.tuning [--limit SECONDS] [--out FOLDER] [EXAMPLE ...]
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.backends import environment, python_command

EXAMPLES = ("two_gemms", "gating", "fp8", "grouped_gemm", "fp4", "self_gate")
HEADER = (
    "| Example | Working configs | TileLang (s) | Ours (s) | Ratio | Default (us) | Tuned (us) | Over the best "
    "| TileLang's choice, over the best | A hit (us) |\n" + "|---" * 10 + "|"
)


class Worker:
    def __init__(self, backend: str, scratch: Path, logs: Path) -> None:
        self.log = logs / f"tuning-{backend}.log"
        variables = environment(backend, scratch)
        for name in ("TILELANG_CUTEDSL_TUNINGS", "TILELANG_CUTEDSL_BUNDLE", "TILELANG_CUTEDSL_TUNE"):
            variables.pop(name, None)
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                python_command("benchmarks.tuning_worker"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=variables,
                cwd=scratch,
                text=True,
                start_new_session=True,
            )

    def ask(self, request: dict[str, Any] | None, deadline: float) -> dict[str, Any]:
        """Raises TimeoutError at the deadline."""
        assert self._process.stdin and self._process.stdout
        if request is not None and self._process.poll() is None:
            print(json.dumps(request), file=self._process.stdin, flush=True)
        if not select.select([self._process.stdout], [], [], max(deadline - time.monotonic(), 0))[0]:
            raise TimeoutError
        line = self._process.stdout.readline()
        return json.loads(line) if line else {"error": f"the process ended:\n{self.log.read_text()[-2500:]}"}

    def close(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def row(example: str, theirs: dict[str, Any], ours: dict[str, Any]) -> str:
    if "error" in ours:
        return f"| {example} | failed |"

    def over_best(us: float | None) -> str:
        return "" if us is None else f"{us / ours['best_us'] - 1:.1%}"

    their_seconds = theirs.get("seconds")
    cells = [
        example,
        f"{ours['working']} of {ours['configs']}",
        f"{their_seconds:.1f}" if their_seconds else "failed" if theirs else "",
        f"{ours['seconds']:.1f}",
        f"{ours['seconds'] / their_seconds:.2f}" if their_seconds else "",
        f"{ours['default_us']:.1f}",
        f"{ours['tuned_us']:.1f}",
        over_best(ours["tuned_us"]),
        over_best(ours["their_winner_us"]),
        f"{ours['added_us']:.1f}",
    ]
    return f"| {' | '.join(cells)} |"


def compare(examples: list[str], workers: dict[str, Worker], deadline: float, results: dict[str, Any]) -> None:
    for worker in workers.values():
        if "error" in (greeting := worker.ask(None, deadline)):
            raise SystemExit(greeting["error"])
    print(f"{greeting['card']}, {len(os.sched_getaffinity(0))} cores\n\n{HEADER}", flush=True)
    for example in examples:
        answers: dict[str, dict[str, Any]] = {"cuda": {}}
        for backend, worker in workers.items():
            answer = worker.ask({"example": example, "theirs": answers["cuda"].get("config")}, deadline)
            if answer.get("backend", backend) != backend:
                answer = {"error": f"the kernel was built by the backend {answer['backend']!r}"}
            if "error" in answer:
                print(f"{example} on {backend}: {answer['error']}", flush=True)
            answers[backend] = answer
        results[example] = answers
        print(row(example, answers["cuda"], answers["ours"]), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("examples", nargs="*", metavar="EXAMPLE", help=f"of {', '.join(EXAMPLES)}; by default all")
    parser.add_argument("--limit", type=float, default=175, help="stop after this many seconds (default: 175)")
    parser.add_argument("--only-ours", action="store_true", help="leave out TileLang's tuner")
    parser.add_argument("--out", type=Path, help="a folder for tuning.json and the logs, which list every trial")
    options = parser.parse_args()
    if unknown := set(options.examples) - set(EXAMPLES):
        parser.error(f"no such example: {', '.join(sorted(unknown))}")
    examples, deadline = options.examples or [*EXAMPLES], time.monotonic() + options.limit
    results: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        out = options.out or scratch
        out.mkdir(parents=True, exist_ok=True)
        backends = ("ours",) if options.only_ours else ("cuda", "ours")
        workers = {name: stack.enter_context(contextlib.closing(Worker(name, scratch, out))) for name in backends}
        try:
            compare(examples, workers, deadline, results)
        except TimeoutError:
            print(f"\nOut of time. Not measured: {', '.join(name for name in examples if name not in results)}")
        (out / "tuning.json").write_text(json.dumps({"version": 1, "examples": results}, indent=1))
    if any("error" in answers["ours"] for answers in results.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
