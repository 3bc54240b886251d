"""A lowered program -> a module."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tilelang_cutedsl import ir
from tilelang_cutedsl.compat.tvm import tirx
from tilelang_cutedsl.lowering.imported_calls import identifiers
from tilelang_cutedsl.lowering.locate import first_location
from tilelang_cutedsl.lowering.lowered import Lowered
from tilelang_cutedsl.lowering.read_host import HostReader
from tilelang_cutedsl.lowering.read_kernel import KernelReader
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import includes, nvcc_flags

_BARRIERS = ("shared.barrier", "shared.cluster_barrier")
_SCHEDULES = (
    "tl_pipeline_order",
    "tl_pipeline_stage",
    "software_pipeline_order",
    "software_pipeline_stage",
    "tl.ws_schedule",
)


def read_module(
    lowered: Lowered, options: CompileOptions, out_idx: Sequence[int] = (), writable_references: bool = False
) -> ir.Module:
    """With `writable_references`, imported C may write any element that it is given, even of an input tensor."""
    functions = dict(sorted((str(func.attrs["global_symbol"]), func) for func in lowered.device.functions.values()))
    source = _imported_source(functions.values())
    preprocessor = includes.Preprocessor.of(nvcc_flags.of(options))
    names = identifiers([source, *includes.included_texts(source, preprocessor)])
    shapes = {str(buffer.data.name): _shape(buffer) for buffer in lowered.func.buffer_map.values()}
    kernels = tuple(KernelReader(func, names).read(shapes, writable_references) for func in functions.values())
    if _manages_barriers(lowered.func) or dict(options.pass_configs).get("tl.enable_auto_warp_specialization"):
        kernels = tuple(ir.updated(kernel, manages_barriers=True) for kernel in kernels)
    switches = nvcc_flags.float_switches(options)
    if switches["ftz"] or not switches["prec-div"]:
        kernels = tuple(ir.updated(kernel, relaxes_floats=True) for kernel in kernels)
    host = HostReader(lowered.host[str(lowered.func.attrs["global_symbol"])], functions)
    return ir.Module(host.read(_outputs(lowered.func, out_idx), first_location(lowered.func.body)), kernels, source)


def _imported_source(functions: Iterable[Any]) -> str:
    """A blank line ends a piece whose last line is continued."""
    texts = []

    def note(attr: Any) -> None:
        if attr.attr_key == "pragma_import_c" and attr.value.value:
            texts.append(str(attr.value.value))

    for func in functions:
        tirx.stmt_functor.ir_transform(func.body, note, None, ["tirx.AttrStmt"])
    return "\n\n".join(dict.fromkeys(texts))


def _manages_barriers(func: Any) -> bool:
    found: list[Any] = []
    tirx.stmt_functor.ir_transform(func.body, found.append, None, ["tirx.SBlock", "tirx.For"])
    scopes = {buffer.scope() for node in found for buffer in getattr(node, "alloc_buffers", ())}
    annotations = {str(name) for node in found for name in node.annotations}
    return not (scopes.isdisjoint(_BARRIERS) and annotations.isdisjoint(_SCHEDULES))


def _shape(buffer: Any) -> tuple[int | None, ...]:
    return tuple(int(extent) if isinstance(extent, tirx.IntImm) else None for extent in buffer.shape)


def _outputs(func: Any, out_idx: Sequence[int]) -> list[int]:
    indices, count = [int(index) for index in out_idx or func.attrs.get("tilelang_out_idx", ())], len(func.params)
    if not all(-count <= index < count for index in indices):
        raise ValueError(f"out_idx {indices} is out of range for a function with {count} parameters")
    outputs = [index % count for index in indices]
    if len(set(outputs)) != len(outputs):
        raise ValueError(f"out_idx {indices} has a duplicate")
    return outputs
