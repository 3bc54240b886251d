"""The whole module: kernels, the function that launches them, and the one that compiles it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.geometry import geometry_of
from tilelang_cutedsl.emit import ops  # noqa: F401 - importing it fills the rule tables
from tilelang_cutedsl.emit.expressions import Expressions
from tilelang_cutedsl.emit.flags import resolve_settings
from tilelang_cutedsl.emit.ops.foreign import Imports, whole_source
from tilelang_cutedsl.emit.statements import Statements
from tilelang_cutedsl.emit.wrapping import wrapped
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import dtypes
from tilelang_cutedsl.support.dtypes import HANDLE
from tilelang_cutedsl.support.names import Names
from tilelang_cutedsl.support.python_code import Code

PLAN = "PLAN"
_RESERVED = (
    *dtypes.BY_NAME,
    "tl",
    "cute",
    "float",
    "TARGET",
    "KERNELS",
    PLAN,
    "launch",
    "build",
    "grid",
    "CUDA",
    "CUTE",
)
_RESERVED += ("self",)  # the DSL takes a function whose first parameter is `self` for a method


class _Emitted(NamedTuple):
    definition: list[str]
    launch: list[str]
    fakes: dict[str, Code]
    """The parameters that it adds to `launch`, and what stands in for each when compiling."""


def function_names(module: ir.Module) -> list[str]:
    """What the module calls each kernel."""
    names = Names(_RESERVED)
    return [names.fresh(kernel.name, ascii_only=True) for kernel in module.kernels]


def emit_module(
    module: ir.Module, options: CompileOptions, plan: Mapping[str, Any] | None = None, *, numbered: bool = False
) -> str:
    """With `numbered`, the cubin's line table tells which product each instruction belongs to."""
    kernels, functions = module.kernels, function_names(module)
    options = options.with_flags("-lineinfo") if numbered else options
    settings, used_types, imports = resolve_settings(options), set[str](), Imports(module.imported_source)
    module_names, emitted = Names([*_RESERVED, *functions]), []
    for kernel, function in zip(kernels, functions, strict=True):
        if (source := whole_source(kernel)) is not None:
            imports.kernels[kernel.name] = source
            continue
        emit = Expressions(kernel, geometry_of(module.launches(kernel.name)), settings, Names(_RESERVED), used_types)
        emit.state[Imports], emit.shows_numbers = imports, numbered
        emitted.append(_kernel(emit, function, module_names))
    fakes = {name: fake for kernel in emitted for name, fake in kernel.fakes.items()}
    target = ", ".join([repr(settings.arch), *(f"{k}={v!r}" for k, v in settings.target_keywords().items())])
    traced = (kernel.name for kernel in kernels if kernel.name not in imports.kernels)
    has_cuda = imports.cuda is not None or bool(imports.kernels)
    lines = [
        '"""Generated from TileLang by tilelang-cutedsl. `build(directory)` compiles it; no GPU is needed."""',
        "",
        "import cutlass.cute as cute",
        "",
        "from tilelang_cutedsl import device as tl",
        *([f"from tilelang_cutedsl.device import {', '.join(sorted(used_types))}"] if used_types else []),
        "",
        *wrapped(f"TARGET = tl.Target({target})"),
        *wrapped(f"KERNELS = {(*traced, *imports.kernels)!r}"),
        *imports.definitions(settings),
        *(line for kernel in emitted for line in ("", "", *kernel.definition)),
        "",
        "",
        "@cute.jit(preprocess=False)",
        *wrapped(f"def launch({', '.join(['grid', *fakes])}):"),
        '    """Fixes each kernel\'s parameters and block. Grids and shared memory come from the launch plan."""',
        *(line for kernel in emitted for line in kernel.launch),
        "",
        "",
        "def build(directory):",
        "    fakes = (",
        "        tl.fake_grid(),",
        *(f"        {fake},  # {name}" for name, fake in fakes.items()),
        "    )",
        f"    return tl.build(launch, fakes, TARGET, directory{', CUDA' * has_cuda})",
        *(_plan_lines(plan) if plan else ()),
    ]
    return "\n".join(lines) + "\n"


def _plan_lines(plan: Mapping[str, Any]) -> list[str]:
    return ["", "", "# A pass has changed how the kernels are launched. This is how.", *wrapped(f"{PLAN} = {plan!r}")]


def _kernel(emit: Expressions, function: str, module_names: Names) -> _Emitted:
    kernel, geometry = emit.kernel, emit.geometry
    body = Statements(emit)
    body.line("@cute.kernel(preprocess=False)")
    body.line("@tl.kernel_body(TARGET)")
    body.line(f"def {function}({', '.join(emit.define(param.var) for param in kernel.params)}):")
    wait = ir.Evaluate(ir.Call(HANDLE, "tl.pdl_sync", ()), location=kernel.location)
    body.block((wait, *kernel.body) if kernel.waits_at_entry else kernel.body)

    fakes: dict[str, Code] = {}
    arguments = [_argument(emit, param, module_names, fakes) for param in kernel.params]
    bounds = f"block={geometry.threads}, min_blocks_per_mp={kernel.min_blocks_per_sm}"
    if not geometry.has_fixed_threads:
        bounds = f"block=grid, max_number_threads={geometry.threads or (1024, 1, 1)}, min_blocks_per_mp=1"
    cluster = f", cluster={kernel.cluster}" if kernel.cluster else ""
    symbol = kernel.name if kernel.name.isascii() and kernel.name.isidentifier() and kernel.name != "_" else function
    launch = [
        f"    tl.name_kernel({function}, {symbol!r})",
        f"    {function}(",
        *(f"        {argument}," for argument in arguments),
        f"    ).launch(grid=grid, {bounds}{cluster})",
    ]
    return _Emitted(body.lines, launch, fakes)


def _argument(emit: Expressions, param: ir.Param, names: Names, fakes: dict[str, Code]) -> Code:
    var = param.var
    if var.scope == "grid_constant":
        return emit.call("tensor_map_argument")
    name = names.fresh(var.name, ascii_only=True)
    if var.dtype != HANDLE:
        fakes[name] = emit.call("fake_scalar", var.dtype)
        return emit.call("scalar_argument", Code(name), var.dtype)
    fakes[name] = emit.call("fake_tensor", emit.pointee(var), param.shape)
    promises: dict[str, int] = {promise: True for promise in ("noalias", "readonly") if getattr(param, promise)}
    if param.alignment > 1:
        promises["alignment"] = param.alignment
    return emit.call("tensor_argument", Code(name), emit.pointee(var), **promises)
