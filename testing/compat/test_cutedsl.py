"""What CuTeDSL's private names and pipelines do, as far as this package counts on it."""

import re
from dataclasses import dataclass, replace

import pytest

from tilelang_cutedsl.compat import cutedsl
from tilelang_cutedsl.compat.cutedsl import cute, cutlass, ir
from tilelang_cutedsl.device.core.trace import Target
from tilelang_cutedsl.device.foreign.cuda_source import CudaSource

pytestmark = pytest.mark.filterwarnings("ignore:Skip auto")
FORM = "ptx" if cutedsl.links_only_ptx() else "ltoir"


@dataclass(frozen=True, repr=False)
class Parameter(cutedsl.KernelParameter):
    raw: object
    attributes: tuple = ()

    def with_raw(self, raw):
        return replace(self, raw=raw)


def compile_division(build, for_linking=False):
    """`*target = value / 3`, beside a parameter that nothing uses."""

    @cute.kernel(preprocess=False)
    def divide(target, unused, value):
        third = cutlass.Float32(value.raw) / cutlass.Float32(3)
        ir.Operation.create("llvm.store", operands=[cutedsl.value_of(third), target.raw])

    @cute.jit(preprocess=False)
    def launch(tensor, number):
        cutedsl.name_kernel(divide, "chosen")
        value = Parameter(cutedsl.value_of(number))
        divide(Parameter(cutedsl.address_of(tensor), ("llvm.align = 64 : i64",)), value, value).launch(
            grid=(1, 1, 1), block=(32, 1, 1), min_blocks_per_mp=2
        )

    fakes = cutedsl.make_fake_compact_tensor(cutlass.Float32, (4,), stride_order=(0,)), cutlass.Float32(0)
    return cutedsl.compile_launch(launch, fakes, build, for_linking=for_linking)


@pytest.fixture
def build(tmp_path):
    return cutedsl.Build("sm_90a", tmp_path, [], [], line_info=False)


def test_a_kernel_keeps_its_name_its_parameters_and_their_attributes(build):
    (symbol,) = compile_division(build).symbols
    assert symbol == "chosen" and symbol.encode() in build.cubin and build.cubin.startswith(b"\x7fELF")
    parameters = re.findall(rf"\.param ([^,()]*) {symbol}_param_\d", build.ptx)
    assert len(parameters) == 3 and ".align 64" in parameters[0]
    assert f"[{symbol}_param_2]" in build.ptx and ".minnctapersm 2" in build.ptx


def test_options_reach_nvvm_and_ptxas(build):
    compile_division(build)
    plain = build.ptx
    compile_division(build._replace(nvvm_options=["-ftz=1"], ptxas_options=["--maxrregcount=24"], line_info=True))
    assert ".ftz" not in plain and ".ftz" in build.ptx
    assert ".loc\t" not in plain and ".loc\t" in build.ptx
    assert re.search(rb"-maxrregcount[ =]24", build.cubin)


def test_a_trace_can_be_watched(build):
    modules = []
    with cutedsl.watching_traces(lambda module: modules.append(str(module))):
        compile_division(build)
    compile_division(build)
    assert len(modules) == 1 and "llvm.store" in modules[0]


def test_linking_makes_the_cubin_or_gives_the_linkers_log(build):
    with pytest.raises(cutedsl.LinkError, match=r"\S"):
        cutedsl.link(compile_division(build, for_linking=True), b"not a library", build, FORM)
    assert not list(build.folder.glob("*.cubin"))
    compiled = compile_division(build, for_linking=True)
    library = CudaSource("__device__ int spare() { return 1; }").compile_as(Target("sm_90a"), FORM)
    cutedsl.link(compiled, library.code, build, FORM)
    assert compiled.symbols[0].encode() in build.cubin


def test_linking_keeps_line_info(build):
    build = build._replace(line_info=True)
    library = CudaSource("__device__ int spare() { return 1; }").compile_as(Target("sm_90a", line_info=True), FORM)
    cutedsl.link(compile_division(build, for_linking=True), library.code, build, FORM)
    assert b"test_cutedsl.py" in build.cubin
