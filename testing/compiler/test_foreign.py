"""Imported CUDA C and users' `@cute.jit` functions."""

import re
import runpy
from pathlib import Path

import cutlass
import cutlass.cute as cute
import numpy as np
import pytest
import tilelang.language as T
from support import foreign_kernels
from support.compiling import built, emitted, run_on_cpu
from support.releases import is_before

import tilelang_cutedsl
from tilelang_cutedsl.device.foreign import nvcc, nvrtc
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import CompileError
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.toolchain.sass import disassemble


def calling(source, function, *arguments, dtype="int32"):
    def choose(element):
        return arguments or (element,)

    @T.prim_func
    def main(x: T.Tensor((32,), dtype), y: T.Tensor((32,), dtype)):
        with T.Kernel(1, threads=32, prelude=source):
            t = T.get_thread_binding()
            y[t] = T.call_extern(dtype, function, *choose(x[t]))

    return main


def assert_inlined(binary):
    assert [kernel.local_bytes for kernel in binary.kernels] == [0] * len(binary.kernels)
    assert not re.findall(r"\b(CALL|LDL|STL|LD|ST)\b", disassemble(binary.cubin))


def stored_constant(binary):
    (register,) = re.findall(r"st\.global\.\w+\s+\[.*\], (\S+);", binary.ptx)
    return int(re.search(rf"mov\.\w+\s+{register}, (-?\d+);", binary.ptx)[1] if "%" in register else register)


@pytest.fixture
def compiled_units(monkeypatch):
    units, compile_unit = [], nvrtc._compile
    monkeypatch.setattr(nvrtc, "_compile", lambda text, *rest: units.append(text) or compile_unit(text, *rest))
    return units


def test_plain_c_inlines_and_needs_no_headers(compiled_units):
    assert_inlined(built(foreign_kernels.plain_c))
    assert ["tl_templates" in unit for unit in compiled_units] == [False]


def test_tilelangs_types_bring_in_its_headers(compiled_units):
    binary = built(foreign_kernels.narrow_c)
    assert_inlined(binary)
    assert "mul.f16" in binary.ptx and "e4m3x2" in binary.ptx
    assert ["tl_templates" in unit for unit in compiled_units] == [False, True]


def test_source_that_nothing_calls_is_not_compiled(compiled_units):
    assert "popc" in built(calling("this is not C", "__popc")).ptx
    assert not compiled_units


OVERLOADS = "".join(
    f"__device__ int which({c}) {{ return {number}; }}\n"
    for number, c in enumerate(("int", "uint", "float", "double", "bool", "short", "uint64_t", "const char*"), 1)
)


@pytest.mark.parametrize(
    ("argument", "overload"),
    [(-(2**31), 1), (T.uint32(1), 2), (0.5, 3), (T.float64(1), 4), (T.int16(-2), 6), (T.uint64(2**40), 7), ("x", 8)],
    ids=str,
)
def test_constants_keep_their_c_types(argument, overload):
    assert stored_constant(built(calling(OVERLOADS, "which", argument))) == overload


@pytest.mark.parametrize("source", ["__device__ int __brev(int) { return 77; }", "#define __brev(x) 77"])
def test_the_users_definition_wins_over_a_rule(source):
    assert "brev" in built(calling("", "__brev")).ptx
    assert stored_constant(built(calling(source, "__brev"))) == 77


def test_intrinsics_and_templates_with_no_rule():
    assert (
        "vabsdiff4" in built(calling("", "__vabsdiffs4", T.Cast("int32", 9) * T.call_extern("int32", "clock"), 5)).ptx
    )
    assert "%tid.x" in built(calling("", "tl::get_warp_idx", 8)).ptx


@pytest.mark.parametrize(("constant", "bits"), [("FLT_MAX", 0x7F7FFFFF), ("INFINITY", 0x7F800000)])
def test_standard_headers_can_be_included(constant, bits, compiled_units):
    headers = "".join(f"#include <{name}>\n" for name in ("cuda.h", "cuda_runtime.h", "cfloat", "math.h", "stdint.h"))
    source = f"{headers}__device__ int32_t f(int) {{ return __float_as_int({constant}); }}"
    assert stored_constant(built(calling(source, "f"))) == bits
    assert len(compiled_units) == 1


