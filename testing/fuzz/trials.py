"""One seed's kernel, with the optional passes on and off, on the same inputs."""

import functools

import numpy as np
from support import lockstep
from support.compiling import compilation
from support.operations import differing
from support.sources import prim_func

from fuzz.writer import SLOTS, SPREAD_STRIDE, write
from tilelang_cutedsl.runtime import Kernel

_SPREAD_COLUMNS = 256
"""Those that a kernel reads. The others are never touched, so on the CPU they take no memory."""


@functools.lru_cache(100)
def _lowered(source):
    func = prim_func(source, "kernel")
    return func, compilation(func).lowered


class Trial:
    def __init__(self, seed, most_rows=None):
        self.seed, self.program = seed, write(seed)
        if most_rows:
            self.program = self.program._replace(rows=min(self.program.rows, most_rows))
        func, lowered = _lowered(self.program.source)
        self.on, self.off = compilation(func), compilation(func, compile_flags="--cutedsl-no-optional")
        self.on.lowered = self.off.lowered = lowered

    def on_cpu(self):
        """A report of what differs, or an empty string."""

        def results(compiled):
            arrays = self._inputs()
            spread = np.zeros((self.program.rows, SPREAD_STRIDE), np.int8) if "Spread" in arrays else None
            lockstep.run(compiled.module, self._arguments(arrays, spread, np.zeros(1, np.uint64)), arrays["Far"])
            return arrays

        return self._report(results(self.on), results(self.off))

    def on_gpu(self):
        import torch

        def results(compiled):
            tensors = {name: torch.from_numpy(array).cuda() for name, array in self._inputs().items()}
            spread = tensors["Spread"].new_empty(self.program.rows, SPREAD_STRIDE) if "Spread" in tensors else None
            table = torch.tensor([tensors["Far"].data_ptr()], device="cuda")
            Kernel(compiled.artifact())(*self._arguments(tensors, spread, table))
            return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

        return self._report(results(self.on), results(self.off))

    def _inputs(self):
        """Outputs start with random values too, so that a missing or stray store shows."""
        generator, shape = np.random.default_rng(self.seed), (self.program.rows, self.program.threads, SLOTS)
        arrays = {
            name: generator.random(shape, np.float32) * 4 - 2 for name in ("A", "State", "Twin", "Far", "Wide", "Out")
        }
        arrays["A"].flat[generator.integers(arrays["A"].size, size=8)] = np.nan, np.inf, -np.inf, 0, -0.0, 1e-42, 1, 1
        arrays.update(H=arrays["Out"].astype(np.float16), Odd=arrays["Wide"][..., :3].copy())
        arrays.update(Index=generator.integers(0, 12, shape, np.int32), Counts=np.zeros(16, np.int32))
        if "spread" in self.program.features:
            arrays["Spread"] = generator.integers(-100, 100, (shape[0], _SPREAD_COLUMNS), np.int8)
        return arrays

    def _arguments(self, arrays, spread, table):
        given = {**arrays, "Spread": spread, "Table": table, "scale": 1 << 20}
        if spread is not None:
            spread[:, :_SPREAD_COLUMNS] = arrays["Spread"]
        if "twin" in self.program.features:
            given["Twin"] = given["State"]
        return [given[argument.name] for argument in self.on.module.host.arguments]

    def _report(self, on, off):
        lines = []
        for name in on:
            if len(wrong := np.argwhere(differing(on[name], off[name]))):
                first = tuple(wrong[0].tolist())
                lines.append(f"{len(wrong)} of {name} differ; {first} is {on[name][first]!r}, not {off[name][first]!r}")
        passes = ", ".join(each.name for each in self.on.passes.applied)
        heading = f"seed {self.seed}, {self.program.rows} rows, with {passes}:"
        return "\n".join([heading, *lines, self.program.source]) if lines else ""
