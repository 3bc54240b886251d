"""Tuned functions that `load` rebuilds from a bundle."""

import contextlib
import dataclasses

import pytest
import tilelang
import tilelang.language as T
import torch
from autotune.tuning_kernels import increment
from integration.plugin_support import python
from support import traced_kernels as K
from torch._dynamo.testing import CompileCounterWithBackend

import tilelang_cutedsl
from tilelang_cutedsl import ArgumentError, BackendWarning, SetupError, autotune, bundle
from tilelang_cutedsl.autotune import tuner
from tilelang_cutedsl.autotune.report import Result
from tilelang_cutedsl.bundle.choice import spell
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.support import container

pytestmark = [pytest.mark.usefixtures("card"), pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")]


@pytest.fixture
def recording(tmp_path, monkeypatch):
    """Takes the configs that are to win, in order, since the simulated card has the same winner for every size."""

    @contextlib.contextmanager
    def recording(*winners):
        due = iter(winners)

        def search(task, *_):
            config = task.space.at(next(due))
            return tuner.Winner(Result(task.name, config, 1.0, None, [], False, None), *tuner._build(task, config))

        with monkeypatch.context() as patch:
            patch.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
            if winners:
                patch.setattr(tuner, "_tune", search)
            yield tmp_path / "model.bundle"
        assert main(["bundle", "pack", "-o", str(tmp_path / "model.bundle"), str(tmp_path / "used")]) == 0

    return recording


def rand(rows, width=K.WIDTH):
    return torch.randn(rows, width)


def threads_of(function, *args, **kwargs):
    return int(function.kernel(*args, **kwargs).ptx.partition("ntid ")[2].partition(",")[0].split()[0])


def test_each_size_gets_its_buckets_winner_with_no_tilelang(recording, capsys, tmp_path):
    with recording(0, 1) as path:
        tuned = autotune.configure(buckets={"X": "pow2"})(K.tuned(K.increment))
        tuned(rand(33)), tuned(rand(65))
    assert main(["bundle", "pack", "-o", str(tmp_path / "merged"), str(path), str(path)]) == 0
    function = tilelang_cutedsl.load(tmp_path / "merged")["increment"]
    assert [threads_of(function, rand(rows)) for rows in (33, 64, 65, 128)] == [64, 64, 128, 128]
    for x in (rand(64), rand(65), rand(64)):
        assert torch.equal(function(x), x + 1) and torch.equal(function(X=x), x + 1)
    with pytest.warns(BackendWarning, match=r"not tuned for this call's sizes, and uses the winner for \(X=\[65, 128"):
        assert threads_of(function, rand(999)) == 128
    assert threads_of(function, rand(2)) == 64
    with pytest.raises(ArgumentError, match=r"(?s)no kernel of `increment`.*X=\[33, 128\].*shape \(33, 256"):
        function(rand(33, 256))

    assert main(["bundle", "list", str(path)]) == 0
    assert "sm_90a  tuned  increment(X=[33, 128])" in capsys.readouterr().out
    code = f"""
import sys, torch, tilelang_cutedsl
function = tilelang_cutedsl.load({str(path)!r}).tuned["increment"]
small, large = (function.kernel(torch.empty(rows, 128, device="meta")) for rows in (40, 100))
assert "ntid 64" in small.ptx and "ntid 128" in large.ptx
assert not {{"tilelang", "tvm", "tvm_ffi", "cutlass"}} & set(sys.modules)
"""
    python("-c", code)


@pytest.mark.parametrize(("kind", "graphs"), [(K.increment, 1), (K.increment_static, 2)])
def test_it_is_one_operator_under_torch_compile(recording, kind, graphs):
    with recording(0, 1) as path:
        tuned = K.tuned(kind)
        tuned(rand(3)), tuned(rand(5))
    torch.compiler.reset()
    function, counter = tilelang_cutedsl.load(path)[kind.__name__], CompileCounterWithBackend("aot_eager")
    block = torch.compile(lambda x: function(x * 2) * x, backend=counter, fullgraph=True, dynamic=True)
    for x in (rand(3), rand(5)):
        assert torch.equal(block(x), (x * 2 + 1) * x)
    assert counter.frame_count == graphs


def test_a_lazy_function_takes_its_kernels_arguments(recording):
    """The simulated card adds 2 in a kernel whose name says that it is wrong."""
    with recording(0, 1, 1) as path:
        tuned = K.tuned(increment, out_idx=-1)
        tuned(), tuned(2048), tuned(2048, bug="wrong")
    function, small, large = tilelang_cutedsl.load(path)["increment"], torch.zeros(1024), torch.zeros(2048)
    assert (threads_of(function, small), threads_of(function, large)) == (64, 128)
    for _ in range(2):
        assert function(large).eq(1).all() and function(large, n=2048, bug="wrong").eq(2).all()
    for call in (lambda: function(small, bug="wrong"), lambda: function(small, n=2048), lambda: function(small, m=1)):
        with pytest.raises(ArgumentError, match="no kernel of `increment` for this call"):
            call()


def test_shapes_alone_never_choose_between_different_programs(recording):
    def named(bug, threads=128):
        return increment(threads=threads, bug=bug)

    with recording(1, 1) as path:
        tuned = K.tuned(named, out_idx=-1)
        tuned("none"), tuned("wrong")
    function, x = tilelang_cutedsl.load(path)["named"], torch.zeros(1024)
    assert function(x, bug="wrong").eq(2).all()
    with pytest.raises(ArgumentError, match='say which with the keyword bug, one of "none", "wrong"'):
        function(x)


def test_an_eager_function_keeps_its_signature_and_defaults(recording):
    def scaled(X, shift: float, gain: T.float32 = 1.0, dtype=T.float32, exact=True, threads=128):
        X: T.Tensor((128,), dtype)
        Y = T.empty((128,), dtype)
        with T.Kernel(128 // threads, threads=threads) as b:
            i = b * threads + T.get_thread_binding()
            Y[i] = X[i] * gain + shift
        return Y

    x = torch.zeros(128)
    with recording(1) as path:
        K.tuned(scaled)(x, 1.0, exact=False)
    loaded = tilelang_cutedsl.load(path)
    assert isinstance(loaded["scaled"], tilelang_cutedsl.runtime.Kernel), "a lone kernel keeps its label"
    function, launches = loaded.tuned["scaled"], []
    loaded["scaled"].launch = lambda *args: launches.append(args[1:])
    function(x, 1, exact=False), function(x, 1.0, 0.5, torch.float32, False), function(x, 1.0, 0.25, "float32", False)
    assert launches == [(1.0,), (0.5,), (0.25,)]
    for args, kwargs, reason in [((x, 2.0), {"exact": False}, "shift=1"), ((x, 1.0), {}, "exact=false")]:
        with pytest.raises(ArgumentError, match=f"it was built for {reason}"):
            function(*args, **kwargs)


@pytest.mark.parametrize("reads_tensor", [True, False])
def test_a_config_serves_no_size_that_the_predicate_has_not_seen(recording, reads_tensor):
    space = autotune.SearchSpace(K.CONFIGS, lambda args, cfg: not reads_tensor or len(args["X"]) % 2 == 0)
    with recording() as path:
        autotune.tune(tilelang.jit(K.increment), space, lambda cfg: (torch.ones(4, K.WIDTH),), buckets={"X": [8]})
    function = tilelang_cutedsl.load(path).tuned["increment"]
    assert threads_of(function, rand(4)) == 128
    with pytest.raises(ArgumentError, match="only known to be allowed") if reads_tensor else contextlib.nullcontext():
        assert function(torch.zeros(3, K.WIDTH)).eq(1).all()


def test_arguments_that_depend_on_the_config_give_no_function(recording):
    with recording(1) as path:
        autotune.tune(increment, K.CONFIGS, lambda cfg: {"X": torch.full((1024,), cfg.threads * 1.0)}, out_idx=-1)
    assert not tilelang_cutedsl.load(path).tuned


def test_functions_of_one_name_stay_apart(recording):
    def make(bug):
        def kernel(threads=128):
            return increment(threads=threads, bug=bug)

        return K.tuned(kernel, out_idx=-1)

    with recording(1, 1) as path:
        make("none")(), make("wrong")()
    functions = tilelang_cutedsl.load(path).tuned
    assert sorted(functions[label](torch.zeros(1024))[0] for label in functions if "kernel-" in label) == [1, 2]

    header = {"toolchain": {}, "kernels": {}, "records": {}}
    header["choices"] = [{**vars(bundle.Bundle(path).choices[0]), "inputs": 3}]
    path.write_bytes(container.pack("bundle", 1, header, b""))
    with pytest.raises(SetupError, match="is damaged"):
        tilelang_cutedsl.load(path)


def test_values_are_spelt_alike_only_if_they_are_equal():
    @dataclasses.dataclass
    class Tile:
        rows: int

    different = [1, 1.5, "1", None, (1,), {"a": 1}, Tile(1), Tile(2), 2**63 + 1, 2**63, T.float16, float("inf")]
    assert len({*map(spell, different)} - {None}) == len(different)
    assert spell(torch.float16) == spell(T.float16) and spell([2.0]) == spell((2,)) and spell(lambda: 0) is None