@pytest.mark.parametrize(
    ("expression", "number"),
    [("std::fabs(-3.f) * std::numeric_limits<std::uint8_t>::max()", 765), ("M_SQRT1_2", 0.5**0.5), ("lowest", -np.inf)],
)
def test_the_standard_librarys_functions_and_constants(expression, number):
    source = f"""#include <limits>
    constexpr float lowest = -INFINITY;
    __device__ uint f(uint) {{ return __float_as_uint({expression}); }}"""
    assert stored_constant(built(calling(source, "f", dtype="uint32"))) % 2**32 == np.float32(number).view(np.uint32)


def test_the_address_of_a_vector_has_the_vectors_type():
    source = "__device__ int size(uint4*) { return 16; } __device__ int size(uint*) { return 4; }"

    @T.prim_func
    def main(x: T.Tensor((2,), "uint32x4"), y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=1, prelude=source):
            y[0] = T.call_extern("int32", "size", T.address_of(x[1]))

    assert stored_constant(built(main)) == 16


def test_a_long_function_inlines_at_every_call():
    source = """template <class T> __device__ void mix(T* v) {
      #pragma unroll
      for (int i = 0; i < 200; ++i) v[i % 4] = v[(i + 1) % 4] * v[(i + 2) % 4] + (v[i % 4] >> 3);
    }"""

    @T.prim_func
    def main(x: T.Tensor((12,), "int32")):
        with T.Kernel(1, threads=1, prelude=source):
            v = T.alloc_local((12,), "int32")
            for i in T.unroll(12):
                v[i] = x[i]
            T.call_extern("handle", "mix", T.address_of(v[0]))
            T.call_extern("handle", "mix", T.address_of(v[3]))
            T.call_extern("handle", "mix", T.address_of(v[8]))
            for i in T.unroll(12):
                x[i] = v[i]

    assert_inlined(built(main))


def test_a_pipelined_kernel_keeps_its_attributes():
    binary = built(foreign_kernels.pipelined_gemm)
    assert_inlined(binary)
    assert binary.kernels[0].param_sizes == (128, 128, 8)
    assert ".reqntid 256" in binary.ptx and ".extern .shared .align 1024" in binary.ptx
    assert {"USETMAXREG", "HGMMA", "UTMALDG"} <= set(re.findall(r"[A-Z]+", disassemble(binary.cubin)))


def test_kernels_share_their_source():
    source = "__device__ int increment(int x) { return x + 1; } // \\"

    @T.prim_func
    def main(x: T.Tensor((32,), "int32"), y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=source):
            x[T.get_thread_binding()] = T.call_extern("int32", "increment", T.get_thread_binding())
        with T.Kernel(1, threads=32, prelude=source), T.sblock():
            T.import_source("__device__ int again(int x) { return increment(x); } /* ''' \\N */")
            y[T.get_thread_binding()] = T.call_extern("int32", "again", x[T.get_thread_binding()])

    binary = built(main)
    assert len(binary.kernels) == 2 == binary.ptx.count(".entry")
    assert_inlined(binary)


def test_flags_reach_the_c_and_ptxas():
    func = calling("__device__ float f(float x) { return x / DIVISOR(x) * x + 3; }", "f", dtype="float32")
    define = "-DDIVISOR(x)=(x+1)"
    assert "div.rn.f32" in (ptx := built(func, compile_flags=[define]).ptx) and "fma.rn.f32" in ptx
    fast = built(func, compile_flags=[define, "--use_fast_math", "-lineinfo", "-Xptxas=--register-usage-level=10"])
    assert "div.approx.ftz" in fast.ptx and b"-regUsageLevel 10" in fast.cubin
    assert ".func" not in fast.ptx
    assert Path(__file__).name in disassemble(fast.cubin) or is_before("0.1.13")  # whose statements have no lines


def test_fusing_can_be_switched_off():
    fused, apart = (built(foreign_kernels.multiply_add, compile_flags=flags) for flags in ([], ["--fmad=false"]))
    assert disassemble(fused.cubin).count("FFMA") == 2
    assert "FFMA" not in disassemble(apart.cubin) and "mul.rn.f32" in apart.ptx


