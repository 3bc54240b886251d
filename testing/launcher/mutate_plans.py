"""Feeds seeded mutations of launch plans to a launcher, and calls those that it accepts.

usage: python mutate_plans.py LAUNCHER STAND_IN PLANS COUNT

It imports neither torch nor TileLang, so that it starts quickly under a sanitizer.
"""

import collections
import copy
import ctypes
import importlib.util
import json
import math
import random
import sys
import warnings
from pathlib import Path
from types import SimpleNamespace

from tilelang_cutedsl.errors import Error

NUMBERS = [-(2**63), -(2**31), -1, 0, 1, 2, 3, 5, 64, 65, 128, 2**20, 2**31, 2**32, 2**63 - 1, 2**64]
OPERATORS = ["add", "mul", "div", "mod", "floordiv", "floormod", "udiv", "shl", "shr", "sext", "zext", "fdiv", "pow"]
JUNK = [None, True, 1.5, "", "%s%n", "\ud800", "break", [], {}, ["continue"], ["return"], ["descriptor", 0]]


class Tensor(SimpleNamespace):
    pass


def tensor(shape, dtype):
    strides = [min(math.prod(shape[i + 1 :]), 2**62) for i in range(len(shape))]
    return Tensor(description=(4096, 2, 0, dtype, (*shape, *strides)))


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], (dict, list)):
            yield from places(node[key])


def mutate(plan, rng):
    spots = list(places(plan))
    (parent, key), (other, other_key) = rng.choice(spots), rng.choice(spots)
    old, number = parent[key], rng.choice(NUMBERS)
    if rng.random() < 0.1:
        del parent[key]
        return
    replacements = [
        number,
        [rng.choice(OPERATORS), old, number],
        [rng.choice(OPERATORS), number, rng.choice(NUMBERS)],
        [rng.choice(["encode", "decode"]), number, rng.choice(["float16", "float32", "float8_e4m3fn"])],
        [rng.choice(["ftoi", "ftou", "clz", "var", "arg", "given"]), number],
        other[other_key],
        rng.choice(JUNK),
        not old if isinstance(old, bool) else old + old[-1:] if isinstance(old, list) else number,
    ]
    parent[key] = copy.deepcopy(rng.choice(replacements))


def main(launcher_path, stand_in_path, plans_path, count):
    spec = importlib.util.spec_from_file_location("_launcher", launcher_path)
    launcher = importlib.util.module_from_spec(spec)
    ctypes.c_int.in_dll(ctypes.CDLL(stand_in_path), "recording").value = 0
    hooks = SimpleNamespace(
        driver=stand_in_path,
        tensor_type=Tensor,
        exchange_api=None,
        describe=lambda value: getattr(value, "description", None),
        current_stream=lambda device: 0,
        current_device=lambda: 0,
        dtype=lambda name: name,
        empty=lambda shape, dtype, device: tensor(shape, dtype),
        empty_on_current_device=None,
    )
    platform = launcher.open_platform(hooks)
    cases, rng, outcomes = json.loads(Path(plans_path).read_text()), random.Random(0), collections.Counter()

    def attempt(case, plan):
        try:
            kernel = launcher.Launcher(plan, case["cubin"].encode(), "sm_90a", lambda: platform)
        except ValueError:
            return "refused"
        try:
            kernel(*(tensor(*arg) if isinstance(arg, list) else arg for arg in case["args"]))
        except Error:
            return "raised"
        return "ran"

    warnings.simplefilter("ignore")
    assert {attempt(case, case["plan"]) for case in cases} == {"ran"}
    for _ in range(int(count)):
        case = rng.choice(cases)
        plan = json.loads(json.dumps(case["plan"]))
        for _ in range(rng.choice([1, 1, 2])):
            mutate(plan, rng)
        outcomes[attempt(case, plan)] += 1
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
