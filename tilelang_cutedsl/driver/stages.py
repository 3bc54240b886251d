"""The compiler's stages, from a PrimFunc to an artifact."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_cutedsl import emit, host, ir, lowering, toolchain
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import argument_usage
from tilelang_cutedsl.analysis.product_sums import with_numbered_products
from tilelang_cutedsl.analysis.summary import summarize
from tilelang_cutedsl.artifact import Artifact, Binary
from tilelang_cutedsl.compat import prover
from tilelang_cutedsl.driver.fma_check import FmaCheck
from tilelang_cutedsl.errors import CompileError, ForeignCallError, Location, UnsupportedError
from tilelang_cutedsl.options import CompileOptions, flag_without
from tilelang_cutedsl.passes import pipeline, variants
from tilelang_cutedsl.passes.base import Pass
from tilelang_cutedsl.passes.manager import Observer
from tilelang_cutedsl.passes.optimize.tiles.guards import guards_may_part_sums
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import first_line
from tilelang_cutedsl.support import deep_stack
from tilelang_cutedsl.support.lazy import lazy
from tilelang_cutedsl.toolchain.first_wait import waits_first
from tilelang_cutedsl.toolchain.side_builds import Pending

_OLDEST_SM = 80


def compile_program(func: Any, options: CompileOptions, out_idx: Sequence[int] = ()) -> Artifact:
    """With no cache. `out_idx` lists the parameters that a call allocates and returns."""
    return Compilation(func, options, out_idx).artifact()


class Compilation:
    """One program on its way through the stages. Each is run when its result is first asked for."""

    def __init__(
        self, func: Any, options: CompileOptions, out_idx: Sequence[int] = (), observer: Observer | None = None
    ) -> None:
        self.func, self.options, self.out_idx = func, options, out_idx
        self.passes = pipeline.manager_for(options, observer)
        self._writable_references = False

    @lazy
    def lowered(self) -> lowering.Lowered:
        def lower() -> lowering.Lowered:
            with lowering.session(self.func, self.options) as backend:
                return lowering.lower(self.passes.run(pipeline.TILE, self.func), backend)

        return self._in_tvm(lambda: deep_stack.retry_if_deep(lower))

    @lazy
    def as_read(self) -> ir.Module:
        """Before any pass of the IR."""
        return self._in_tvm(lambda: self._read(self.lowered))

    @lazy
    def retiled(self) -> ir.Module:
        """After the optional tile passes. One whose result does not fit is dropped."""
        written, target = self.as_read, self.passes.target
        if not variants.can_have_another(written, lambda kernel: self.passes.facts(kernel, written), target):
            return written
        while isinstance(result := self._in_tvm(lambda: self._try_retiling(written)), str):
            self.passes.undo(next(each for each in pipeline.RETILE if each in self.passes.applied), result)
        if not self._in_tvm(lambda: guards_may_part_sums(self.lowered.func)):
            return result
        return ir.updated(result, kernels=tuple(ir.updated(each, has_movable_guards=True) for each in result.kernels))

    @lazy
    def module(self) -> ir.Module:
        def rewritten(read: ir.Module) -> ir.Module:
            legal = with_numbered_products(self.passes.run(pipeline.LEGALIZE, read))
            return self.passes.run((*pipeline.OPTIMIZE, *pipeline.FINISH), legal)

        module = deep_stack.retry_if_deep(functools.partial(rewritten, self.retiled))
        ir.verify(module)
        return module

    @lazy
    def plan(self) -> dict[str, Any]:
        return self.plan_of(self.module)

    @lazy
    def source(self) -> str:
        """If a pass has changed a launch, the source carries the plan, so that an edited copy keeps working."""
        return self._emitted(self.plan if self.module.host is not self.as_read.host else None)

    @property
    def facts(self) -> list[Facts]:
        return [self.passes.facts(kernel, self.module) for kernel in self.module.kernels]

    def plan_of(self, module: ir.Module) -> dict[str, Any]:
        usage = deep_stack.retry_if_deep(
            lambda: argument_usage(module, self.passes.target, lambda kernel: self.passes.facts(kernel, module))
        )
        return host.build_plan(module, usage)

    def artifact(self) -> Artifact:
        self.start()
        with contextlib.closing(toolchain.SideBuilds()) as side:
            binary, check = self._build_own_source(side)
            while self._learn_from(binary, check):
                self._forget("module", "plan", "source")
                binary, check = self._build_with_check(side)
        return self.finish(self.source, binary, self.plan)

    def start(self) -> None:
        if self.options.sm < _OLDEST_SM:
            raise UnsupportedError(
                f'CuTeDSL needs sm_{_OLDEST_SM} or later; for {self.options.arch}, keep target="cuda"'
            )
        toolchain.start()

    def build(self, source: str) -> Binary:
        try:
            return toolchain.build(source)
        except ForeignCallError as error:
            raise type(error)(error.message, self._line_of(error.function)) from None

    def finish(self, source: str, binary: Binary, plan: dict[str, Any]) -> Artifact:
        summary = summarize(self.facts, [each.name for each in self.passes.applied], self.passes.asked_knobs)
        meant = {kernel.name for kernel in self.module.kernels if kernel.waits_at_entry}
        waiting = {each.name: waits_first(binary.cubin, each.symbol) for each in binary.kernels if each.name in meant}
        plan = host.with_symbols(plan, binary.kernels, waiting)
        if self.module.kernels and all(kernel.is_self_contained for kernel in self.module.kernels):
            plan["self_contained"] = all(waiting.values())
        return Artifact(self.module.host.name, self.options.arch, source, binary, plan, summary)

    def _read(self, lowered: lowering.Lowered) -> ir.Module:
        arguments = lowered, self.options, self.out_idx, self._writable_references
        return deep_stack.retry_if_deep(lambda: lowering.read_module(*arguments))

    def _emitted(self, plan: dict[str, Any] | None = None, *, numbered: bool = False) -> str:
        module = self.module
        try:
            return deep_stack.retry_if_deep(lambda: emit.emit_module(module, self.options, plan, numbered=numbered))
        except emit.UnsupportedCall as error:
            # Lowering keeps the lines of most statements, but the program as written has them all.
            raise UnsupportedError(error.message, self._line_of(error.op) or error.location) from None

    def _try_retiling(self, written: ir.Module) -> ir.Module | str:
        """Or the reason to undo a pass."""
        func, target = self.lowered.func, self.passes.target
        with lowering.session(func, self.options) as backend:
            if (rewritten := self.passes.run(pipeline.RETILE, func, written)).same_as(func):
                return written
            try:
                mended = pipeline.manager_for(self.options).run(pipeline.LAYOUT_MENDS, rewritten)
                module = self._read(lowering.lower(mended, backend))
            except Exception as error:  # TileLang's passes raise all kinds.
                return f"TileLang cannot lower the result: {first_line(error)}"
        rounds = [int(each) for each in rewritten.attrs.get(variants.ROUNDS, ())]
        before, after = self.passes.facts(written.kernels[0], written), Facts(module.kernels[0], module)
        return variants.objection(before, after, target) or variants.joined(written, module, rounds, target)

    def _learn_from(self, binary: Binary, check: FmaCheck) -> bool:
        """Whether to compile again. Only ptxas knows a kernel's registers, its spills and its FMAs."""
        undone = self.passes.undo_what_did_not_fit(binary.kernels)
        if not set(undone).isdisjoint(pipeline.RETILE):
            self._forget("retiled")
        if undone or self.passes.redo_what_can_gain(binary.kernels, self.module):
            return True
        if suspect := check.suspect(binary):
            self.passes.undo(suspect, "with it, other products and sums may have become FMAs")
            return True
        if not (objection := check.objection(binary, self.options.sm)):
            return False
        if pipeline.FIRST_SUSPECT in self._rewrites:
            self.passes.undo(pipeline.FIRST_SUSPECT, objection)
        else:
            for each in self._rewrites:
                self.passes.undo(each, objection)
            self.passes.leave_out_optional()
        return True

    def _build_with_check(self, side: toolchain.SideBuilds) -> tuple[Binary, FmaCheck]:
        def start(without: str | None, *, numbered: bool = False) -> Pending:
            options = self.options.with_flags(flag_without(without)) if without else self.options
            other = Compilation(self.func, options, self.out_idx)
            other.as_read, other.retiled = self.as_read, self.retiled
            if not without:
                other.module = self.module
            return side.start(lambda: other._emitted(numbered=numbered))

        source, facts = self.source, self.facts
        check = deep_stack.retry_if_deep(lambda: FmaCheck(facts, self.as_read, self._rewrites, start))
        return self.build(source), check

    @property
    def _rewrites(self) -> list[Pass]:
        """The optional passes that changed the IR."""
        return [each for each in self.passes.applied if each not in pipeline.RETILE]

    def _build_own_source(self, side: toolchain.SideBuilds) -> tuple[Binary, FmaCheck]:
        """Only the C++ compiler knows whether imported C writes the elements that it is given."""
        try:
            return self._build_with_check(side)
        except ForeignCallError as error:
            if not any(getattr(node, "reference", "") == "const" for facts in self.facts for node in facts.nodes):
                raise
            self._writable_references = True
            self._forget("as_read", "retiled", "module", "plan", "source")
            with contextlib.suppress(CompileError):
                return self._build_with_check(side)
            raise error from None

    @lazy
    def _in_tvm(self) -> Callable[[Callable[[], Any]], Any]:
        return deep_stack.run if prover.NEEDS_A_NEW_THREAD else deep_stack.runner_for(self.func)

    def _line_of(self, call: str) -> Location | None:
        return self._in_tvm(lambda: lowering.find_call(self.func, call))

    def _forget(self, *stages: str) -> None:
        for stage in stages:
            vars(self).pop(stage, None)