@pytest.mark.parametrize("arch", ["sm_80", "sm_100a", "sm_120a"])
def test_other_cards(arch):
    binary = built(calling("__device__ int arch(int) { return __CUDA_ARCH__; }", "arch"), arch)
    assert stored_constant(binary) == 10 * int(re.search(r"\d+", arch)[0])


@pytest.mark.parametrize("statement", ["", "__threadfence();"])
def test_imported_c_may_share_a_written_tensor_between_threads_whatever_its_text(statement):
    assert "(y, i32)" in emitted(calling(f"__device__ int f(int x) {{ {statement} return x; }}", "f"))
    assert "(y, i32, noalias=True)" in emitted(calling("", "__brev"))


def test_included_files_are_compiled_and_in_the_key(tmp_path):
    (tmp_path / "detail").mkdir()
    (tmp_path / "detail/outer.h").write_text('#include "inner.h"\n')
    func, flags = calling('// mine\n#include "detail/outer.h"\n', "__brev"), ["-I", str(tmp_path)]
    keys = []
    for value in (5, 6, 5):
        (tmp_path / "detail/inner.h").write_text(f"#define __brev(x) {value}\n")
        keys.append(Program(func, CompileOptions.create("sm_90a", None, flags)).key)
        assert stored_constant(built(func, compile_flags=flags)) == value
    assert keys[0] == keys[2] != keys[1]


def test_a_forced_include_and_a_system_folder(tmp_path):
    for name, text in {"sys/v.h": "1", "own/v.h": "2", "sys/w.h": "30"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"#define {name[4].upper()} {text}")
    (tmp_path / "my lib.h").write_text("#include <v.h>\n#include <w.h>\n__device__ int __brev(int) { return V + W; }")
    flags = [f"-isystem {tmp_path}/sys", "--pre-include", tmp_path / "my lib.h", f"--include-path={tmp_path}/own"]
    assert stored_constant(built(calling("", "__brev"), compile_flags=flags)) == 32


def test_macros_apply_in_order():
    func = calling("#ifndef B\n#define B 5\n#endif\n__device__ int f(int) { return 10 * A + B; }", "f")
    assert stored_constant(built(func, compile_flags=["-DA=1,B=2", "-UA", "-DA=1", "--undefine-macro B"])) == 15


@pytest.mark.parametrize(
    ("body", "number"),
    [
        ("float x = 1; int i; __builtin_memcpy(&i, &x, 4); return i;", 0x3F800000),
        ("int i; __builtin_memset(&i, 1, 4); return i;", 0x01010101),
        ("constexpr float x = __builtin_inff(); return __float_as_int(__builtin_copysignf(x, 1));", 0x7F800000),
    ],
    ids=["memcpy", "memset", "floats"],
)
def test_gccs_builtins(body, number, compiled_units):
    assert stored_constant(built(calling(f"__device__ int f(int) {{ {body} }}", "f"))) == number
    assert len(compiled_units) == 1


def test_gccs_builtins_for_bits():
    source = "__device__ int f(int x) { return __builtin_popcountll(x * 3ll) * __builtin_clz(x); }"
    assert {"popc.b64", "clz.b32"} <= set(built(calling(source, "f")).ptx.split())


