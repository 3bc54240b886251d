"""Tensor cores, TMA, barriers and clusters: the instructions that each target gets, and the arithmetic around them."""

import re
import sys
from itertools import product

import numpy as np
import pytest
import tilelang.language as T
from support import tensor_kernels as kernels
from support.compiling import built, emitted, pointer_to, run_on_cpu, trace_on_cpu
from support.releases import is_before, since
from support.tensor_kernels import NO_ROLES, NO_WGMMA
from tilelang import tvm

from tilelang_cutedsl import device
from tilelang_cutedsl.device.core.values import u32, u64
from tilelang_cutedsl.emit.ops import mbarrier, mma
from tilelang_cutedsl.emit.ops import wgmma as wgmma_rules
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.toolchain import sass


def call(op, *args, dtype="handle", **annotations):
    return tvm.tirx.Call(dtype, tvm.ir.Op.get(op), list(args), annotations=annotations)


def calling(make_calls):
    """A kernel that only makes these calls, given registers, shared memory and a descriptor's bits."""

    @T.prim_func
    def kernel(Out: T.Tensor((256,), "uint32"), bits: T.uint64):
        with T.Kernel(1, threads=128):
            registers, memory = T.alloc_local((256,), "uint32"), T.alloc_shared((256,), "uint32")
            for i in T.unroll(256):
                registers[i] = Out[i]
            memory[T.get_thread_binding()] = registers[0]
            evaluate_each(make_calls(registers, memory, bits))
            for i in T.unroll(256):
                Out[i] = registers[i]

    return kernel


def evaluate_each(calls):
    for each in calls:
        T.evaluate(each)


def instructions(binary, family):
    """The PTX instructions whose names start with `family`, a regular expression."""
    return set(re.findall(rf"(?<![\w.])(?:{family})[\w.:]*", binary.ptx))


def test_a_pipelined_gemm_keeps_its_main_loop_lean():
    binary = built(kernels.gemm(256, 128, 4096, "bfloat16", "float32", threads=256))
    assert instructions(binary, "wgmma.mma") == {"wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16"}
    assert binary.kernels[0].local_bytes == 0
    assert binary.ptx.count("shared::cta.global") == 2, "the loop that copies stays rolled"
    if sass.find_nvdisasm() is None:
        pytest.skip("the rest needs nvdisasm")
    code = sass.disassemble(binary.cubin)
    assert "USETMAXREG.DEALLOC" in code and "USETMAXREG.TRY_ALLOC" in code
    assert code.count("HGMMA") == 4 * code.count("WARPGROUP.DEPBAR") > 0, "ptxas must not wait after each wgmma"
    main_loop = code[code.index("HGMMA") : code.rindex("HGMMA")]
    assert not re.search(r"R2UR|UIMAD|\bMOV|IMAD\.MOV", main_loop)


HOPPER = {
    "registers": (
        lambda: kernels.gemm(128, 64, 128, "float16", "float16", b_rows=False, a_scope="registers"),
        None,
        [r"m64n64k16\.f16\.f16\.f16 \{[^}]+\}, \{[^}]+\}, %rd\d+, \S+, 1, 1, 1;", r"stmatrix\.sync"],
    ),
    "sparse wgmma": (kernels.sparse_gemm, None, [r"wgmma\.mma_async\.sp\.sync\.aligned\.m64n64k32\.f32\.f16\.f16"]),
    "sparse mma": (kernels.sparse_gemm, NO_WGMMA, [r"mma\.sp::ordered_metadata\.sync\.aligned\.m16n8k32"]),
    "im2col": (kernels.convolution, None, [r"tensor\.4d\.shared::cta\.global\.im2col"]),
    "bulk": (
        kernels.bulk_copies,
        NO_ROLES,
        [r"bulk\.shared::cta\.global", r"bulk\.global\.shared::cta", r"cp\.reduce\.async\.bulk\.tensor\.2d\S+\.add"],
    ),
    "multicast": (kernels.multicast, None, [r"multicast::cluster", r"barrier\.cluster\.wait"]),
    "bulk to a block": (lambda: kernels.send_to_neighbour(128), None, [r"bulk\.shared::cluster\.shared::cta"]),
    "words to a block": (lambda: kernels.send_to_neighbour(127), None, [r"mapa\.u64", r"arrive\.\S+shared::cluster"]),
}


