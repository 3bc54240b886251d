"""The real and the fake implementation of an operator."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

import torch
from torch._guards import TracingContext
from torch.fx.experimental.symbolic_shapes import guard_scalar
from torch.utils._python_dispatch import _disable_current_modes

from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.runtime import hooks, rehearsal
from tilelang_cutedsl.runtime.callee import Call, Callee, Outline, Plan, Slot
from tilelang_cutedsl.runtime.shapes import Shapes

_CALLS_KEPT = 4096


class Operation:
    """A function may choose another kernel for each shape, so each is held to what torch was told."""

    def __init__(self, callee: Callee, operands: Collection[Slot], mutated: Collection[Slot], outputs: int) -> None:
        self._callee, self._operands, self._mutated, self._outputs = callee, operands, mutated, outputs
        self._promises: dict[Any, tuple[Outline, Plan]] = {}
        """By the constants, and by the shapes too where the plan holds for those alone."""
        self._checked: set[Any] = set()

    def run(self, call: Call) -> Any:
        if self._callee.chooses_kernels and (key := self._key(call, with_shapes=True)) not in self._checked:
            self._check(call)
            if len(self._checked) >= _CALLS_KEPT:
                self._checked.clear()
            self._checked.add(key)
        result = self._callee(call)
        return (tuple(result) or None) if isinstance(result, list) else result

    def fake(self, call: Call) -> Any:
        call = {slot: value if slot in self._operands else constant(value) for slot, value in call.items()}
        # Inductor's passes may hand over other strides, which it puts right before the call.
        is_recheck = getattr(TracingContext.try_get(), "fw_metadata", None) is not None
        if not (is_recheck and (promise := self._promises.get(self._key(call, with_shapes=False)))):
            outline = outline_of(self._callee, call, rehearse=not is_recheck)
            if outline.sizes is None:
                call = {slot: _with_guards(value) for slot, value in call.items()}
            key = self._key(call, with_shapes=outline.sizes is None)
            promise = self._promises.setdefault(key, (outline, outline.sizes or outline.plan))
            self._checked.clear()
        outline, plan = promise
        inputs = outline.inputs(call)
        on_device = (
            value for slot, value in call.items() if not outline.parameters(call).get(slot, {}).get("host_mapped")
        )
        device = next((value.device for value in on_device if isinstance(value, torch.Tensor)), "cuda")
        outputs = tuple(
            torch.empty(shape, dtype=hooks.torch_dtype(dtype), device=device) for shape, dtype in _outputs(plan, inputs)
        )
        return outputs[0] if len(outputs) == 1 else outputs or None

    def _key(self, call: Call, with_shapes: bool) -> tuple[Any, ...]:
        constants = [(slot, value) for slot, value in call.items() if slot not in self._operands]
        tensors = (value for value in call.values() if with_shapes and isinstance(value, torch.Tensor))
        return *constants, *((*map(int, value.shape),) for value in tensors)

    def _check(self, call: Call) -> None:
        chosen = self._callee.settle(call)
        inputs, written = chosen.inputs(call), written_by(chosen, call)
        rehearsal.output_shapes(chosen.plan, inputs)
        actual = _outputs(chosen.plan, inputs)
        promise = self._promises.get(self._key(call, True)) or self._promises.get(self._key(call, False))
        promised = _outputs(promise[1], promise[0].inputs(call)) if promise else actual
        if unannounced := [chosen.parameters(call)[slot]["name"] for slot in written if slot not in self._mutated]:
            difference = f"writes {unannounced[0]!r}, which torch was told is only read"
        elif actual != promised or len(actual) != self._outputs:
            difference = f"returns {actual}, and torch was told {promised if promise else self._outputs}"
        else:
            return
        raise UnsupportedError(
            f"the kernel that `{self._callee.name}` has for this call {difference}. Its kernels differ too much for "
            "one operator; take each with `.compile(...)`, and call or register that"
        )


def outline_of(callee: Callee, call: Call, rehearse: bool = True) -> Outline:
    """For a call with fake tensors. Raises what the launcher would."""
    with real_tensors():
        example = {slot: rehearsal.present(value) for slot, value in call.items()}
        outline = callee.outline(example, may_compile=all(map(rehearsal.is_known, call.values())))
    if rehearse:
        rehearsal.output_shapes(outline.plan, outline.inputs(call))
    return outline


def written_by(outline: Outline, call: Call) -> list[Slot]:
    return [slot for slot, param in outline.parameters(call).items() if param["written"] and call[slot] is not None]


def constant(value: Any) -> Any:
    """A symbol's value, with a guard on it."""
    return guard_scalar(value) if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) else value


@contextlib.contextmanager
def real_tensors() -> Iterator[None]:
    with _disable_current_modes():
        yield


def _with_guards(value: Any) -> Any:
    for size in value.shape if isinstance(value, torch.Tensor) else ():
        constant(size)
    return value


def _outputs(plan: Plan, inputs: list[Any]) -> list[tuple[list[Any], str]]:
    """The shape and dtype of each."""
    indices = [index for index in range(len(plan["params"])) if index not in plan["outputs"]]
    shapes = Shapes(plan, dict(zip(indices, inputs, strict=True)))
    return [(shapes.of_output(index), plan["params"][index]["accepts"][0]) for index in plan["outputs"]]
