"""`tilelang-cutedsl profile`."""

from __future__ import annotations

import importlib.util
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tilelang_cutedsl import options
from tilelang_cutedsl.cli.profile import roofline
from tilelang_cutedsl.cli.profile.rows import FACTS, TRACE, Card, Row, rows_of
from tilelang_cutedsl.errors import SetupError, attempting

_ROW = "{:>6}{:>10}{:>11}{:>10}{:>8}{:>9}{:>11}{:>11}{:>7}  {}"
_HEADING = ("share", "launches", "total us", "each us", "GB/s", "of copy", "occupancy", "registers", "stack", "kernel")
_LONGEST_NAME = 100


def run(script: Path, script_arguments: Sequence[str], output: Path) -> int:
    if not script.is_file():
        raise SetupError(f"there is no script {script}")
    with attempting(f"write to {output}"):
        output.mkdir(parents=True, exist_ok=True)
        (output / FACTS).unlink(missing_ok=True)
    command = [sys.executable, "-m", f"{__name__}.child", str(output.absolute()), str(script), *script_arguments]
    status = subprocess.run(command, env=options.child_environment(TILELANG_TARGET="cutedsl"), check=False).returncode
    if not (output / FACTS).exists():
        raise SetupError(f"the run of {script} ended with status {status}, and left no profile")
    if status:
        print(f"{script} ended with status {status}; showing what it launched until then", file=sys.stderr)
    show(output)
    return 1 if status else 0


def show(folder: Path) -> None:
    trace, facts = (json.loads((folder / name).read_bytes().decode(errors="replace")) for name in (TRACE, FACTS))
    card = Card(**facts["card"])
    if not (rows := rows_of(trace["traceEvents"], facts["programs"], card)):
        raise SetupError("no kernel ran in the script's own process")
    total = sum(row.us for row in rows)
    print(f"\n{card.name} copies {card.copy_rate:,.0f} GB/s, and its shortest kernel takes {card.floor_us:.1f} us.")
    print(_ROW.format(*_HEADING), *(_line(row, total, card) for row in rows), sep="\n")
    print(f"The timeline is {folder / TRACE}.")
    if not importlib.util.find_spec("matplotlib"):
        print("A roofline plot needs matplotlib. Run: pip install 'tilelang-cutedsl[plot]'")
    elif plotted := [row for row in rows if row.rate]:
        roofline.save(plotted, card, folder / "roofline.png")
        print(f"The roofline plot is {folder / 'roofline.png'}.")


def _line(row: Row, total_us: float, card: Card) -> str:
    times = f"{row.us / (total_us or 1):.1%}", row.launches, f"{row.us:,.1f}", f"{row.us / row.launches:,.1f}"
    rates = ("-", "-") if row.rate is None else (f"{row.rate:,.0f}", f"{row.rate / card.copy_rate:.0%}")
    stack = "-" if row.stack_bytes is None else row.stack_bytes
    name = row.name if len(row.name) <= _LONGEST_NAME else row.name[: _LONGEST_NAME - 3] + "..."
    return _ROW.format(*times, *rates, f"{row.occupancy:.0%}", row.registers, stack, name)
