"""Launches two builds of a kernel on the same memory, and says how far what they wrote agrees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from benchmarks.results import DIFFERS, IDLE, NO_EVIDENCE, SAME_BITS, WITHIN_TOLERANCE, Record


class Tolerance(NamedTuple):
    """Bounds on errors, each relative to its element's value or to the tensor's typical value if that is larger."""

    root_mean_square: float
    worst: float


# Another order of summing moves a few elements by a step. One term lost of 16,384 moves all of them, by 8e-3.
TOLERANCES = {
    torch.float32: Tolerance(2e-5, 2e-4),
    torch.float16: Tolerance(5e-4, 5e-3),
    torch.bfloat16: Tolerance(2e-3, 2e-2),
    torch.float8_e4m3fn: Tolerance(2e-3, 0.13),
}
_MASK = 1e8  # attention kernels write -2**30 for minus infinity
_UNWRITTEN = 0xFF
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_TRIES_TO_GET_THE_SAME_BLOCKS = 4


class Snapshot:
    """A copy of all the memory behind some tensors. Restoring it in place keeps their addresses and overlaps."""

    def __init__(self, values: Sequence[Any]) -> None:
        tensors = [value for value in values if isinstance(value, torch.Tensor)]
        self._live = {_address(tensor): _bytes_behind(tensor) for tensor in tensors}
        self._saved = {address: live.clone() for address, live in self._live.items()}

    def restore(self) -> None:
        for address, saved in self._saved.items():
            self._live[address].copy_(saved)

    def forget_unchanged(self) -> None:
        self._saved = {key: saved for key, saved in self._saved.items() if not torch.equal(saved, self._live[key])}

    def of(self, tensor: torch.Tensor) -> torch.Tensor:
        """What `tensor` held."""
        storage = self._saved[_address(tensor)].untyped_storage()
        return tensor.new_empty(0).set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())

    def differs_around(self, other: Snapshot, tensors: Sequence[torch.Tensor]) -> bool:
        """Whether the two differ in a byte that belongs to none of the tensors."""
        for address, saved in self._saved.items():
            differing = saved != other._saved[address]
            for tensor in tensors:
                if _address(tensor) == address:
                    size = tensor.element_size()
                    strides = [stride * size for stride in tensor.stride()]
                    differing.as_strided((*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size).zero_()
            if differing.any():
                return True
        return False


@dataclass(frozen=True)
class Launch:
    result: Any
    memory: Snapshot
    tensors: dict[int, torch.Tensor]
    """By parameter, as the launch left them."""


def compare(
    ours: Callable[..., Any],
    theirs: Callable[..., Any],
    args: Sequence[Any],
    names: Sequence[str],
    outputs: Sequence[int],
    rounds_inside: bool = False,
    without_rewrites: Callable[[], Callable[..., Any]] | None = None,
) -> tuple[Any, Record]:
    """Our kernel's result, and a verdict. The arguments are left as our kernel wrote them.

    `names` are the parameters', and `outputs` the places of those that a call allocates and returns.
    `without_rewrites` builds ours with no optional pass. It is asked for if the two backends' bits differ.
    """
    inputs = [place for place in range(len(names)) if place not in outputs]
    given = {place: arg for place, arg in zip(inputs, args, strict=True) if isinstance(arg, torch.Tensor)}
    before = Snapshot(args)

    def launch(kernel: Callable[..., Any]) -> Launch:
        result, memory = _launch_on_marked_outputs(kernel, args, before), Snapshot(args)
        tensors = {place: memory.of(tensor) for place, tensor in given.items()}
        return Launch(result, memory, tensors | dict(zip(outputs, as_tensors(result), strict=True)))

    def judge(one: Launch, other: Launch) -> Record:
        initial = {place: before.of(tensor) for place, tensor in given.items()}
        parts = [
            _judge(names[place], one.tensors[place], tensor, initial.get(place), rounds_inside)
            for place, tensor in sorted(other.tensors.items())
        ]
        if one.memory.differs_around(other.memory, list(given.values())):
            parts.append({"verdict": DIFFERS, "detail": "memory beside an argument differs"})
        return _combine(parts)

    first, second, mine = launch(theirs), launch(theirs), launch(ours)
    verdict = judge(mine, first)
    if verdict["verdict"] in (DIFFERS, WITHIN_TOLERANCE):
        verdict["cuda_with_itself"] = judge(second, first)["verdict"]
    if without_rewrites and verdict.get("cuda_with_itself") == SAME_BITS:
        plain, plain_again, mine = launch(without_rewrites()), launch(without_rewrites()), launch(ours)
        if judge(plain_again, plain)["verdict"] == SAME_BITS != judge(mine, plain)["verdict"]:
            verdict.update(verdict=DIFFERS, detail=f"the optional passes change its bits. {verdict.get('detail', '')}")
    return mine.result, verdict


def as_tensors(result: Any) -> list[torch.Tensor]:
    return [result] if isinstance(result, torch.Tensor) else list(result or ())


def _launch_on_marked_outputs(kernel: Callable[..., Any], args: Sequence[Any], before: Snapshot) -> Any:
    """A kernel allocates its own outputs. Marking and freeing them makes torch hand it the marked blocks next time.

    So an element that it leaves out shows, even where the block last held the right answer.
    """
    marked: list[int] = []
    for _ in range(_TRIES_TO_GET_THE_SAME_BLOCKS):
        before.restore()
        result = kernel(*args)
        if list(map(_address, as_tensors(result))) == marked:
            return result
        marked = [_address(_bytes_behind(output).fill_(_UNWRITTEN)) for output in as_tensors(result)]
        del result
    before.restore()
    return kernel(*args)


def _judge(name: str, ours: torch.Tensor, theirs: torch.Tensor, initial: torch.Tensor | None, rounds: bool) -> Record:
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        shapes = [f"{tensor.dtype}{list(tensor.shape)}" for tensor in (ours, theirs)]
        return {"verdict": DIFFERS, "detail": f"{name} is {shapes[0]} here and {shapes[1]} under the CUDA backend"}
    ours, theirs = _real(ours), _real(theirs)
    initial = (
        torch.full_like(_bits(theirs), -1 if theirs.element_size() > 1 else _UNWRITTEN) if initial is None else initial
    )
    differing = _bits(ours) != _bits(theirs)
    written = differing | (_bits(theirs) != _bits(_real(initial)))
    if not (count := int(written.count_nonzero())):
        return {"verdict": IDLE}
    if differing.any():
        tolerance = TOLERANCES.get(torch.float16 if rounds and ours.dtype == torch.float32 else ours.dtype)
        verdict = _judge_values(name, ours, theirs, written, differing, tolerance)
    else:
        verdict = {"verdict": SAME_BITS}
    if verdict["verdict"] != DIFFERS and theirs.is_floating_point():
        overflowed = int((written & ~(theirs.float() < torch.inf)).count_nonzero())
        if 2 * overflowed > count:
            return {"verdict": NO_EVIDENCE, "detail": f"{name} is mostly NaN or infinite under both backends"}
    return verdict


def _judge_values(
    name: str,
    ours: torch.Tensor,
    theirs: torch.Tensor,
    written: torch.Tensor,
    differing: torch.Tensor,
    tolerance: Tolerance | None,
) -> Record:
    count = int(written.count_nonzero())
    share = f"{int(differing.count_nonzero())} of {count} written elements differ"
    if tolerance is None:
        place = tuple(differing.nonzero()[0].tolist())
        values = f"{ours[place].item()} here and {theirs[place].item()} under the CUDA backend"
        return {"verdict": DIFFERS, "detail": f"{name}{list(place)} is {values}; {share}"}
    a, b = ours.float(), theirs.float()
    ordinary = written & (b.abs() < _MASK)
    typical = (b.where(ordinary, 0).square().sum() / ordinary.count_nonzero().clamp(min=1)).sqrt()
    errors = ((a - b).abs() / b.abs().maximum(typical)).nan_to_num(torch.inf, torch.inf)
    errors = errors.where(differing & (a != b) & ~(a.isnan() & b.isnan()), 0)
    found = Tolerance(float((errors.square().sum() / count).sqrt()), float(errors.max()))
    figures = {"error": found.root_mean_square, "worst": found.worst}
    if found.root_mean_square <= tolerance.root_mean_square and found.worst <= tolerance.worst:
        return {"verdict": WITHIN_TOLERANCE, **figures}
    place = tuple(int(index) for index in torch.unravel_index(errors.argmax(), errors.shape))
    detail = (
        f"{name}{list(place)} is {float(a[place]):.7g} here and {float(b[place]):.7g} under the CUDA backend; {share}, "
        f"by {found.root_mean_square:.1e} in root mean square and {found.worst:.1e} at worst, "
        f"against bounds of {tolerance.root_mean_square:g} and {tolerance.worst:g}"
    )
    return {"verdict": DIFFERS, "detail": detail}


def _combine(parts: Sequence[Record]) -> Record:
    order = (DIFFERS, NO_EVIDENCE, WITHIN_TOLERANCE, SAME_BITS, IDLE)
    verdict = min((part["verdict"] for part in parts), key=order.index, default=IDLE)
    alike = [part for part in parts if part["verdict"] == verdict]
    if verdict == WITHIN_TOLERANCE:
        return {"verdict": verdict, **{name: max(part[name] for part in alike) for name in ("error", "worst")}}
    detail = ". ".join(part["detail"] for part in alike if "detail" in part)
    return {"verdict": verdict, **({"detail": detail} if detail else {})}


def _real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.atleast_1d(torch.view_as_real(tensor) if tensor.is_complex() else tensor.detach())


def _bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view(_INTEGERS[tensor.element_size()])


def _address(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _bytes_behind(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
