"""Which compiles reach this backend, and what they return."""

import sys

import numpy as np
import pytest
import tilelang
import tilelang.language as T
import torch
import tvm_ffi
from integration.plugin_kernels import add_into, scale
from support.releases import since
from tilelang import tvm
from tilelang.autotuner import AutoTuner
from tilelang.backend.target import determine_target
from tvm.target import Target

import tilelang_cutedsl
from tilelang_cutedsl import options
from tilelang_cutedsl.integration import postproc, targets
from tilelang_cutedsl.integration.kernel import CuTeDSLKernel, make_program

CUDA = {"kind": "cuda", "arch": "sm_90a"}


@pytest.fixture(autouse=True)
def unforced(monkeypatch):
    monkeypatch.delenv("TILELANG_CUTEDSL_FORCE", raising=False)


def assert_ours(kernel):
    assert isinstance(kernel, CuTeDSLKernel)
    assert isinstance(kernel, tilelang.JITKernel)
    compile(kernel.get_kernel_source(), "emitted", "exec")


def arch_claimed(*arguments):
    context = targets.claim(*arguments)
    return context and targets.arch_of(context)


@pytest.mark.parametrize("target", [None, "auto", "cutedsl", " CuTeDSL ", {"kind": "cutedsl"}])
@pytest.mark.parametrize("backend", [None, "auto", "tvm_ffi", "cython", "nvrtc", "cutedsl"])
def test_these_are_ours(target, backend):
    assert arch_claimed(target, backend) == options.default_arch()


def test_a_target_can_name_its_architecture():
    assert arch_claimed({"kind": "cutedsl", "arch": "sm_80"}) == "sm_80"
    assert arch_claimed(determine_target({"kind": "cutedsl", "arch": "sm_90"})) == "sm_90a"
    with Target({"kind": "cuda", "arch": "sm_89"}):
        assert arch_claimed("auto") == "sm_89"


@pytest.mark.parametrize("target", ["cuda", CUDA, Target(CUDA)], ids=["name", "dict", "object"])
def test_cuda_is_kept_unless_forced(target, monkeypatch):
    assert targets.claim(target) is None
    monkeypatch.setenv("TILELANG_CUTEDSL_FORCE", "1")
    assert targets.claim(target) is not None


@pytest.mark.parametrize("target", ["c", "llvm", "cpu", "hip", "metal", {"kind": "hip"}])
def test_other_devices_are_left_alone_even_when_forced(target, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_FORCE", "1")
    assert targets.claim(target) is None


def test_the_default_target_gives_only_the_device_and_architecture(monkeypatch):
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", '{"kind": "cuda", "arch": "sm_80"}')
    assert arch_claimed(None) == "sm_80"
    monkeypatch.setenv("TILELANG_DEFAULT_TARGET", "llvm")
    assert arch_claimed(None) is None


def test_a_bad_architecture_variable_is_named(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "90")
    with pytest.raises(tilelang_cutedsl.SetupError, match="TILELANG_CUTEDSL_ARCH: '90'"):
        tilelang.compile(scale())


def test_numpy_integers_are_plain_ones():
    keys = {
        make_program(scale(), "sm_90a", [kind(-1)], {"tl.config_index_bitwidth": kind(32)}, None).key
        for kind in (int, np.int64)
    }
    assert len(keys) == 1


@pytest.mark.filterwarnings("error::tilelang_cutedsl.BackendWarning")
def test_a_postproc_hook_concerns_only_the_kernels_that_it_changes(monkeypatch):
    tilelang.register_cuda_postproc(lambda code, target: code.replace("add_into_kernel(", "add_into_kernel( "))
    try:
        for _ in range(2):
            assert_ours(tilelang.compile(scale()))
            with pytest.warns(tilelang_cutedsl.BackendWarning, match=r"changes .*add_into`.*EXCLUDE=\S+add_into$"):
                assert_ours(tilelang.jit(add_into).compile(rows=2, width=32))
            monkeypatch.setattr(postproc, "_printed", None)  # The second time, the source is in the cache.
        func = tilelang.jit(add_into).get_tir(rows=2, width=32)
        with Target(CUDA):
            assert "add_into_kernel( " in tilelang.lower(func, target=CUDA).kernel_source
    finally:
        tvm_ffi.remove_global_func("tilelang_callback_cuda_postproc")


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="execution backend 'nvtrc'"):
        tilelang.compile(scale(), execution_backend="nvtrc")
    with pytest.raises(ValueError, match="out_idx"):
        tilelang.compile(scale(), out_idx=2)
    with pytest.raises(ValueError, match="'hopper' is not a GPU architecture"):
        tilelang_cutedsl.compile(scale(), arch="hopper")
    with pytest.raises(TypeError, match="get_tir"):
        tilelang_cutedsl.compile(tilelang.jit(scale))


