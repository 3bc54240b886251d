"""Try many seeds: `PYTHONPATH=testing python -m fuzz 0 2000 --gpu`."""

import argparse
import collections
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial


def attempt(seed, on_gpu):
    from tilelang import tvm

    from fuzz.trials import Trial

    try:
        trial = Trial(seed)
    except tvm.error.InternalError:  # such as for a guarded divisor that it can fold to zero
        return "", ["(refused by TileLang)"]
    try:
        return trial.on_gpu() if on_gpu else trial.on_cpu(), [each.name for each in trial.on.passes.applied]
    except Exception:
        return f"seed {seed}:\n{traceback.format_exc(limit=-3)}", []


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int)
    parser.add_argument("--gpu", action="store_true", help="launch the cubins, instead of interpreting the IR")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    seeds, failures, applied = range(options.start, options.stop), 0, collections.Counter()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for done, (report, passes) in enumerate(pool.map(partial(attempt, on_gpu=options.gpu), seeds), 1):
            failures += bool(report)
            applied.update(passes)
            if report or done % 250 == 0:
                print(report or f"{done} kernels so far, {failures} failed", flush=True)
    print(f"{len(seeds)} kernels, {failures} failed. Kernels that each pass changed: {dict(applied.most_common())}")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
