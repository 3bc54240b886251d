"""Stands in for what the kernels' files import from SGLang, as it answers on one NVIDIA GPU with no DeepGEMM."""

import contextlib
from types import SimpleNamespace

import torch

from benchmarks.stacks.common import stand_in, use_download


def no(*_):
    return False


def major():
    return torch.cuda.get_device_capability()[0]


def current_arch():
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    return SimpleNamespace(num_sms=multiprocessors, is_sm=lambda wanted: major() == wanted)


OTHER_DEVICES = dict.fromkeys(
    ("is_hip", "is_npu", "is_sail", "is_gfx95_supported", "is_gfx942_supported", "is_gfx1250_supported"), no
)

use_download("sglang")
stand_in("sglang.kernels.arch", current_arch=current_arch)
stand_in("sglang.kernels.jit.utils", is_arch_support_pdl=lambda: major() >= 9)
stand_in("sglang.kernels.jit.utils.compile.sail_flags", filter_hgcc_flags=None)
stand_in("sglang.kernels.ops.quantization.fp8_kernel", is_fp8_fnuz=no)
stand_in("sglang.srt.batch_invariant_ops", is_batch_invariant_mode_enabled=no)
stand_in(
    "sglang.srt.distributed.device_communicators.pynccl_allocator",
    use_symmetric_memory=lambda *_, **__: contextlib.nullcontext(),
)
stand_in("sglang.srt.environ", envs=SimpleNamespace(SGLANG_OPT_DEEPGEMM_HC_PRENORM=SimpleNamespace(get=no)))
stand_in("sglang.srt.layers.attention.dsa.utils", is_dsa_prefill_cp_interleave=no)
stand_in("sglang.srt.layers.dp_attention", is_allocation_symmetric=no)
stand_in("sglang.srt.layers.utils.common", strict_contiguous=None)
stand_in(
    "sglang.srt.runtime_context",
    get_parallel=lambda: SimpleNamespace(tp_group=None),
    get_platform=lambda: SimpleNamespace(is_sail=False),
)
stand_in("sglang.srt.utils", is_sm90_supported=lambda: major() == 9, **OTHER_DEVICES)
stand_in("sglang.srt.utils.device", **OTHER_DEVICES)
