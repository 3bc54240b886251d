"""Runs passes, and keeps a record of what each did."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.artifact import KernelInfo
from tilelang_cutedsl.passes.base import Context, Level, Pass, Remark
from tilelang_cutedsl.passes.switches import Switches
from tilelang_cutedsl.target import Target

Subject = TypeVar("Subject")
Observer = Callable[[Pass, Any], None]
"""Sees the PrimFunc or the module after each pass."""


class PassManager:
    """For one compile."""

    def __init__(self, target: Target, switches: Switches, observer: Observer | None = None) -> None:
        self.target = target
        self._switches, self._observer = switches, observer
        self._remarks: dict[Pass, list[Remark]] = {}
        """Of each pass's latest run."""
        self._undone: dict[Pass, Remark] = {}
        self._runs_optional = True
        self._built: dict[str, KernelInfo] = {}
        self._facts: dict[str, Facts] = {}
        self.asked_knobs: dict[str, None] = {}
        """As `pass.knob`."""

    @property
    def remarks(self) -> list[Remark]:
        return [remark for remarks in self._remarks.values() for remark in remarks]

    @property
    def applied(self) -> list[Pass]:
        """The optional passes that changed something."""
        changed = {remark.name for remark in self.remarks if remark.outcome == "applied"}
        return [each for each in self._remarks if each.is_optional and each.name in changed]

    def run(self, passes: Iterable[Pass], subject: Subject, lowered: ir.Module | None = None) -> Subject:
        """`subject` is a PrimFunc for the tile level, and otherwise a module. `lowered` is what the former becomes."""
        for each in passes:
            if each in self._undone:
                self._remarks[each] = [self._undone[each]]
            elif each.name in self._switches.off or (each.is_optional and not self._runs_optional):
                self._remarks[each] = [Remark(each.name, "", "off", "")]
            else:
                self._remarks[each] = []
                subject = self._run(each, subject, lowered)
            if self._observer:
                self._observer(each, subject)
        return subject

    def undo_what_did_not_fit(self, built: Sequence[KernelInfo]) -> list[Pass]:
        """Returns those passes. The next run leaves them out."""
        count = len(self._undone)
        for each in self.applied:
            changed = {remark.kernel for remark in self._remarks[each] if remark.outcome == "applied"}
            for info in built:
                if each.undo_if and info.name in changed and (reason := each.undo_if(info)):
                    self._undone[each] = Remark(each.name, info.name, "undone", reason)
        return list(self._undone)[count:]

    def redo_what_can_gain(self, built: Sequence[KernelInfo], module: ir.Module) -> bool:
        """Whether a pass wants another run, now that ptxas has spoken. It gets one."""
        if self._built or not self._runs_optional:
            return False
        asking = [each.redo_if for each in self._remarks if each.redo_if and each.name not in self._switches.off]
        for info in built:
            if any(asks(self.facts(module.kernel(info.name), module), info, self.target) for asks in asking):
                self._built[info.name] = info
        return bool(self._built)

    def undo(self, chosen: Pass, reason: str) -> None:
        self._undone[chosen] = Remark(chosen.name, self._remarks[chosen][0].kernel, "undone", reason)

    def leave_out_optional(self) -> None:
        self._runs_optional = False

    def facts(self, kernel: ir.Kernel, module: ir.Module) -> Facts:
        """They are kept for as long as the passes leave the kernel and its launches alone."""
        known = self._facts.get(kernel.name)
        if known is None or known.kernel is not kernel or known.host is not module.host:
            known = self._facts[kernel.name] = Facts(kernel, module)
        return known

    def _run(self, chosen: Pass, subject: Any, lowered: ir.Module | None) -> Any:
        if lowered and lowered.kernels:
            return self._run_once(chosen, subject, lowered.kernels[0].name, lowered)
        if chosen.level is not Level.KERNEL:
            return self._run_once(chosen, subject, "", subject)
        kernels = tuple(self._run_once(chosen, kernel, kernel.name, subject) for kernel in subject.kernels)
        return ir.updated(subject, kernels=kernels)

    def _run_once(self, chosen: Pass, subject: Any, kernel: str, module: Any) -> Any:
        knobs = self._switches.knobs[chosen.name]
        context = Context(chosen.name, kernel, self.target, knobs, lambda name: self.facts(module.kernel(name), module))
        context.built = self._built.get(kernel)
        result = chosen.run(subject, context)
        self.asked_knobs |= dict.fromkeys(f"{chosen.name}.{knob.name}" for knob in context.asked)
        is_same = result.same_as(subject) if chosen.level is Level.TILE else result is subject
        remarks = list(dict.fromkeys(context.remarks))
        if not is_same and not any(remark.outcome == "applied" for remark in remarks):
            remarks.append(Remark(chosen.name, kernel, "applied", ""))
        self._remarks[chosen] += remarks or [Remark(chosen.name, kernel, "idle", "nothing of its kind is here")]
        return result
