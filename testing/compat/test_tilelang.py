"""What TileLang's private names do, as far as this package counts on it."""

import inspect
import sys
import types

import pytest
import tilelang
import tilelang.language as T
import torch
import tvm_ffi
from integration.plugin_kernels import add_into, scale
from support.releases import before, is_before, since
from tilelang.autotuner import set_autotune_inputs
from tilelang.backend.target import determine_target

from tilelang_cutedsl.compat.tilelang import backends, compile_hooks, jit, kernels, postproc, tuner
from tilelang_cutedsl.integration import targets

CUDA = {"kind": "cuda", "arch": "sm_90a"}


def stock_call(function, *args, **kwargs):
    return inspect.unwrap(type(function).__call__)(function, *args, **kwargs)


def without_compiler(function):
    jitted = tilelang.jit(function)
    jitted.compile = lambda *_, **__: lambda *_: None
    return jitted


def test_a_lazy_functions_kernels_are_kept_by_the_form_of_the_call():
    lazy = without_compiler(scale)
    kernel = stock_call(lazy, 2.0, size=512)
    assert lazy.mode == "lazy" and lazy._call_form_cache.entries == {((2.0,), (("size", 512),)): kernel}
    assert not jit.launch_parameters(lazy)


def test_an_eager_functions_kernels_are_kept_by_constants_and_sizes():
    eager, x = without_compiler(add_into), torch.empty(2, 32)
    stock_call(eager, x, x, offset=3)
    assert eager.mode == "eager" and list(eager._kernel_cache) == [((3,), (2, 32))]
    assert jit.kernel_key(eager, (x, x), {"offset": 3}) == ((3,), (2, 32))
    first, second = jit.launch_parameters(eager)
    template = eager.func.p1_cache[(3,)]
    assert list(template.matcher.values()) == [(first, "shape", 0, "rows"), (first, "shape", 1, "width")]
    assert template._parse_phase2_key(**{first: x, second: x, "rows": 7}) == (7, 32)


def test_a_primfuncs_settings_merge_under_the_callers():
    func = scale().with_attr("tilelang_pass_configs", {"a": 1, "b": 1})
    func = func.with_attr("tilelang_compile_flags", ["-O3"]).with_attr("tilelang_out_idx", [-1])
    assert kernels.merged_settings(func, None, {"b": 2}, "-g") == ([-1], {"a": 1, "b": 2}, ["-O3", "-g"])
    assert kernels.merged_settings(scale(), 1, None, None) == (1, None, None)


def test_a_registered_postproc_callback_is_seen():
    assert postproc.hook() is None
    tilelang.register_cuda_postproc(lambda code, target: code)
    try:
        assert postproc.hook()("code", None) == "code"
    finally:
        tvm_ffi.remove_global_func("tilelang_callback_cuda_postproc")


@before("0.1.14", "a registry for each part of a backend")
def test_the_early_registries_answer_with_the_replaced_backend():
    from tilelang.backend.device_codegen import resolve_device_codegen
    from tilelang.backend.execution_backend import resolve_execution_backend_spec

    target = determine_target("cutedsl", return_object=True)
    assert resolve_device_codegen(target) is targets.MODULE.device_codegen
    assert (resolve_execution_backend_spec("cutedsl", target),) == targets.MODULE.execution_backends
    assert resolve_device_codegen(backends.Target(CUDA)).name == "cuda"


@since("0.1.14", "one registry of backends")
def test_the_registry_answers_with_the_replaced_backend():
    from tilelang.backend.module import get_backend

    assert get_backend("cutedsl") is targets.MODULE
    context = inspect.unwrap(sys.modules["tilelang.engine.lower"].create_backend_context)("cutedsl", None, "auto")
    assert context.module is targets.MODULE and "cutedsl" in determine_target("cutedsl", return_object=True).keys


class Recorder:
    """A backend that claims everything, and returns what it is given."""

    def claim(self, target, execution_backend):
        return targets.claim("cutedsl")

    def owns(self, context):
        return True

    def frontend_target(self, context):
        return backends.Target({"kind": "cuda", "arch": "sm_86"})

    def compile(self, request):
        return request

    def initialize(self, kernel, request):
        kernel.request = request

    def lower(self, func, context, **flags):
        return func, context, flags


@pytest.fixture
def recorder(monkeypatch):
    def replaces(owner, name):
        original = inspect.unwrap(getattr(owner, name))
        return lambda hook: monkeypatch.setattr(owner, name, lambda *args, **kwargs: hook(original, *args, **kwargs))

    monkeypatch.setattr(compile_hooks, "replaces", replaces)
    compile_hooks.install(Recorder())