@pytest.mark.parametrize("name", HOPPER)
def test_hopper_instructions(name):
    if name == "words to a block" and is_before("0.1.13"):
        pytest.skip("TileLang has copies to another block by words only since 0.1.13")
    make, pass_configs, patterns = HOPPER[name]
    binary = built(make(), pass_configs=pass_configs)
    assert [pattern for pattern in patterns if not re.search(pattern, binary.ptx)] == []
    assert binary.kernels[0].local_bytes == 0


@pytest.mark.parametrize(
    "arch, dtype, accumulator, wanted",
    [
        ("sm_80", "int4", "int32", "m16n8k64.row.col.s32.s4.s4.s32"),
        ("sm_89", "float8_e4m3fn", "float32", "m16n8k32.row.col.f32.e4m3.e4m3.f32"),
        ("sm_120a", "bfloat16", "float32", "m16n8k16.row.col.f32.bf16.bf16.f32"),
    ],
)
def test_gemm_on_other_cards(arch, dtype, accumulator, wanted):
    binary = built(kernels.gemm(128, 64, 256, dtype, accumulator, stages=2), arch)
    assert instructions(binary, "w?g?mma") == {f"mma.sync.aligned.{wanted}"}
    assert binary.kernels[0].local_bytes == 0


def test_ptxas_accepts_every_form_of_mma():
    """It checks each operand's number of registers."""
    dense, sparse = (
        [(shape, *types) for types in table for shape in table[types]] for table in (mma._DENSE, mma._SPARSE)
    )

    def calls(registers, *_):
        operands = registers.data, 0, registers.data, 16, registers.data, 32
        for shape, c, a, b in dense:
            yield call("tirx.ptx_mma", shape, "row", "col", a, b, c, *operands, False)
        for shape, c, a, b in sparse:
            yield call("tirx.ptx_mma_sp", shape, "row", "col", a, b, c, *operands, registers.data, 64, 0, False)

    assert len(instructions(built(calling(calls), "sm_89"), "mma")) == len(dense) + len(sparse) > 50


def test_ptxas_accepts_every_type_of_wgmma():
    def calls(registers, _, descriptor):
        for ((c, a, b), k), sparse in product(wgmma_rules._DEPTHS.items(), (False, True)):
            op, shape = f"tl.ptx_wgmma{'_sp' * sparse}", f"m64n24k{k << sparse}"
            rest = *(registers.data, 64, 0) * sparse, descriptor, 0, registers.data, 0, 1, True, True
            yield call(f"{op}_ss", shape, True, True, a, b, c, descriptor, 0, *rest)
            yield call(f"{op}_rs", shape, True, a, b, c, registers.data, 32, *rest)

    assert len(instructions(built(calling(calls)), "wgmma.mma")) == 2 * len(wgmma_rules._DEPTHS)


@pytest.mark.parametrize(
    "form, wanted",
    [
        (((16, 16, 16), "float16", "float16"), "sync.aligned.row.col.m16n16k16.f16.f16"),
        (((32, 8, 16), "bfloat16", "float32"), "sync.aligned.row.col.m32n8k16.f32.bf16.bf16.f32"),
        (((8, 32, 16), "uint8", "int32"), "sync.aligned.row.col.m8n32k16.s32.u8.u8.s32"),
        (((8, 8, 32), "int4", "int32", "uint8"), "sync.aligned.row.col.m8n8k32.s32.s4.s4.s32"),
        (((8, 8, 128), "int1", "int32", "uint8"), "xor.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32"),
    ],
)
def test_wmma(form, wanted):
    binary = built(kernels.wmma(*form), "sm_80")
    assert instructions(binary, "wmma.mma") == {f"wmma.mma.{wanted}"}
    assert (binary.ptx.count("wmma.load.a"), binary.ptx.count("wmma.load.b")) == (2, 1)
    assert binary.kernels[0].local_bytes == 0