@pytest.mark.parametrize(
    "make",
    [
        lambda: tilelang.compile(scale()),
        lambda: tilelang.compile(scale(), target="cutedsl", execution_backend="cython"),
        lambda: tilelang.jit(scale)(),
        lambda: tilelang.jit(target="cutedsl")(scale)(),
        lambda: tilelang.jit(add_into).compile(rows=2, width=32),
        lambda: tilelang.JITKernel(scale()),
        lambda: tilelang.par_compile([scale()])[0],
        pytest.param(
            lambda: tilelang.par_compile([scale()], executor="process")[0], marks=since("0.1.16", "processes")
        ),
        lambda: tilelang.jit(scale).par_compile([{"factor": 2.0}])[0],
        lambda: AutoTuner(scale, [{}]).compile_args.compile_program(scale()),
        lambda: AutoTuner(scale, [{}]).set_compile_args().compile_args.compile_program(scale()),
    ],
)
def test_every_entry_point_is_covered(make):
    assert_ours(make())


def test_lower_gives_the_emitted_module_and_leaves_cuda_alone():
    assert tilelang.lower(scale()).kernel_source == tilelang.compile(scale()).get_kernel_source()
    assert tilelang.lower(tvm.IRModule({"scale": scale()})).kernel_source == tilelang.lower(scale()).kernel_source
    with Target(CUDA):
        assert "__global__" in tilelang.lower(scale(), target=CUDA).kernel_source


def test_forcing_reaches_lower_and_jit(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_FORCE", "1")
    kernel = tilelang.jit(target="cuda")(scale)()
    assert_ours(kernel)
    assert tilelang.lower(scale(), target="cuda").kernel_source == kernel.get_kernel_source()


@since("0.1.15", "a current target in the frontend")
def test_the_frontend_sees_the_cuda_backends_target():
    seen = []

    def factory():
        seen.append(Target.current())
        return scale()

    jit = tilelang.jit(target={"kind": "cutedsl", "arch": "sm_90a"})(factory)
    jit.mode = "lazy"
    jit.get_tir()
    assert [str(target) for target in seen] == [str(Target(CUDA))]


def test_a_kernel_answers_tilelangs_questions(tmp_path):
    kernel = tilelang.compile(scale(), out_idx=-1)
    assert kernel.out_idx == [1]
    assert [param.shape for param in kernel.get_profiler().params] == [[256], [256]]
    assert kernel.kernel_source == kernel.get_kernel_source()
    assert kernel.n_regs > 0
    assert "scale" in kernel.get_host_source()
    kernel.export_ptx(str(tmp_path / "k.ptx"))
    kernel.export_sass(str(tmp_path / "k.sass"))
    assert "st.global" in (tmp_path / "k.ptx").read_text()
    assert "STG" in (tmp_path / "k.sass").read_text()


def test_compile_needs_no_gpu_and_no_dsl_in_this_process():
    had_dsl = "cutlass" in sys.modules
    kernel = tilelang_cutedsl.compile(scale(5.0), arch="sm_90a", out_idx=[-1])
    assert ".target sm_90a" in kernel.ptx
    assert kernel.cubin.startswith(b"\x7fELF")
    assert "def " in kernel.source
    assert ("cutlass" in sys.modules) == had_dsl


def test_a_call_goes_straight_to_the_launcher():
    kernel = tilelang.compile(scale())
    assert kernel.torch_function is kernel.adapter.kernel.launch
    with pytest.raises(tilelang_cutedsl.Error) as caught:
        kernel()
    assert "traceable_call" not in [entry.name for entry in caught.traceback]


def test_settings_on_the_primfunc_count():
    func = scale().with_attr("tilelang_pass_configs", {"tl.enable_fast_math": tvm.tirx.const(True)})
    func = func.with_attr("tilelang_compile_flags", ["-O3"]).with_attr("tilelang_out_idx", [-1])
    kernel = tilelang.compile(func, pass_configs={tilelang.PassConfigKey.TL_DEVICE_COMPILE_FLAGS: "-DA=1"})
    assert kernel.program.options.pass_configs == (("tl.enable_fast_math", True),)
    assert kernel.program.options.compile_flags == ("-DA=1", "-O3")
    assert kernel.out_idx == [1]


@pytest.mark.gpu
def test_kernels_run_through_every_wrapper():
    x = torch.randn(256, device="cuda")
    kernel = tilelang.compile(scale(), out_idx=-1)
    assert torch.equal(kernel(x), x * 2)
    assert torch.equal(tilelang_cutedsl.compile(scale(), out_idx=-1)(x), x * 2)
    kernel.get_profiler().assert_allclose(lambda x: x * 2)
    assert kernel.get_profiler().do_bench(n_warmup=1, n_repeat=2) > 0
    eager = tilelang.jit(add_into)
    for rows in (2, 2, 4, 2):
        y = torch.empty(rows, 256 // rows, device="cuda")
        eager(x.view_as(y), y, offset=rows)
        assert torch.equal(y, x.view_as(y) + rows)


def test_eager_outputs_become_out_idx():
    @tilelang.jit
    def double(X):
        X: T.Tensor((128,), T.float32)
        Y = T.empty((128,), T.float32)
        with T.Kernel(1, threads=128):
            for i in T.Parallel(128):
                Y[i] = X[i] * 2
        return Y

    assert double.compile().out_idx == [1]