@pytest.mark.usefixtures("recorder")
def test_each_way_to_compile_passes_through_its_hook():
    func, settings = scale(), {"out_idx": [1], "pass_configs": {"a": 1}, "compile_flags": ["-g"], "verbose": True}
    expected = compile_hooks.Request(func, targets.claim("cutedsl"), **settings)
    assert tilelang.compile(func, target=CUDA, **settings) == expected
    executor = {} if is_before("0.1.16") else {"executor": "process"}
    assert tilelang.par_compile([func], target=CUDA, **executor, **settings) == [expected]
    assert tilelang.JITKernel(func, target=CUDA, **settings).request == expected
    flags = {"runtime_only": True, "enable_host_codegen": False, "enable_device_compile": True}
    assert tilelang.lower(func, target=CUDA, **flags) == (func, expected.context, flags)


@since("0.1.15", "a current target in the frontend")
@pytest.mark.usefixtures("recorder")
def test_a_kernels_function_runs_under_the_frontend_target():
    seen = []

    @tilelang.jit(target=CUDA)
    def factory():
        seen.append(backends.Target.current())
        return scale()

    factory.mode = "lazy"
    factory.get_tir()
    assert [target.attrs["arch"] for target in seen] == ["sm_86"]


class Adapter(kernels.AdapterBase):
    def ptx(self):
        return "some PTX"

    def sass(self):
        return "some SASS"


def test_a_kernel_launches_and_exports_through_its_adapter(tmp_path):
    kernel = kernels.KernelBase(Adapter(scale(), [1], abs), targets.claim("cutedsl"), {}, None, False)
    assert kernel(-2) == kernel.adapter(-2) == 2 and kernel.out_idx == [1]
    assert [(str(param.dtype), param.shape) for param in kernel.params] == [("float32", [256])] * 2
    kernel.use_adapter(Adapter(scale(), [], str))
    assert kernel(-2) == "-2"
    kernel.export_ptx(str(tmp_path / "ptx"))
    kernel.export_sass(str(tmp_path / "sass"))
    assert [(tmp_path / name).read_text() for name in ("ptx", "sass")] == ["some PTX", "some SASS"]


def test_a_kernel_has_every_attribute_that_tilelangs_constructor_sets():
    context, stock = targets.claim("cutedsl"), object.__new__(kernels.JITKernel)
    where = {"target": CUDA} if is_before("0.1.14") else {"backend_context": context}
    inspect.unwrap(kernels.JITKernel.__init__)(stock, from_database=True, **where)
    ours = kernels.KernelBase(Adapter(scale(), [], abs), context, {}, None, False)
    assert vars(stock) and vars(stock).keys() <= vars(ours).keys()


def test_a_tuned_function_keeps_its_winners_and_tells_the_tuner_of_the_call(monkeypatch):
    calls, winner = [], types.SimpleNamespace(kernel="kernel", config={"size": 512})
    monkeypatch.setattr(tuner.AutoTuner, "run", lambda self, *_, **__: calls.append(self) or winner)
    tuned, table, x = tilelang.autotune(configs=[winner.config])(tilelang.jit(scale)), {}, torch.empty(4)
    tuner.keep_winners_in(tuned, table)
    with set_autotune_inputs(x):
        assert [stock_call(tuned, factor=3.0) for _ in range(2)] == ["kernel"] * 2
    assert tuner.winners(tuned) is table and list(table.values()) == [("kernel", winner.config)]
    (autotuner,) = calls
    assert tuner.call_arguments(autotuner) == ((), {"factor": 3.0})
    assert [each is x for each in tuner.declared_inputs(autotuner)] == [True]
    assert autotuner.compile_args.execution_backend == "cutedsl"


def test_compile_asks_a_tuned_function_for_its_kernel_by_a_keyword(monkeypatch):
    monkeypatch.setattr(tuner.AutoTuneImpl, "__call__", lambda _, *args, **kwargs: (args, kwargs))
    tuned = tilelang.autotune(configs=[{}])(tilelang.jit(add_into))
    assert tuned.compile(1, offset=2) == ((1,), {"offset": 2, tuner.RETURN_KERNEL: True})


@since("0.1.13", "pass configs in a tuner's config")
def test_the_reserved_key_of_a_config():
    assert {*sys.modules["tilelang.autotuner.tuner"]._RESERVED_CONFIG_KEYS} == {tuner.PASS_CONFIGS}


def test_what_a_config_function_sees_of_its_arguments():
    assert tuner.as_config_functions_see(torch.empty(2, 3)) == ("tensor", "torch.float32", (2, 3), (3, 1))
    assert tuner.as_config_functions_see({"b": [1], "a": T.dynamic("n")}) == (("a", "n"), ("b", (1,)))
