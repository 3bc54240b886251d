"""Writes results as they arrive, and shows progress."""

from __future__ import annotations

import json
import sys
import threading
import time
import zipfile
from collections import Counter
from pathlib import Path

from benchmarks import results
from benchmarks.results import FAILURES, Key, Record

_PROGRESS_EVERY_S = 15


class Journal:
    def __init__(self, path: Path, kept_kernels: Path | None) -> None:
        self._path, self._kept_kernels = path, kept_kernels
        self._lock = threading.Lock()
        self._began = self._shown = time.monotonic()
        self._counts: Counter[str] = Counter()
        self._expected = 0
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.cases = results.latest(results.read([path]))

    def outcome(self, key: Key) -> str | None:
        return self.cases[key]["outcome"] if key in self.cases else None

    def expect(self, count: int) -> None:
        with self._lock:
            self._expected += count

    def write(self, record: Record) -> None:
        with self._lock:
            results.append(self._path, record)

    def write_case(self, key: Key, result: Record) -> None:
        record = {"kind": "case", **key._asdict(), **result}
        self.write(record)
        with self._lock:
            self.cases[key] = record
            self._counts[record["outcome"]] += 1
            if record["outcome"] in FAILURES and "about" not in record:
                self._keep_kernels(record)
            if time.monotonic() - self._shown >= (1 if sys.stderr.isatty() else _PROGRESS_EVERY_S):
                self._shown = time.monotonic()
                self.say(f"{key.phase}: {self.progress()}", transient=True)

    def progress(self) -> str:
        counts = "".join(f", {count} {outcome}" for outcome, count in self._counts.most_common())
        return f"{self._counts.total()}/{self._expected}{counts}"

    def say(self, text: str, transient: bool = False) -> None:
        line = f"[{time.monotonic() - self._began:5.0f} s] {text}"
        ending = ("\x1b[K\r" if transient else "\x1b[K\n") if sys.stderr.isatty() else "\n"
        print(line + ending, end="", file=sys.stderr, flush=True)

    def _keep_kernels(self, record: Record) -> None:
        if self._kept_kernels is None:
            return
        with zipfile.ZipFile(self._path.with_suffix(".kernels.zip"), "a", zipfile.ZIP_LZMA) as archive:
            for kernel in record.get("kernels", ()):
                saved, name = self._kept_kernels / kernel["key"], f"{kernel['key']}.json"
                if saved.exists() and name not in archive.namelist():
                    content = {"version": results.VERSION, "test": record["case"], **json.loads(saved.read_text())}
                    archive.writestr(name, json.dumps(content))
