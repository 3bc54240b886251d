"""Compile the same kernels at two commits, and show which changed. The exit status is 1 if any did."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.replay import comparison, kernels, releases
from benchmarks.replay.comparison import ASPECTS, Build


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="KERNELS", help="recording folders, or programs as JSON files")
    add("--old", default="HEAD", metavar="COMMIT", help="default: HEAD")
    add("--new", metavar="COMMIT", help="default: the working tree")
    add("-k", "--match", default="", metavar="TEXT", help="only kernels with TEXT in their label")
    add("--compare", nargs="+", choices=ASPECTS, default=ASPECTS, help="what counts as a change (default: all)")
    add("--arch", default="sm_90a", help="for programs that name none")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    add("--work", type=Path, default=Path("build/replay"), metavar="DIR", help="holds the builds, and diffs/")
    arguments = parser.parse_args(argv)
    if missing := [source for source in arguments.sources if not source.exists()]:
        parser.error(f"{missing[0]} does not exist")
    return arguments


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parse(argv)
    work, arch = arguments.work.absolute(), arguments.arch
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [each for each in kernels.collect(arguments.sources, Path(scratch)) if arguments.match in each.label]
        if not chosen:
            raise SystemExit("there is no kernel to replay")
        old = releases.at_commit(arguments.old, work, arch)
        new = releases.at_commit(arguments.new, work, arch) if arguments.new else releases.current(work, arch)
        for release in (old, new):
            release.compile(chosen, arch, arguments.jobs)
    pairs = [(kernel, Build(old.folder(kernel)), Build(new.folder(kernel))) for kernel in chosen]
    counts = _show_changes(pairs, arguments.compare, work / "diffs")
    print(f"Of {len(chosen)} kernels, changed:", ", ".join(f"{name} {counts[name]}" for name in arguments.compare))
    summaries = [(before.summary, after.summary) for _, before, after in pairs]
    built = [(a["seconds"], b["seconds"]) for a, b in summaries if "seconds" in a and "seconds" in b]
    before, after = (sum(times[side] for times in built) for side in (0, 1))
    print(f"{len(built)} compile on both sides: in {before:.1f} s at {old.name}, and in {after:.1f} s at {new.name}")
    return int(bool(counts))


def _show_changes(
    pairs: Sequence[tuple[kernels.Kernel, Build, Build]], aspects: Sequence[str], diffs: Path
) -> Counter[str]:
    shutil.rmtree(diffs, ignore_errors=True)
    counts: Counter[str] = Counter()
    for kernel, old, new in pairs:
        if changed := comparison.changes(old, new, aspects):
            counts.update(changed)
            notes = (comparison.report(old, new, each, diffs / f"{kernel.digest}.{each}.diff") for each in changed)
            print(f"{kernel.label} [{kernel.digest}]: {', '.join(notes)}", flush=True)
    return counts


if __name__ == "__main__":
    sys.exit(main())
