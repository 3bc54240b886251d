"""Spaces, keys, search, racing and comparison, each on its own."""

import enum
import functools
import pickle
import random
import subprocess
import sys
import textwrap
import types

import pytest
import tilelang
import tilelang.language as T
import torch

from tilelang_cutedsl.autotune import Config, SearchSpace, Trial, check, keys, race, search
from tilelang_cutedsl.autotune.task import Settings


def test_config():
    config = Config({"block": 64}, stages=2)
    assert (config.block, config["stages"]) == (64, 2) and config == {"stages": 2, "block": 64}
    assert {config, Config(stages=2, block=64), pickle.loads(pickle.dumps(config))} == {config}
    with pytest.raises(AttributeError, match="has no 'threads'"):
        _ = config.threads
    with pytest.raises(AttributeError, match="cannot be changed"):
        config.block = 1


def test_a_product_is_never_spelt_out():
    space = SearchSpace({name: range(10) for name in "abcdefghijkl"})
    assert len(space) == 10**12 and [*space.at(123456789012).values()] == [1, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2]
    assert space.index_of(space.at(987654321)) == 987654321
    assert len(set(proposals(space, max_iter=5))) == 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SearchSpace([]), "empty"),
        (lambda: SearchSpace({"block": 64}), "'block' needs a list"),
        (lambda: SearchSpace([64]), "a config is a dict"),
        (lambda: SearchSpace([{"a": 1}], lambda _, cfg: cfg.a).accepts({}, Config(a=1)), "must return a bool"),
        (lambda: Settings(max_iter=0), "max_iter must be positive"),
        (lambda: Settings(strategy="best"), "strategy is one of"),
        (lambda: keys.arguments({"x": 1}, {"tokens": "pow2"}), "buckets names 'tokens'"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_values_come_back_from_a_record_as_they_were():
    policy = enum.Enum("Policy", "ROW COLUMN")
    space = SearchSpace({"policy": policy, "tile": [(1, 2)], "dtype": [T.float16, T.bfloat16], "on": [1, True]})
    for config in space:
        restored = space.restore(keys.normalize(config))
        assert all(restored[name] is config[name] for name in config) and [*restored] == [*config]


def test_arguments_are_normalised():
    def key(value, **buckets):
        return keys.digest(keys.arguments({"x": value}, buckets))

    x = torch.zeros(6, 6)
    assert key(x) == key(torch.ones(6, 6)) and key(T.dynamic("m")) == key(T.dynamic("m"))
    assert key({"a": [x, {2, 1}], "b": 1}) == key({"b": 1, "a": (x, {1, 2})})
    distinct = [x, x.T, x.half(), x[:5], T.dynamic("m"), T.dynamic("n"), "m", 1, 1.0, True, None, float("nan")]
    assert len({key(value) for value in distinct}) == len(distinct)
    assert key(x, x="pow2") == key(x[:5], x="pow2") != key(x[:4], x="pow2")
    assert key(x, x="pow2") not in (key(x.T, x="pow2"), key(x[:, :5], x="pow2"))
    assert key(9, x=[8, 64]) == key(1000, x=[8, 64]) != key(8, x=[8, 64])


KERNEL = """
    def helper():
        return {helper}

    def outer(captured):
        @tilelang.jit
        def kernel(X, block={default}):
            {comment}
            X: T.Tensor((WIDTH,), "float32")
            for i in range(settings.depth):
                X[i] = helper() + captured {body}
        return kernel
"""


def test_code_counts_with_everything_that_it_reads(tmp_path):
    usual = {"helper": 1, "default": 64, "comment": "", "body": "", "WIDTH": 8, "captured": 2, "depth": 3}

    def key(**changes):
        parts = {**usual, **changes}
        path = tmp_path / f"{keys.digest(parts)}.py"
        path.write_text(textwrap.dedent(KERNEL.format(**parts)))
        settings = types.ModuleType("settings")
        vars(settings).update(depth=parts["depth"], unread=parts.get("unread"))
        scope = {"__name__": "user", "tilelang": tilelang, "T": T, "settings": settings, **parts}
        exec(compile(path.read_text(), path, "exec"), scope)
        return keys.normalize(scope["outer"](parts["captured"]))

    assert key() == key(comment="# A note.") == key(i=5, unread=1)
    changes = {"helper": 2, "default": 32, "body": "+ 1", "WIDTH": 16, "captured": 3, "depth": 4}
    assert len({key(), *(key(**{name: value}) for name, value in changes.items())}) == len(changes) + 1
    assert keys.normalize(functools.partial(key, a=1)) != keys.normalize(functools.partial(key, a=2))


def test_keys_do_not_depend_on_the_process():
    script = """
from tilelang_cutedsl.autotune import keys
class Shape:
    def __init__(self): self.names, self.me, self.opaque = {"a", "b", "c", "d"}, self, object()
print(keys.digest(keys.normalize([Shape(), lambda x: x in {"p", "q", "r"}, keys.bucket_of])))
"""
    runs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(3)]
    assert len(set(runs)) == 1


