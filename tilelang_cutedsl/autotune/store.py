"""Tuning records: one readable JSON file for each problem and machine."""

from __future__ import annotations

import contextlib
import copy
import functools
import json
import warnings
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilelang_cutedsl import bundle, cache, options
from tilelang_cutedsl.autotune import keys
from tilelang_cutedsl.autotune.space import Config
from tilelang_cutedsl.autotune.task import Task
from tilelang_cutedsl.autotune.trial import Trial
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import BackendWarning, attempting
from tilelang_cutedsl.support import container

FORMAT_VERSION = 1
_ANY_DIGESTS = f"-{'[0-9a-f]' * 12}-{'[0-9a-f]' * 8}.json"

_tables: weakref.WeakValueDictionary[int, Table] = weakref.WeakValueDictionary()


class Table(dict[Any, Any]):
    """A tuned function's winners in this process, which `clear_cache` can reach."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name
        self.calls: dict[Any, Any] = {}
        """Kernels, under keys that are quick to make."""
        self.documents: dict[Any, Any] = {}
        """The `memory` of its tasks."""
        _tables[id(self)] = self

    def clear(self) -> None:
        super().clear()
        self.calls.clear()
        self.documents.clear()


@dataclass
class Record:
    winner: Config | None = None
    """None while the search is unfinished."""
    latency_ms: float | None = None
    reference_ms: float | None = None
    trials: list[Trial] = field(default_factory=list)
    path: Path | None = field(default=None, compare=False)
    """The file that a finished one was read from."""


class Slot:
    """Where the record of one task is kept."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self.shared = {"code": task.code, "space": keys.digest(task.space.identity()), **task.settings.identity()}
        """What every rank of a group has in common."""
        problem = {**self.shared, "arguments": task.arguments, "arch": task.arch}
        toolchain = {**versions.toolchain(), "tilelang-cutedsl": versions.installed("tilelang-cutedsl")}
        machine = {"card": task.card and task.card.model, "toolchain": toolchain}
        self._key: dict[str, Any] = {**problem, **machine}
        self._name = container.file_stem(task.name, keys.digest(problem))
        """In a bundle, which outlives upgrades and serves any card of its architecture."""
        self.path = options.tuning_folders()[0] / f"{self._name}-{keys.digest(machine, 8)}.json"
        self._is_enabled = options.tuning_cache_enabled()
        self._warned: set[str] = set()

    def read(self) -> Record | None:
        """A finished record if there is one, or else an unfinished one."""
        unfinished = None
        for source, load in self._sources():
            try:
                if (document := load()) is None:
                    continue
                record = self._parse(document)
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
                self._warn(f"ignoring the tuning record {source}: {type(error).__name__}: {error}")
                continue
            if record.winner is not None:
                bundle.note_record(self._name, document)
                record.path = source if isinstance(source, Path) else self.path
                return record
            unfinished = unfinished or record
        return unfinished

    def write(self, record: Record) -> None:
        winner = record.winner
        document = {
            "version": FORMAT_VERSION,
            "kernel": self._task.name,
            "winner": None if winner is None else keys.normalize(winner),
            "latency_ms": record.latency_ms,
            "reference_ms": record.reference_ms,
            "key": self._key,
            "trials": [trial.to_json() for trial in record.trials],
        }
        if winner is not None:
            bundle.note_record(self._name, document)
        self._task.memory.pop(self.path, None)
        if self._is_enabled:
            try:
                container.write_atomically(self.path, _format(document).encode())
                return
            except OSError as error:
                self._warn(f"cannot write to {self.path.parent} ({error.strerror}); later runs will tune again")
        if winner is not None:
            self._task.memory[self.path] = document

    def discard_unfinished(self) -> None:
        if self._is_enabled and (record := self.read()) and record.winner is None:
            with contextlib.suppress(OSError):
                self.path.unlink()

    def locked(self) -> contextlib.AbstractContextManager[object]:
        return cache.locked(self.path.with_suffix(".lock")) if self._is_enabled else contextlib.nullcontext()

    def _sources(self) -> Iterator[tuple[object, Any]]:
        bundled = bundle.find_record(self._name)
        yield f"{self._name} in the bundle", lambda: bundled
        yield "in memory", lambda: self._task.memory.get(self.path)
        folders = options.tuning_folders() if self._is_enabled else ()
        yield from ((path, functools.partial(_load, path)) for path in (each / self.path.name for each in folders))
        for _, path, document in sorted(self._of_other_toolchains(folders), key=lambda each: each[:2], reverse=True):
            yield path, functools.partial(copy.copy, document)

    def _of_other_toolchains(self, folders: Sequence[Path]) -> Iterator[tuple[Any, Path, Any]]:
        """Their winners serve until the user tunes again. Each has a rank, which is highest for the newest.

        With no GPU, as when a bundle is built, the record of any card of this architecture will do.
        """
        card, ours = self._key["card"], self._key["toolchain"]
        for path in (path for folder in folders for path in folder.glob(f"{self._name}-*.json")):
            if path.name == self.path.name:
                continue
            try:
                document = _load(path)
                toolchain = document["key"]["toolchain"]
                releases = [versions.numbers(toolchain.get(name) or "") for name in sorted(ours, reverse=True)]
                if document["winner"] is not None and card in (None, document["key"]["card"]):
                    yield (toolchain == ours, releases), path, document
            except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
                self._warn(f"ignoring the tuning record {path}: {type(error).__name__}: {error}")

    def _parse(self, document: Any) -> Record:
        if document["version"] != FORMAT_VERSION:
            raise ValueError(f"it has format version {document['version']!r}, and this release reads {FORMAT_VERSION}")
        space, winner = self._task.space, document["winner"]
        times = [document.get(name) for name in ("latency_ms", "reference_ms")]
        latency, reference = (None if time is None else float(time) for time in times)
        trials = []
        for data in document.get("trials", ()):
            with contextlib.suppress(LookupError, TypeError, ValueError):  # A damaged trial is one not yet made.
                trials.append(Trial.from_json(data, space))
        if winner is not None:
            # Two values of a space may look alike in a record. A trial's index tells them apart.
            tried = (trial.config for trial in trials if keys.same(trial.config, winner))
            winner = next(tried, None) or space.restore(winner)
        return Record(winner, latency, reference, trials)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warnings.warn(message, BackendWarning, stacklevel=1)


