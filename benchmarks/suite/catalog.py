"""The suites, and their division into groups of files that can share a process."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks import sources
from benchmarks.backends import PROJECT

FILES_PER_GROUP = 30


@dataclass(frozen=True)
class Suite:
    source: str
    """Its entry in the manifest."""
    folders: tuple[str, ...]
    local: Path | None = None
    """Where the tests are if they are ours. They find the source at $SUITE_SOURCE."""
    one_package: bool = False
    """Whether all its files can be imported together. TileLang's reuse module names from folder to folder."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Defaults for variables that the suite reads."""
    test_environment: Mapping[str, str] = field(default_factory=dict)
    """The same, for variables that only its tests need."""
    apart: tuple[str, ...] = ()
    """Files with so many cases that the others should not wait for them to be collected."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Modules that have moved since the suite was written."""
    eager: tuple[str, ...] = ()
    """Input generators under `torch.compile`, which would spend seconds in every worker on compiling them."""
    generators: str = ""
    """The module that gives its cases their numbers of tokens."""
    compared: bool = False
    """Whether its cases just call kernels, whose launches the runner compares with the CUDA backend's and times."""
    asks_triton: bool = False
    """Whether importing it asks Triton's driver about the card."""
    other_cards: tuple[str, ...] = ()
    """Parts of the paths of its files that are not for Hopper."""


def _stack(name: str, **traits: Any) -> Suite:
    cases = PROJECT / "benchmarks" / "stacks" / name.replace("-", "_")
    return Suite(name, (".",), local=cases, compared=True, **traits)


_GENERATORS = "tile_kernels.testing.generator"
SUITES = {
    "tk1": Suite(
        "tk1",
        ("tests",),
        one_package=True,
        generators=_GENERATORS,
        environment={"TK_FULL_TEST": "1"},
        aliases={"tilelang.utils.target": "tilelang.backend.target"},
        eager=("generate_topk_idx",),
    ),
    "tk2": Suite(
        "tk2",
        ("tests",),
        one_package=True,
        generators=_GENERATORS,
        test_environment={"TK_TEST_LEVEL": "2"},  # the only level with zero-token cases
        apart=("test_swiglu_backward.py", "test_swiglu_forward.py"),
    ),
    "examples": Suite("tilelang", ("examples",)),
    "language": Suite(
        "tilelang", tuple(f"testing/python/{name}" for name in ("language", "issue", "kernel", "math", "debug", "cuda"))
    ),
    "tensor-cores": Suite("tilelang", (".",), local=PROJECT / "benchmarks" / "tensor_cores"),
    "example-kernels": Suite("tilelang", (".",), local=PROJECT / "benchmarks" / "example_kernels", compared=True),
    "vllm": _stack("vllm"),
    "sglang": _stack("sglang"),
    "tileops": _stack("tileops"),
    "fla": _stack("fla", asks_triton=True),
    "flash-qla": _stack("flash-qla", other_cards=("/blackwell",)),
}
_NOT_TESTS = {"bitnet-1.58b"}  # the examples' own pytest.ini leaves it out


@dataclass(frozen=True)
class Group:
    """Test files that one process collects."""

    name: str
    """The suite's name in results."""
    root: Path
    files: tuple[str, ...]
    suite: Suite = field(compare=False)


def groups(argument: str, sources_folder: Path) -> list[Group]:
    """The groups of a suite given as NAME, as NAME=FOLDER for another copy of it, or as any FOLDER of tests."""
    name, _, folder = argument.partition("=")
    if name in SUITES:
        suite = SUITES[name]
        root = Path(folder).resolve() if folder else sources.fetch(suite.source, sources_folder)
        if suite.local is not None:
            root, suite = suite.local, replace(suite, environment={"SUITE_SOURCE": str(root)})
    else:
        root = Path(argument).resolve()
        name, suite = root.name, Suite("", (".",))
    found = (path.relative_to(root) for part in suite.folders for path in (root / part).rglob("test_*.py"))
    files = sorted((path for path in found if not _NOT_TESTS & set(path.parts)), key=lambda path: (path.parent, path))
    if not files:
        raise SystemExit(f"{argument}: expected one of {', '.join(SUITES)}, or a folder with test_*.py files.")
    if suite.one_package:
        parts = [[path for path in files if path.name not in suite.apart]]
        parts += [[path] for path in files if path.name in suite.apart]
        return [Group(name, root, tuple(map(str, part)), suite) for part in parts if part]
    by_folder = [tuple(map(str, paths)) for _, paths in itertools.groupby(files, key=lambda path: path.parent)]
    return [
        Group(name, root, paths[start : start + FILES_PER_GROUP], suite)
        for paths in by_folder
        for start in range(0, len(paths), FILES_PER_GROUP)
    ]