def test_products_in_tensor_memory():
    """nvcc gives the same instructions for the CUDA backend's source."""
    binary = built(kernels.two_products_in_tensor_memory(), "sm_100a", NO_ROLES)
    assert {name.removeprefix("tcgen05.") for name in instructions(binary, "tcgen05")} == {
        "alloc.cta_group::1.sync.aligned.shared::cta.b32",
        "commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64",
        "dealloc.cta_group::1.sync.aligned.b32",
        "fence::after_thread_sync",
        "fence::before_thread_sync",
        "ld.sync.aligned.32x32b.x128.b32",
        "mma.cta_group::1.kind::f16",
        "st.sync.aligned.32x32b.x64.b32",
        "wait::ld.sync.aligned",
        "wait::st.sync.aligned",
    }
    left_operands = re.findall(r"kind::f16 \[%r\d+\], (\[%r|%rd)", binary.ptx)
    assert left_operands == ["%rd"] * 8 + ["[%r"] * 8
    assert binary.kernels[0].local_bytes == 0


def test_the_other_blackwell_instructions():
    def calls(registers, memory, descriptor):
        slot, start = T.address_of(memory[0]), T.address_of(registers[0])
        operands = descriptor, 0, descriptor, 0, slot, 0, 1, 1
        yield call("tl.ptx_tcgen05_mma_ss", "tf32", *operands, 1, 2, 3, 4, False, False)
        yield call("tl.ptx_tcgen05_mma_ss", "int8", *operands, 0, 0, 0, 0, True, False)
        yield call("tl.ptx_tcgen05_mma_blockscaled_ss", "e2m1", *operands, slot, 8, slot, 16, 0, 0, False)
        yield call("tl.ptx_tcgen05_sf_warp_transpose", slot)
        yield call("tl.ptx_tcgen05_cp_warpx4", slot, slot, 8)
        yield call("tl.tcgen05_ld", 32, 24, True, 64, 0, 32, start)
        yield call("tl.tcgen05_st", 256, 2, False, 0, 8, 32, start)
        yield call("tl.ptx_st_bulk_shared", slot, 64, 0)
        yield call("tl.clc_try_cancel", slot, T.address_of(memory[4]))
        yield call("tl.tcgen05_st", 32, 1, False, call("tl.clc_get_first_ctaid_x", slot, dtype="uint32"), 0, start)

    ptx = built(calling(calls), "sm_100a").ptx
    for pattern in (
        r"mma\.cta_group::1\.kind::tf32 \[%r\d+\], %rd\d+, %rd\d+, %r\d+, \{(%r\d+, ){3}%r\d+\}, %p\d+;",
        r"mma\.ws\.cta_group::1\.kind::i8 ",
        r"kind::mxf8f6f4\.block_scale .*\[%r\d+\], \[%r\d+\], %p\d+;",
        r"cp\.cta_group::1\.32x128b\.warpx4",
        r"st\.bulk\.weak\.shared::cta \[%r\d+\], 64, 0;",
        r"clusterlaunchcontrol\.try_cancel",
        r"query_cancel\.get_first_ctaid",
    ):
        assert re.search(pattern, ptx), pattern
    constants = dict(re.findall(r"mov\.b32\s+(%r\d+), (\d+);", ptx))
    transfers = re.findall(r"tcgen05\.(?:ld|st)\.sync\.aligned\.(\S+)\.b32 .*\[(%r\d+)\]", ptx)
    assert [(shape, int(constants[address])) for shape, address in transfers[:4]] == [
        ("32x32b.x16.pack::16b", 64),
        ("32x32b.x8.pack::16b", 64 + 2 * 16),  # a register of halves covers two columns
        ("16x256b.x2", 8),
        ("16x256b.x2", 8 + (16 << 16)),
    ]


