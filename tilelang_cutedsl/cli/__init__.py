"""The `tilelang-cutedsl` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.cli import bundles, caches, doctor, inspection, profile, report
from tilelang_cutedsl.errors import Error


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))
    try:
        return arguments.pop("run")(**arguments)
    except (Error, OSError) as error:
        print(f"tilelang-cutedsl: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tilelang-cutedsl", description="Tools for TileLang's CuTeDSL plugin.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("doctor", help="check the installation and say how to fix it").set_defaults(run=doctor.run)
    _add_inspect(commands.add_parser("inspect", help="run a script and save every stage of its kernels"))
    _add_profile(commands.add_parser("profile", help="run a script and show where its kernels' time goes"))
    _add_bundle(commands.add_parser("bundle", help="put a workload's kernels in one file"))
    _add_cache(commands.add_parser("cache", help="show, shrink or empty the kernel cache"))
    _add_report(commands.add_parser("report", help="list a run's kernels, with backend, origin and compile time"))
    return parser


def _add_inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=_path, default=Path("inspect"), help="folder (default: inspect)")
    parser.add_argument("-k", "--kernel", default="", metavar="TEXT", help="only kernels with TEXT in their name")
    parser.add_argument("--no-cuda", dest="compare", action="store_false", help="skip the CUDA backend's build")
    _add_arch(parser)
    _add_script(parser)
    parser.set_defaults(run=inspection.run)


def _add_profile(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=_path, default=Path("profile"), help="folder (default: profile)")
    _add_script(parser)
    parser.set_defaults(run=profile.run)


def _add_bundle(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    record = actions.add_parser("record", help="run a command and bundle what it uses")
    record.add_argument("-o", "--output", type=_path, required=True, help="the bundle to write")
    _add_arch(record)
    record.add_argument("command", nargs="+", help="the command, after --")
    record.set_defaults(run=bundles.record)

    pack = actions.add_parser("pack", help="bundle folders filled through TILELANG_CUTEDSL_RECORD, and other bundles")
    pack.add_argument("-o", "--output", type=_path, required=True, help="the bundle to write")
    pack.add_argument("sources", type=_path, nargs="+")
    pack.set_defaults(run=bundles.pack)

    show = actions.add_parser("list", help="check a bundle and list what it holds")
    show.add_argument("path", type=_path)
    show.set_defaults(run=bundles.show)


def _add_cache(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=caches.show)
    actions = parser.add_subparsers(metavar="ACTION")
    actions.add_parser("info", help="where it is and how big (the default)").set_defaults(run=caches.show)
    actions.add_parser("clear", help="remove every kernel").set_defaults(run=caches.clear)
    prune = actions.add_parser("prune", help="remove the least recently used kernels")
    prune.add_argument("megabytes", type=float, help="the size to shrink to")
    prune.set_defaults(run=caches.prune)


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=_path, nargs="?", help="the file that TILELANG_CUTEDSL_REPORT named in the run")
    parser.set_defaults(run=report.show)


def _add_script(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("script", type=_path)
    parser.add_argument("script_arguments", nargs=argparse.REMAINDER, metavar="...", help="the script's arguments")


def _add_arch(parser: argparse.ArgumentParser) -> None:
    def arch(text: str) -> str:
        return options.normalize_arch(text)

    parser.add_argument("--arch", type=arch, help="compile for this architecture, such as sm_90a; needs no GPU")


def _path(text: str) -> Path:
    """Shells leave the `~` in `--output=~/name` as it is."""
    return Path(os.path.expanduser(text))