def test_the_measuring_process_imports_nothing_heavy():
    script = "import sys, tilelang_cutedsl.autotune.measure.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "tilelang_cutedsl.runtime" in loaded and not {"torch", "tilelang", "cutlass", "numpy"} & {*loaded}


def proposals(space, latency=lambda _: 1.0, share=(0, 1), **settings):
    plan, tried = search.over_space(space, Settings(**settings), *share), []
    while (index := plan.propose()) is not None:
        if not space.accepts({}, space.at(index)):
            plan.withdraw(index)
            continue
        tried.append(index)
        plan.report(Trial(index, space.at(index), latency_ms=latency(space.at(index))))
    return tried


def test_a_sample_follows_its_seed_and_counts_only_what_the_predicate_accepts():
    space = SearchSpace({"a": range(100)}, lambda _, cfg: cfg.a % 3 == 0)
    first = proposals(space, max_iter=10, seed=1)
    assert first == proposals(space, max_iter=10, seed=1) != proposals(space, max_iter=10, seed=2)
    assert len(set(first)) == 10 and all(index % 3 == 0 for index in first)
    shares = [proposals(space, share=(rank, 4)) for rank in range(4)]
    assert sorted(index for share in shares for index in share) == list(range(0, 100, 3))


def test_one_at_a_time_combines_what_helped():
    space = SearchSpace({"a": [0, -1, -2], "b": [0, 5], "c": [0, -3]})
    tried = proposals(space, lambda cfg: 10 + sum(cfg.values()), strategy="one_at_a_time")
    assert len(tried) == 6 and space.at(tried[-1]) == {"a": -2, "b": 0, "c": -3}


def test_the_model_beats_chance():
    pytest.importorskip("optuna")
    space = SearchSpace({"a": range(40), "b": range(40), "c": range(40), "kind": ["x", "y"]})

    def latency(cfg):
        return 1 + abs(cfg.a - 31) + abs(cfg.b - 7) + abs(cfg.c - 22) + 20 * (cfg.kind == "x")

    def typical(strategy):
        tried = proposals(space, latency, strategy=strategy, max_iter=50)
        assert len(set(tried)) == 50
        return sorted(latency(space.at(index)) for index in tried[-20:])[10]

    assert typical("model") < typical("random") / 2


def test_racing_separates_close_candidates_through_noise_and_outliers(monkeypatch):
    monkeypatch.setattr(race, "_SECONDS", 100)
    true_ms = {0: 0.0113, 1: 0.01015, 2: 0.0100}
    runs = dict.fromkeys(true_ms, 0)
    for seed in range(20):
        noise = random.Random(seed)

        def measure(index, count, noise=noise):
            return [true_ms[index] * (3 if noise.random() < 0.03 else noise.gauss(1, 0.02)) for _ in range(count)]

        finalists, estimates = race.run(true_ms, measure, most_runs=300)
        assert finalists[0] == 2
        runs = {index: runs[index] + estimates[index].runs for index in runs}
    assert runs[0] < runs[1] / 2


@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn, torch.int64, torch.uint16, torch.uint64, torch.bool]
)
def test_differences_are_counted_in_any_dtype(dtype):
    ones = torch.ones(20, 10)
    few, many = ones.clone(), ones.clone()
    few[0, :2], many[0, :3] = 0, 0
    for between in (False, True):
        assert check.difference(few.to(dtype).T, ones.to(dtype).T, Settings(), between) is None
        assert "3 of 200 elements" in check.difference(many.to(dtype).T, ones.to(dtype).T, Settings(), between)


def test_between_candidates_indices_are_exact_and_no_element_may_be_missing():
    indices = torch.arange(1000, 2000, dtype=torch.int32)
    assert check.difference(indices + 1, indices, Settings(), between_candidates=True)
    values = torch.ones(1000)
    values[-1] = float("nan")
    assert check.difference(values, torch.ones(1000), Settings(), between_candidates=True)
    assert check.difference(values, values + 1e-4, Settings(), between_candidates=True) is None
    packed = torch.arange(100, dtype=torch.uint8)
    fp4 = torch.float4_e2m1fn_x2
    assert check.difference(packed.view(fp4), (packed + 1).view(fp4), Settings(), between_candidates=True)
