"""Spaces, keys, search, racing and comparison, each on its own."""

import argparse
import enum
import functools
import pickle
import random
import subprocess
import sys
import textwrap
import types

import numpy as np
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


def test_an_edited_value_keeps_its_parameters_type():
    space = SearchSpace({"block": [64, 128], "scale": [1.0], "swizzle": [True, False]})
    assert str(space.restore({"block": 128.0, "scale": 1, "swizzle": 0})) == "block=128, scale=1.0, swizzle=False"
    with pytest.raises(ValueError, match="swizzle takes values such as True, not the text 'false'"):
        space.restore({"swizzle": "false"})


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
    assert key(T.Tensor((4,), "float32")) != key(T.Tensor((8,), "float32"))
    assert key(np.int64(9), x=[8, 64]) == key(1000, x=[8, 64]) != key(8, x=[8, 64])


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


def test_of_a_runs_settings_only_what_the_code_reads_counts():
    def key(hidden=1, depth=1, rank=0):
        args, table = argparse.Namespace(hidden=hidden, rank=rank), {"model": {"depth": depth}, "rank": rank}

        def kernel():
            return args.hidden * table["model"]["depth"]

        return keys.normalize(kernel)

    assert key() == key(rank=1) and len({key(), key(hidden=2), key(depth=2)}) == 3


def test_objects_that_all_refer_to_each_other_have_a_key():
    def key(last):
        peers = [type("Peer", (), {})() for _ in range(16)]
        for peer in peers:
            peer.others = [*peers]
        peers[-1].size = last
        return keys.digest(keys.normalize(peers))

    assert key(1) == key(1) != key(2)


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


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_a_candidate_that_writes_more_wins_only_if_the_rest_agrees(dtype):
    def losers(*outputs):
        agreement, voters = check.Agreement(Settings(), exact=False), {}
        for index, (value, written) in enumerate(outputs):
            gates = torch.full((8 * dtype.itemsize,), 255, dtype=torch.uint8).view(dtype)
            experts = torch.full((8,), -1)
            gates[:written], experts[:written] = torch.tensor(value).to(dtype), 3
            results = check.Results({"gates": gates, "experts": experts}, {}, {})
            voters.setdefault(agreement.place(results, None, may_dissent=True), []).append(index)
        return sorted(index for group in agreement.verdict(voters)[0] for index in voters[group])

    assert losers((1, 0), (1, 0), (1, 4), (1, 8)) == [0, 1, 2]
    assert losers((1, 4), (1, 4), (2, 8)) == [2]
    assert losers((2, 8), (2, 8), (1, 4), (1, 4), (1, 8)) == [0, 1, 2, 3]
    assert losers((1, 8), (float("nan"), 8), (float("nan"), 8)) == [0]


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
