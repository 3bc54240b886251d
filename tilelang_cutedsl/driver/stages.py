"""The compiler's stages, from a PrimFunc to an artifact."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from tilelang_cutedsl import emit, host, ir, lowering, toolchain
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.launches import argument_usage
from tilelang_cutedsl.analysis.summary import summarize
from tilelang_cutedsl.artifact import Artifact, Binary
from tilelang_cutedsl.compat import prover
from tilelang_cutedsl.errors import CompileError, ForeignCallError, Location, UnsupportedError
from tilelang_cutedsl.options import CompileOptions, flag_without
from tilelang_cutedsl.passes import pipeline, variants
from tilelang_cutedsl.passes.manager import Observer
from tilelang_cutedsl.passes.optimize.arithmetic.quotients import group_quotients
from tilelang_cutedsl.passes.optimize.tiles.guards import guards_may_part_sums
from tilelang_cutedsl.passes.optimize.tiles.plain_kernel import first_line
from tilelang_cutedsl.support import deep_stack
from tilelang_cutedsl.support.lazy import lazy
from tilelang_cutedsl.toolchain.first_wait import waits_first
from tilelang_cutedsl.toolchain.float_mix import compute_alike, fuse_differently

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
        module = self.retiled
        module = deep_stack.retry_if_deep(lambda: self.passes.run(pipeline.AFTER_LOWERING, module))
        ir.verify(module)
        return module

    @lazy
    def plan(self) -> dict[str, Any]:
        return self.plan_of(self.module)

    @lazy
    def source(self) -> str:
        """If a pass has changed a launch, the source carries the plan, so that an edited copy keeps working."""
        module = self.module
        plan = self.plan if module.host is not self.as_read.host else None
        try:
            return deep_stack.retry_if_deep(lambda: emit.emit_module(module, self.options, plan))
        except emit.UnsupportedCall as error:
            # Lowering keeps the lines of most statements, but the program as written has them all.
            raise UnsupportedError(error.message, self._line_of(error.op) or error.location) from None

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
        binary = self._build_own_source()
        while self._learn_from(binary):
            self._forget("module", "plan", "source")
            binary = self.build(self.source)
        if self._may_move_fmas() and fuse_differently(binary, plain := self._build_without("optional")):
            for each in set(self.passes.applied).difference(pipeline.RETILE):
                self.passes.undo(each, "with the rewrites, other products and sums became FMAs")
            self.passes.leave_out_optional()
            self._forget("module", "plan", "source")
            binary = plain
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

    def _learn_from(self, binary: Binary) -> bool:
        """Whether to compile again. Only ptxas knows a kernel's registers, its spills and its FMAs."""
        undone = self.passes.undo_what_did_not_fit(binary.kernels)
        if not set(undone).isdisjoint(pipeline.RETILE):
            self._forget("retiled")
        if undone or self.passes.redo_what_can_gain(binary.kernels, self.module):
            return True
        if is_changed := self._quotients_change_counts(binary):
            self.passes.undo(group_quotients, "with it, other products and sums may have become FMAs")
        return is_changed

    def _quotients_change_counts(self, binary: Binary) -> bool:
        if group_quotients not in self.passes.applied or not any(facts.product_sums.all for facts in self.facts):
            return False
        return not compute_alike(binary, self._build_without(group_quotients.name))

    def _may_move_fmas(self) -> bool:
        if set(self.passes.applied).issubset(pipeline.RETILE):
            return False
        if any(facts.twin_products.read_tensors() for facts in self.facts):
            return True
        # Where the tile passes may run, `fixed-fma` decides the sums that branches part.
        if any(ir.traits(call).multiplies for facts in self.facts for call in facts.calls):
            return False
        written = [Facts(kernel, self.as_read) for kernel in self.as_read.kernels]
        return deep_stack.retry_if_deep(lambda: any(facts.fusion.has_parted_sum for facts in (*self.facts, *written)))

    def _build_without(self, rewrite: str) -> Binary:
        """A pass's name, or `optional` for all. Those of the tile level stay."""
        plain = Compilation(self.func, self.options.with_flags(flag_without(rewrite)), self.out_idx)
        plain.as_read, plain.retiled = self.as_read, self.retiled
        return self.build(plain.source)

    def _build_own_source(self) -> Binary:
        """Only the C++ compiler knows whether imported C writes the elements that it is given."""
        try:
            return self.build(self.source)
        except ForeignCallError as error:
            if not any(getattr(node, "reference", "") == "const" for facts in self.facts for node in facts.nodes):
                raise
            self._writable_references = True
            self._forget("as_read", "retiled", "module", "plan", "source")
            with contextlib.suppress(CompileError):
                return self.build(self.source)
            raise error from None

    @lazy
    def _in_tvm(self) -> Callable[[Callable[[], Any]], Any]:
        return deep_stack.run if prover.NEEDS_A_NEW_THREAD else deep_stack.runner_for(self.func)

    def _line_of(self, call: str) -> Location | None:
        return self._in_tvm(lambda: lowering.find_call(self.func, call))

    def _forget(self, *stages: str) -> None:
        for stage in stages:
            vars(self).pop(stage, None)
