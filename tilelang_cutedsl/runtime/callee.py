"""What an operator needs to know of the thing that it calls: a kernel, or a function that chooses one."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilelang_cutedsl.artifact import Artifact

Slot = int | str
"""An argument's position or keyword."""
Call = Mapping[Slot, Any]
Plan = Mapping[str, Any]


@dataclass(frozen=True)
class Outline:
    """One call, as far as that is known before it runs."""

    plan: Plan
    """Of a kernel that serves it."""
    inputs: Callable[[Call], list[Any]]
    """That kernel's arguments."""
    sizes: Plan | None
    """A plan whose outputs' shapes hold whatever the arguments' sizes are, if there is one."""
    follows_addresses: bool
    """Whether it reaches memory that is not among its arguments."""
    code: bytes = b""

    @classmethod
    def of(cls, artifact: Artifact, inputs: Callable[[Call], list[Any]]) -> Outline:
        follows = artifact.summary.follows_addresses if artifact.summary else "tl.pointer_at(" in artifact.source
        return cls(artifact.plan, inputs, artifact.plan, follows, artifact.binary.cubin)

    def parameters(self, call: Call) -> dict[Slot, Mapping[str, Any]]:
        """The plan's parameter for each argument that goes to the kernel."""
        params = (param for index, param in enumerate(self.plan["params"]) if index not in self.plan["outputs"])
        sources = self.inputs({slot: _From(slot) for slot in call})
        return {each.slot: param for each, param in zip(sources, params, strict=False) if isinstance(each, _From)}


class _From(NamedTuple):
    slot: Slot


class Callee:
    """This class serves for a kernel. The calls that its methods get hold no symbols and no fake tensors."""

    chooses_kernels = False

    def __init__(self, target: Any) -> None:
        self.target = target

    @property
    def name(self) -> str:
        return artifact_of(self.target).name

    def operands(self, call: Call) -> Collection[Slot] | None:
        """The arguments that are not needed to compile. None if the call returns a kernel, and launches nothing."""
        return call.keys()

    def outline(self, call: Call, may_compile: bool) -> Outline:
        """It never tunes. `may_compile` says that the call will be made, with these sizes."""
        if any(isinstance(slot, str) for slot in call):
            raise TypeError("a kernel takes no keyword arguments")
        return self.settle(call)

    def settle(self, call: Call) -> Outline:
        """For a real call: that of the very kernel that it will launch."""
        return Outline.of(artifact_of(self.target), positional)

    def sample(self) -> tuple[Outline, Call, Call]:
        """For `custom_op`: an outline, a call with every argument that the operator may have, and their defaults."""
        outline = self.settle({})
        return outline, dict.fromkeys(range(len(outline.plan["params"]) - len(outline.plan["outputs"]))), {}

    def __call__(self, call: Call) -> Any:
        return self.target(*positional(call), **keywords(call))


def positional(call: Call) -> list[Any]:
    return [value for slot, value in call.items() if isinstance(slot, int)]


def keywords(call: Call) -> dict[str, Any]:
    return {slot: value for slot, value in call.items() if isinstance(slot, str)}


def artifact_of(kernel: Any) -> Artifact:
    """Accepts what `tilelang.compile` returns, too."""
    found = getattr(getattr(getattr(kernel, "adapter", None), "kernel", kernel), "artifact", None)
    if not isinstance(found, Artifact):
        raise TypeError(f"an operator needs a kernel compiled by tilelang-cutedsl, not a {type(kernel).__name__}")
    return found
