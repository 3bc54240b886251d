"""PrimFunc -> host and device TIR, through the passes of TileLang's CUDA backend."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from tilelang import transform, tvm
from tilelang.backend.module import create_backend_context
from tilelang.engine.lower import _prepare_device_codegen_mod, get_host_call, is_device_call, lower_to_host_device_ir
from tilelang.instrumentation import compile_pass_instrumentation, create_pass_instruments
from tilelang.tools.pass_timing import create_pass_timing_tool

from tilelang_cutedsl.lowering import prover
from tilelang_cutedsl.lowering.dead_reducers import drop_dead_reducers
from tilelang_cutedsl.lowering.empty_loops import guard_empty_loops
from tilelang_cutedsl.lowering.floor_division import keep_floor_divisions
from tilelang_cutedsl.lowering.jump_targets import keep_jump_targets
from tilelang_cutedsl.lowering.small_blocks import pack_small_blocks
from tilelang_cutedsl.options import CompileOptions

# These fill registers, but TVM says that they write nothing, so TileLang's passes would delete them.
for _op in ("tirx.tvm_load_matrix_sync", "tirx.ptx_ldg32"):
    tvm.ir.Op.get(_op).set_attr("TCallEffectKind", tvm.tirx.CallEffectKind.Opaque, plevel=11)


@dataclass(frozen=True)
class Lowered:
    func: Any
    """The PrimFunc that was lowered."""
    host: Any
    """IRModule: the launches, in a function that still has the program's parameters and buffers."""
    device: Any
    """IRModule: one function per kernel, ready for our passes."""
    split_device: Any
    """The kernels as TileLang's passes left them, which is the form that `tilelang.lower` returns."""


def lower(func: Any, options: CompileOptions) -> Lowered:
    context = create_backend_context({"kind": "cuda", "arch": options.arch}, None, "tvm_ffi")
    entry = str(func.attrs["global_symbol"])
    with _pass_context(entry, dict(options.pass_configs)), context.target, prover.shortcuts():
        mended = guard_empty_loops(keep_jump_targets(drop_dead_reducers(func)))
        # MakePackedAPI leaves a function alone if it has a calling convention. The launcher binds arguments itself.
        unpacked = mended.with_attr("calling_conv", int(tvm.ir.CallingConv.C_PACKED_FUNC))
        mod, *_ = lower_to_host_device_ir(unpacked.without_attr("tilelang_callee_allocated_outputs"), context)
        _, plain_device = _split(mod, entry)
        packed = _for_each_kernel(pack_small_blocks, mod) if options.allows("block-packing") else mod
        host, device = _split(packed, entry)
        device = _prepare_device_codegen_mod(_for_each_kernel(keep_floor_divisions, device))
        return Lowered(func, host, device, plain_device)


@contextlib.contextmanager
def _pass_context(name: str, configs: dict[str, Any]) -> Iterator[None]:
    """With the tools that TileLang's settings ask for, which time its passes or dump their results."""
    timing = create_pass_timing_tool(configs)
    with compile_pass_instrumentation(name, tools=[timing] if timing else [], reuse_existing=not timing):
        instruments = create_pass_instruments(context=f"kernel={name}")
        if configs.get("tl.enable_dump_ir"):
            instruments.append(tvm.ir.instrument.DumpIR(dump_dir=configs.get("tl.dump_ir_path", "dump_ir")))
        with tvm.transform.PassContext(opt_level=3, config=configs, instruments=instruments):
            yield


def _for_each_kernel(change: Callable[[Any], Any], mod: Any) -> Any:
    changed = mod.clone()
    for name, func in mod.functions.items():
        if func.attrs.get("tirx.is_global_func", False):
            changed[name] = change(func)
    return changed


def _split(mod: Any, entry: str) -> tuple[Any, Any]:
    """Move the entry function to the host, as MakePackedAPI would have, so that its calls become launches."""
    mod = mod.clone()
    mod[mod.get_global_var(entry)] = mod[entry].with_attr("target", mod[entry].attrs["target"].host)
    mod = transform.LowerDeviceKernelLaunch()(mod)
    return tvm.tirx.transform.Filter(get_host_call())(mod), tvm.tirx.transform.Filter(is_device_call)(mod)