def records(name: str | None = None) -> list[Path]:
    """The files in the writable folder, of one kernel or of all."""
    return sorted(options.tuning_folders()[0].glob(_pattern(name)))


def clear_cache(kernel: Any = None) -> int:
    """Forget the winners of a kernel (a function or its name), or of all. Returns how many records were removed."""
    name = None if kernel is None else name_of(kernel)
    for table in list(_tables.values()):
        if name in (None, table.name):
            table.clear()
    paths = records(name)
    for path in paths:
        with attempting(f"remove the tuning record {path}"):
            path.unlink(missing_ok=True)
    return len(paths)


def name_of(kernel: Any) -> str:
    while not isinstance(kernel, str):
        inner = getattr(kernel, "jit_impl", None) or getattr(kernel, "func", None)
        kernel = getattr(kernel, "__name__", None) or inner or type(kernel).__name__
    return kernel


def _pattern(name: str | None) -> str:
    return ("*" if name is None else container.file_stem(name, "").removesuffix("-")) + _ANY_DIGESTS


def _load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())  # Takes a BOM, and the UTF-16 of some editors.
    except OSError:
        return None


def _format(document: dict[str, Any]) -> str:
    """A line for each part of the key and each trial, so that diffs are short."""

    def block(value: Any) -> str:
        if isinstance(value, list):
            return "[" + ",".join(f"\n    {json.dumps(item)}" for item in value) + "\n  ]"
        return "{" + ",".join(f"\n    {json.dumps(k)}: {json.dumps(v)}" for k, v in value.items()) + "\n  }"

    parts = (f'  "{k}": {block(v) if k in ("key", "trials") else json.dumps(v)}' for k, v in document.items())
    return "{\n" + ",\n".join(parts) + "\n}\n"