def test_cute_needs_no_nvcc(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    source = """#include <cute/tensor.hpp>
    __device__ int f(int) {
      auto layout = cute::make_layout(cute::make_shape(cute::Int<4>{}, 8), cute::LayoutRight{});
      auto [rows, columns] = layout.shape();
      return 100 * layout(2, 3) + cute::fold(cute::seq<1, 2>{}, 0, cute::plus{}) + rows * columns;
    }"""
    assert stored_constant(built(calling(source, "f"))) == 1935


NEEDS_THE_HOSTS_HEADERS = "#include <numeric>\n__device__ int f(int) { return std::gcd(TIMES(4, 9), 24); }"


@pytest.mark.skipif(nvcc.find() is None, reason="needs nvcc")
def test_nvcc_takes_what_nvrtc_cannot(tmp_path, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--no-such-flag")
    monkeypatch.setattr(nvrtc.preambles, "for_nvrtc", lambda *_: ["", ""])  # TileLang's headers only add seconds.
    monkeypatch.setattr(nvrtc.preambles, "_headers", lambda *_: "")
    header = tmp_path / "a, $b `c`" / "gcd.h"
    header.parent.mkdir()
    header.write_text(NEEDS_THE_HOSTS_HEADERS)
    binary = built(calling("", "f"), compile_flags=["-I", header.parent, "-include gcd.h", "-DTIMES(a,b)=a*b"])
    assert stored_constant(binary) == 12
    assert_inlined(binary)
    assert {str(header), "numeric"} <= {name for file in binary.headers for name in (file.path, Path(file.path).name)}


def test_without_nvcc_the_error_says_that_it_would_help(monkeypatch):
    monkeypatch.setattr(nvcc, "find", lambda: None)
    monkeypatch.setattr(nvrtc.preambles, "_headers", lambda *_: "")
    with pytest.raises(CompileError, match=r'(?s)cannot open source file "numeric".*nvcc.*CUDA 13\.0 to 13\.4'):
        built(calling(NEEDS_THE_HOSTS_HEADERS, "f"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("__device__ int helper(int x) {\n  return x + typo;\n}", r'imported source\(2\).*"typo" is undefined'),
        ("__device__ int helper(int);", "linker.*helper"),
    ],
    ids=["c", "link"],
)
def test_errors_name_the_function_and_the_line(source, expected):
    with pytest.raises(tilelang_cutedsl.CompileError, match=f"(?s)call of `helper`.*{expected}") as raised:
        tilelang_cutedsl.compile(calling(source, "helper"), arch="sm_90a")
    assert "y[t] = T.call_extern" in str(raised.value) and raised.value.location.file == __file__


def test_cute_functions_compute_the_right_values():
    x = np.arange(128, dtype=np.float32).reshape(32, 4)
    steps, out = np.zeros(32, np.int32), np.zeros_like(x)
    run_on_cpu(foreign_kernels.cute_calls("local"), x, steps, out)
    expected_steps, expected_out = foreign_kernels.cute_calls_reference(x)
    assert steps.tolist() == expected_steps
    np.testing.assert_array_equal(out, expected_out)


def test_cute_functions_keep_registers_and_address_spaces():
    assert_inlined(built(foreign_kernels.cute_calls("shared")))


def applying(function):
    @T.prim_func
    def main(x: T.Tensor((128,), "float32")):
        with T.Kernel(1, threads=32):
            for i in T.Parallel(128):
                x[i] = function(x[i])

    return main


def test_the_key_follows_what_a_cute_function_refers_to():
    options = CompileOptions.create("sm_90a")
    first, other, again = (Program(applying(foreign_kernels.scaling(f)), options).key for f in (2.0, 3.0, 2.0))
    assert first == again != other


def test_a_cute_function_may_use_aliases_and_local_names():
    from math import inf, sqrt

    from cutlass import Float32 as Real

    def clamp(x):
        return cute.arch.fmax(x, -inf) * sqrt(9.0)

    alias = clamp

    @tilelang_cutedsl.device_function
    @cute.jit
    def function(x: Real) -> "Real":
        return alias(x)

    assert "0f40400000" in built(applying(function)).ptx


def test_a_cute_function_cannot_use_what_the_key_would_miss():
    @tilelang_cutedsl.device_function
    @cute.jit
    def function(x) -> cutlass.Float32:
        return x * foreign_kernels.STEP_LIMIT

    with pytest.raises(tilelang_cutedsl.UnsupportedError, match="uses `foreign_kernels`, a module"):
        function(T.float32(1))


def test_an_error_in_a_cute_function_shows_both_lines():
    @tilelang_cutedsl.device_function
    @cute.jit
    def broken(x) -> cutlass.Float32:
        return x.no_such_method()

    with pytest.raises(tilelang_cutedsl.CompileError, match=r"(?s)broken.*x\.no_such_method\(\).*= function\(x"):
        tilelang_cutedsl.compile(applying(broken), arch="sm_90a")


def test_the_example():
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "device_function.py"), run_name="__main__")