@since("0.1.13", "this op")
def test_block_scaled_mma():
    def calls(registers, *_):
        form = "float32", "m16n8k64", "row", "col", "mxf4nvf4", 4, "e2m1", "e2m1", "ue4m3"
        operands = registers.data, 0, registers.data, 8, registers.data, 16
        scales = T.address_of(registers[32]), T.address_of(registers[33])
        yield call("tl.ptx_mma_block_scale", *form, *operands, *scales, 0, 1, 0, 2)

    assert instructions(built(calling(calls), "sm_120a"), "mma") == {
        "mma.sync.aligned.m16n8k64.row.col.kind::mxf4nvf4.block_scale.scale_vec::4X.f32.e2m1.e2m1.f32.ue4m3"
    }


def test_a_fence_covers_only_the_threads_share_of_a_fragment():
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float32"), B: T.Tensor((64, 64), "float16")):
        with T.Kernel(1, threads=128):
            wide, narrow = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float16")
            T.copy(A, wide)
            T.warpgroup_fence_operand(wide)
            T.warpgroup_fence_operand(wide, offset=8, num_regs=4)
            T.copy(wide, narrow)
            T.warpgroup_fence_operand(narrow, offset=8)
            T.copy(narrow, B)

    assert re.findall(r"fence_registers\(.*, (\d+)\)", emitted(kernel)) == ["32", "4", "12"]


def test_descriptors_have_the_isas_layout(monkeypatch):
    """The address is in the second block of a cluster, whose rank must not reach the descriptor."""
    monkeypatch.setattr(
        sys.modules["tilelang_cutedsl.device.tensor_core.wgmma"], "shared_address", lambda tile: u32(1 << 24 | 0x8400)
    )
    out = np.zeros(2, np.uint64)

    def describe():
        hopper, blackwell, words = device.local(u64), device.local(u64), pointer_to(out, u64)
        device.set_wgmma_descriptor(hopper, None, swizzle=1, leading=512, stride=64)
        device.advance_descriptor(hopper, 0x1000)
        device.set_tcgen05_descriptor(blackwell, None, swizzle=6, leading=1, stride=16, base=5, absolute=True)
        words[0], words[1] = device.descriptor_at(hopper, 2), device.descriptor_at(blackwell)

    trace_on_cpu(describe)
    assert out.tolist() == [
        0x942 | 512 << 16 | 64 << 32 | 1 << 62,
        0x840 | 1 << 16 | 16 << 32 | 1 << 46 | 5 << 49 | 1 << 52 | 6 << 61,
    ]


@pytest.mark.parametrize("order, columns, rows", [("row", 5, 7), ("column", 7, 5), ("row", 4, 6), ("column", 2, 3)])
def test_swizzled_blocks_sweep_panels_back_and_forth(order, columns, rows):
    @T.prim_func
    def kernel(Count: T.Tensor((1,), "int32"), Visits: T.Tensor((rows * columns, 2), "int32")):
        with T.Kernel(columns, rows, threads=1) as (x, y):
            T.use_swizzle(3, order=order)
            Visits[Count[0], 0] = x if order == "row" else y
            Visits[Count[0], 1] = y if order == "row" else x
            Count[0] += 1

    visits = np.zeros((rows * columns, 2), np.int32)
    run_on_cpu(kernel, np.zeros(1, np.int32), visits)
    length, breadth = (columns, rows) if order == "row" else (rows, columns)
    assert visits.tolist() == [
        [along, across]
        for number, first in enumerate(range(0, breadth, 3))
        for along in range(length)[:: -1 if number % 2 else 1]
        for across in range(first, min(first + 3, breadth))
    ]


