"""The passes of TileLang's CUDA backend, run without its host code generation."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tilelang import transform, tvm
from tilelang.cuda.pipeline import CUDAPassPipelineBodyPrologue
from tilelang.engine.lower import _prepare_device_codegen_mod, get_host_call, is_device_call

from tilelang_cutedsl.compat.tilelang import package, pass_timing
from tilelang_cutedsl.compat.tilelang.backends import registry

MOVES_INDICES_AHEAD = not package.is_before("0.1.16")
"""Whether a pipeline runs the stores that a `T.copy` takes its indices from ahead, along with the copy."""
NO_REUSE = "tl.disable_shared_memory_reuse"
"""A pass config. `lower_and_split` also takes it as an attribute of the function."""
_QUIET = {
    "tl.disable_data_race_check": True,
    "tl.layout_visualization_enable": False,
    **({} if package.is_before("0.1.14") else {"tl.disable_buffer_init_check": True}),
}

# These fill registers, but TVM says that they write nothing, so TileLang's passes would delete them.
for _op in ("tirx.tvm_load_matrix_sync", "tirx.ptx_ldg32"):
    tvm.ir.Op.get(_op).set_attr("TCallEffectKind", tvm.tirx.CallEffectKind.Opaque, plevel=11)


@contextlib.contextmanager
def session(name: str, arch: str, configs: Mapping[str, Any]) -> Iterator[Any]:
    """The context that TileLang's passes run in, with the tools that time them or dump their results if asked to."""
    backend = registry.cuda_context({"kind": "cuda", "arch": arch})
    with pass_timing.instruments(name, configs) as instruments:
        if configs.get("tl.enable_dump_ir"):
            instruments.append(tvm.ir.instrument.DumpIR(dump_dir=configs.get("tl.dump_ir_path", "dump_ir")))
        with tvm.transform.PassContext(opt_level=3, config=configs, instruments=instruments), backend.target:
            yield backend


def lower_and_split(func: Any, backend: Any) -> tuple[Any, Any]:
    """The host's and the device's IRModule. The host function keeps the program's parameters and buffers."""
    entry = str(func.attrs["global_symbol"])
    # MakePackedAPI leaves a function alone if it has a calling convention. The launcher binds arguments itself.
    unpacked = func.with_attr("calling_conv", int(tvm.ir.CallingConv.C_PACKED_FUNC))
    with _without_reuse() if NO_REUSE in func.attrs else contextlib.nullcontext():
        mod, _ = registry.run_passes(unpacked.without_attr("tilelang_callee_allocated_outputs"), backend)
    # Moving it to the host, as MakePackedAPI would have, makes its calls become launches.
    mod[mod.get_global_var(entry)] = mod[entry].with_attr("target", mod[entry].attrs["target"].host)
    mod = transform.LowerDeviceKernelLaunch()(mod)
    return tvm.tirx.transform.Filter(get_host_call())(mod), tvm.tirx.transform.Filter(is_device_call)(mod)


def _without_reuse() -> Any:
    instruments = list(tvm.transform.PassContext.current().instruments)
    return tvm.transform.PassContext(opt_level=3, config={**pass_configs(), NO_REUSE: True}, instruments=instruments)


def prepare_for_codegen(device: Any) -> Any:
    """What the CUDA backend does to the kernels just before it prints them."""
    return _prepare_device_codegen_mod(device)


def with_thread_ranges(func: Any) -> Any:
    """A PrimFunc whose block and thread indices are bound with their extents."""
    defaults = {} if package.is_before("0.1.15") else {"default_threads": 128}
    materialize = transform.MaterializeKernelLaunch(lower_thread_binding=True, **defaults)
    return materialize(tvm.IRModule({"f": func}))["f"]


def with_layouts(func: Any) -> Any:
    """A PrimFunc as TileLang's passes leave it when they have pipelined it and chosen its layouts. Needs a session."""

    @tvm.ir.instrument.pass_instrument
    class UpToLayouts:
        is_done = False

        def should_run(self, _: Any, info: Any) -> bool:
            return not self.is_done

        def run_after_pass(self, _: Any, info: Any) -> None:
            self.is_done |= info.name == "tl.LayoutInference"

    # The real lowering gives the warnings and the drawings.
    configs = {**pass_configs(), **_QUIET}
    with tvm.transform.PassContext(opt_level=3, config=configs, instruments=[UpToLayouts()]):
        return CUDAPassPipelineBodyPrologue(tvm.IRModule({"f": func}), tvm.target.Target.current())["f"]


def pass_configs() -> dict[str, Any]:
    """The session's."""
    return dict(tvm.transform.PassContext.current().config)
