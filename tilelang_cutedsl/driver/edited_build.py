"""Builds a module that the user has edited.

It may come from an earlier release, whose passes launched it differently. So the plan is not what today's passes would
make. It is the one that the module carries, or else that of the program as written.
"""

from __future__ import annotations

import ast
from typing import Any

from tilelang_cutedsl import emit, ir
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.errors import CompileError
from tilelang_cutedsl.options import flag_without
from tilelang_cutedsl.passes.optimize.launch import block_packing

_PACKED_THREADS_OF_RELEASE_1 = 128


def build(program: Program, source: str) -> Artifact:
    as_written = Compilation(program.func, program.options.with_flags(flag_without("optional")), program.out_idx)
    as_written.start()
    binary = as_written.build(source)
    tree = ast.parse(source)
    plan = _carried_plan(tree) or as_written.plan_of(_packed_as_in_release_1(as_written.module, tree))
    return as_written.finish(source, binary, plan)


def _carried_plan(tree: ast.Module) -> dict[str, Any] | None:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(emit.PLAN)], value):
                try:
                    return dict(ast.literal_eval(value))
                except (TypeError, ValueError):
                    raise CompileError(
                        f"line {node.lineno} of the edited module: {emit.PLAN} must be plain data"
                    ) from None
    return None


def _packed_as_in_release_1(module: ir.Module, tree: ast.Module) -> ir.Module:
    """Its modules carry no plan. Packing blocks was the one way in which it changed a launch."""
    functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
    for kernel, name in zip(module.kernels, emit.function_names(module), strict=True):
        nodes = ast.walk(functions[name]) if name in functions else ()
        if any(isinstance(node, ast.Attribute) and node.attr == "packed_block_idx" for node in nodes):
            module = module.with_launches(kernel.name, _packed)
    return module


def _packed(launch: ir.Launch) -> ir.Launch:
    threads = launch.block[0]
    if not isinstance(threads, ir.Const):
        return launch
    return block_packing.regrouped(launch, max(1, _PACKED_THREADS_OF_RELEASE_1 // int(threads.value)))
