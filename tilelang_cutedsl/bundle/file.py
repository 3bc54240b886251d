"""The bundle file: an index and the tuning records as JSON, then each kernel's stored form, compressed."""

from __future__ import annotations

import collections
import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tilelang_cutedsl import artifact as artifacts
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.bundle.choice import Choice
from tilelang_cutedsl.compat import versions
from tilelang_cutedsl.errors import SetupError, attempting
from tilelang_cutedsl.support import container

FORMAT_VERSION = 1
MAX_BYTES = 1 << 30
_MAX_NESTING = 100


class Item(NamedTuple):
    """A kernel on its way into a bundle."""

    key: str
    """The program's key. It leaves out the toolchain, so a bundle outlives upgrades of CuTeDSL and this package."""
    signature: str
    artifact: Artifact


@dataclass(frozen=True)
class Listing:
    """A kernel's line in the index."""

    name: str
    signature: str
    arch: str
    start: int
    end: int

    def __post_init__(self) -> None:
        if [type(value) for value in vars(self).values()] != [str, str, str, int, int]:
            raise TypeError("a field of the index has the wrong type")


def write(path: Path, items: Iterable[Item], records: Mapping[str, Any], choices: Iterable[Choice] = ()) -> None:
    index, data = {}, bytearray()
    for key, signature, artifact in sorted(items, key=lambda item: item.key):
        start = len(data)
        data += zlib.compress(artifact.to_bytes(key))
        index[key] = vars(Listing(artifact.name, signature, artifact.arch, start, len(data)))
    header: dict[str, Any] = {
        "toolchain": versions.toolchain(),
        "kernels": index,
        "records": dict(sorted(records.items())),
    }
    if latest := {choice.problem: vars(choice) for choice in choices}:
        header["choices"] = [latest[problem] for problem in sorted(latest)]
    content = container.pack("bundle", FORMAT_VERSION, header, bytes(data))
    try:
        container.require_within(len(content), MAX_BYTES)
        container.require_within(len(content) - len(data), container.MAX_HEADER_BYTES, "has a header")
    except container.FormatError as error:
        raise SetupError(f"{path} was not written, since it {error}; make several bundles") from None
    with attempting(f"write the bundle {path}"):
        container.write_atomically(path, content)


class Bundle:
    """A bundle file, checked as a whole when it is opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.path.expanduser(path))
        with self.refusing():
            content = container.read(self.path, "bundle", FORMAT_VERSION, MAX_BYTES)
            header, self._data = container.unpack("bundle", FORMAT_VERSION, content)
            _require_shallow(header)
            self.toolchain: dict[str, str] = dict(header["toolchain"])
            self.records: dict[str, Any] = dict(header["records"])
            self.kernels = {key: Listing(**fields) for key, fields in header["kernels"].items()}
            self.choices = [*map(Choice.from_json, header.get("choices", ()))]
        self.archs = sorted({listing.arch for listing in self.kernels.values()})

    def artifact(self, key: str) -> Artifact:
        listing = self.kernels[key]
        with self.refusing(key):
            content = zlib.decompressobj().decompress(self._data[listing.start : listing.end], artifacts.MAX_BYTES + 1)
            container.require_within(len(content), artifacts.MAX_BYTES)
            return Artifact.from_bytes(key, content)

    @contextlib.contextmanager
    def refusing(self, key: str | None = None) -> Iterator[None]:
        """Report what goes wrong in reading the file, or the kernel that `key` names, as a SetupError."""
        subject = "" if key is None else f"has an unusable kernel, {self.kernels[key].name!r}, which "
        try:
            yield
        except OSError as error:
            raise self._refusal(f"{subject}cannot be read: {error.strerror}") from None
        except MemoryError:
            raise self._refusal(f"{subject}does not fit in this process's memory") from None
        except container.FormatError as error:
            raise self._refusal(f"{subject}{error}") from None
        except (AttributeError, LookupError, OverflowError, RecursionError, TypeError, ValueError, zlib.error) as error:
            raise self._refusal(f"{subject}is damaged: {error!r}") from None

    def require_arch(self, arch: str) -> None:
        if self.archs and arch not in self.archs:
            raise self._refusal(f"was built for {', '.join(self.archs)}, not {arch}; build one with --arch {arch}")

    def labels(self, arch: str) -> dict[str, str]:
        """Label -> key. A label is the kernel's name, followed by the start of its key where names repeat."""
        names = {key: listing.name for key, listing in self.kernels.items() if listing.arch == arch}
        uses = collections.Counter(names.values())
        return {name if uses[name] == 1 else f"{name}-{key[:12]}": key for key, name in names.items()}

    def tuned_functions(self, arch: str) -> dict[str, list[Choice]]:
        """By label: the function's name, followed by a digest of its code where names repeat."""
        functions = collections.defaultdict(list)
        for choice in self.choices:
            if choice.arch == arch and self.key_of(choice):
                functions[choice.function, choice.code].append(choice)
        uses = collections.Counter(name for name, _ in functions)
        return {name if uses[name] == 1 else f"{name}-{code}": each for (name, code), each in functions.items()}

    def key_of(self, choice: Choice) -> str:
        return next((key for key in choice.kernel if key in self.kernels), "")

    def _refusal(self, predicate: str) -> SetupError:
        return SetupError(f"the bundle {self.path} {predicate}")


def _require_shallow(header: Any) -> None:
    level = [header]
    for _ in range(_MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inside for item in items if item and isinstance(item, (dict, list))]
    if level:
        raise container.FormatError(f"is damaged: its header is nested over {_MAX_NESTING} deep")