def test_counted_stages_equal_the_remainders_that_they_replace(monkeypatch):
    @T.prim_func
    def kernel(Out: T.Tensor((40, 5), "int32"), steps: T.int32):
        with T.Kernel(1, threads=1):
            for _ in T.serial(2):
                for k in T.serial(4, steps):
                    if k == 9:
                        continue
                    T.evaluate(call("tl.mbarrier_wait_parity", Out[k, 0], k % 6 // 3))
                    Out[k, 1] = k % 3
                    Out[k, 2] = (k + 2) % 5
                    Out[k, 3] = (k - 1) % 10 // 5
                    Out[k, 4] = T.truncmod(k - 20, 7)

    assert emitted(kernel).count("tl.rem(") == 1, "only the dividend that starts below zero is still divided"
    monkeypatch.setattr(mbarrier, "require_sm", lambda *_: None)
    monkeypatch.setattr(device, "mbarrier_wait", lambda barrier, parity: barrier.store(0, parity))
    out, k = np.zeros((40, 5), np.int32), np.arange(40)
    run_on_cpu(kernel, out, 40)
    wanted = np.stack([k % 6 // 3, k % 3, (k + 2) % 5, (k - 1) % 10 // 5, np.fmod(k - 20, 7)], 1)
    wanted[[0, 1, 2, 3, 9]] = 0
    assert out.tolist() == wanted.tolist()


def wgmma_call(shape, dtype, k_major=True):
    def calls(registers, _, bits):
        operands = bits, 0, bits, 0, registers.data, 0, 1, True, True
        return [call("tl.ptx_wgmma_ss", shape, k_major, True, dtype, dtype, "fp32", *operands)]

    return calls


@pytest.mark.parametrize(
    "arch, calls, message",
    [
        ("sm_100a", wgmma_call("m64n8k16", "fp16"), "ptx_wgmma_ss`: it needs sm_90a, and the target is sm_100a"),
        ("sm_90a", wgmma_call("m64n12k16", "fp16"), "no m64n12k16 instruction for f16 x f16 -> f32"),
        ("sm_90a", wgmma_call("m64n8k32", "e4m3", k_major=False), "e4m3 operands must be K-major"),
        ("sm_120a", lambda *_: [call("tl.tcgen05_after_thread_sync")], "it needs sm_100a to sm_110a"),
        ("sm_80", lambda *_: [call("tl.cluster_sync")], "it needs sm_90 or later"),
        ("sm_90a", lambda *_: [call("tl.set_max_nreg", 100, 1)], "a multiple of 8"),
        (
            "sm_100a",
            lambda registers, *_: [call("tl.tcgen05_ld", 128, 3, False, 0, 0, T.address_of(registers[0]))],
            "a power of two",
        ),
    ],
)
def test_what_the_hardware_lacks_is_refused(arch, calls, message):
    with pytest.raises(UnsupportedError, match=rf"(?s){re.escape(message)}.*test_tensor_cores\.py:\d+"):
        emitted(calling(calls), arch)


def test_a_stage_that_was_copied_to_registers_is_fenced_before_its_release():
    def consumer_steps(a_scope):
        source = emitted(kernels.gemm(384, 192, 448, "float16", "float16", a_scope=a_scope))
        return re.findall(r"a_tile\.load|fence_proxy_async|mbarrier_arrive\(|wgmma_wait", source)

    assert consumer_steps("registers")[:3] == ["a_tile.load", "fence_proxy_async", "mbarrier_arrive("]
    assert consumer_steps("shared")[:2] == ["wgmma_wait", "mbarrier_arrive("]


@since("0.1.13", "copies to another block by words")
def test_barriers_that_publish_stores_to_another_block_have_the_clusters_scope():
    by_words, in_bulk = (built(kernels.send_to_neighbour(length)).ptx for length in (125, 128))
    assert "mbarrier.arrive.release.cluster" in by_words and "parity.acquire.cluster" in by_words
    assert "parity.acquire.cluster" not in in_bulk
