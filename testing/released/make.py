"""Writes what the installed release stores, for later releases to be tested against. It needs no GPU.

    python testing/released/make.py testing/released/COMMIT

Run it once for a release, with a Python that has that release installed. Never run it again for the same folder.
"""

import contextlib
import json
import linecache
import os
import pickle
import sys
import tempfile
import types
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
sys.path[0] = str(HERE.parent)
SLOWING = ("tl.predicated(", "_loaded", "tl.packed_block_idx(")
"""In the source of a kernel with predication, early loads or packed blocks."""


def load_programs():
    """Under a made-up path, since a recording keeps the location of every statement."""
    path, source = "/project/programs.py", (HERE / "programs.py").read_text()
    linecache.cache[path] = len(source), None, source.splitlines(keepends=True), path
    programs = sys.modules["programs"] = types.ModuleType("programs")
    exec(compile(source, path, "exec"), vars(programs))
    return programs


@contextlib.contextmanager
def setting(**variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(f"TILELANG_CUTEDSL_{name}", str(value))
        yield


def favour_unoptimised_builds(patch):
    """The simulated card times every build of a kernel alike, and a record that names the default proves little."""
    from tilelang_cutedsl.autotune.measure.client import Bench

    time = Bench.time

    def slowed(bench, index, artifact, *rest):
        factor = 2 ** sum(trace in artifact.source for trace in SLOWING)
        return [sample * factor for sample in time(bench, index, artifact, *rest)]

    patch.setattr(Bench, "time", slowed)


def write_packed_edit(output, programs):
    """A pass has changed this one's launch."""
    import tilelang_cutedsl

    with setting(EDIT=output / "packed_edits"):
        tilelang_cutedsl.compile(programs.best_ratio())
    (module,) = (output / "packed_edits").iterdir()
    module.write_text(module.read_text().replace("1.0", "4.0"))


def write_files(output, scratch, patch):
    import tilelang
    import torch
    from autotune import simulated_card
    from released import interface

    import tilelang_cutedsl
    from tilelang_cutedsl import autotune, cli

    programs, x = load_programs(), torch.ones(1024)
    simulated_card.plug_in(simulated_card.build_library(scratch), patch)
    favour_unoptimised_builds(patch)

    with setting(RECORD=output / "recording", TUNINGS=output / "tunings"):
        autotune.tune(programs.recorded, programs.THREADS, {"X": x}, out_idx=-1)
    with setting(RECORD=scratch / "used", TUNINGS=output / "tunings"):
        programs.decorated()(programs.N)
        tilelang.jit(programs.shift_rows).compile()
    with setting(RECORD=scratch / "used", TUNE=1):
        kernel = tilelang.compile(programs.best_ratio(), out_idx=-1)
        kernel(x)
        print(kernel.compiler_tuning.table())
    cli.main(["bundle", "pack", "-o", str(output / "model.bundle"), str(scratch / "used")])

    with setting(EDIT=output / "edits"):
        tilelang_cutedsl.compile(programs.row_roots())
    (module,) = (output / "edits").iterdir()
    module.write_text(module.read_text().replace("3.0", "1234.5"))
    write_packed_edit(output, programs)

    (output / "kernel.pickle").write_bytes(pickle.dumps(tilelang_cutedsl.compile(programs.scale(), out_idx=-1)))
    lines = (f" {json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in interface.describe().items())
    (output / "interface.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir()
    with tempfile.TemporaryDirectory() as temporary, pytest.MonkeyPatch.context() as monkeypatch:
        os.environ.update(TILELANG_TARGET="cutedsl", TILELANG_CACHE_DIR=temporary)
        write_files(folder, Path(temporary), monkeypatch)
