"""A launcher that checks its first call."""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from tilelang_cutedsl import runtime
from tilelang_cutedsl.analysis import summary
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.driver.stages import Compilation
from tilelang_cutedsl.errors import BackendWarning, MismatchError
from tilelang_cutedsl.integration import reference
from tilelang_cutedsl.integration.checker.comparison import compare
from tilelang_cutedsl.integration.checker.copies import copy_tensors, rest_of_storage

_log = logging.getLogger("tilelang.cutedsl")

_OTHER_CAUSES = "A race in the kernel, or a read of memory that nothing has written, also shows as a difference."
_TIMING = "It uses the values that atomics return, so two right runs may differ."


class CheckedLaunch:
    """Stands in for `kernel.launch`. The caller's tensors are written once, and by our kernel."""

    def __init__(self, program: Program, kernel: runtime.Kernel, only_warn: bool = False) -> None:
        self._program, self._launch, self._only_warn = program, kernel.launch, only_warn
        self._parameters = kernel.parameters
        self._inputs = [index for index, param in enumerate(self._parameters) if not param.output]
        self._is_due = True
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args)
        if self._is_due and len(args) == len(self._inputs):
            with self._lock:
                if self._is_due:
                    return self._first_call(args)
        return self._launch(*args)

    def _first_call(self, args: tuple[Any, ...]) -> Any:
        given = dict(zip(self._inputs, args, strict=True))
        tensors = self._tensors(given)
        devices = {tensor.device for tensor in tensors.values() if tensor.is_cuda}
        if _is_capturing(devices):
            self._warn_unchecked("a CUDA graph is being captured; its first launch outside a capture will be")
            return self._launch(*args)
        facts = Compilation(self._program.func, self._program.options, self._program.out_idx).facts
        if any(map(summary.treats_addresses_as_numbers, facts)) or self._has_bare_address(given, tensors):
            return self._give_up("it reaches memory through addresses, so there are no tensors to copy", args)
        _wait_for(devices)
        try:
            copies = copy_tensors(tensors)
        except RuntimeError as error:
            return self._give_up(f"its arguments could not be copied: {error}", args)
        result = self._launch(*args)
        outputs = dict(zip(self._program.out_idx, result if isinstance(result, list) else [result], strict=True))
        devices |= {tensor.device for tensor in outputs.values() if tensor.is_cuda}
        _wait_for(devices)
        ours = tensors | outputs
        written = [tensor for index, tensor in ours.items() if self._parameters[index].written]
        if not written or any(tensor.numel() for tensor in written):  # a call with no tokens proves nothing
            self._is_due = False
            if (theirs := self._repeat(given, copies, outputs, devices)) is not None:
                self._report(ours, theirs, any(map(summary.depends_on_timing, facts)))
        return result

    def _tensors(self, given: Mapping[int, Any]) -> dict[int, Any]:
        tensors = {}
        for index, value in given.items():
            kind = self._parameters[index].kind
            if kind in ("tensor", "pointer") and hasattr(value, "__dlpack__"):
                tensor = value.detach() if isinstance(value, torch.Tensor) else torch.from_dlpack(value)
                tensors[index] = rest_of_storage(tensor) if kind == "pointer" else tensor
        return tensors

    def _has_bare_address(self, given: Mapping[int, Any], tensors: Mapping[int, Any]) -> bool:
        pointers = (index for index in given if self._parameters[index].kind == "pointer")
        return any(index not in tensors and given[index] for index in pointers)

    def _repeat(
        self, given: Mapping[int, Any], copies: dict[int, Any], outputs: Mapping[int, Any], devices: set[Any]
    ) -> dict[int, Any] | None:
        """The CUDA backend's outputs start as copies of ours, so the parts that no kernel writes are equal."""
        try:
            kernel = reference.kernel_with_cuda(self._program)
            theirs = copies | copy_tensors(outputs)
            kernel(*(theirs[i] if i in theirs else given[i] for i in range(len(self._parameters))))
        except Exception as error:
            self._warn_unchecked(f"the CUDA backend cannot compile or launch it: {_summary(error)}")
            return None
        _wait_for(devices)
        return theirs

    def _report(self, ours: Mapping[int, Any], theirs: Mapping[int, Any], depends_on_timing: bool) -> None:
        lines = [
            f"  argument {self._parameters[index].name!r} {difference}"
            for index in sorted(ours)
            if (difference := compare(ours[index], theirs[index], self._parameters[index].dtype))
        ]
        if not lines:
            _log.info("Kernel `%s` agrees with the CUDA backend", self._program.name)
            return
        heading = f"{self._program.signature()} differs from the CUDA backend:"
        message = "\n".join([heading, *lines, _TIMING if depends_on_timing else _OTHER_CAUSES])
        if not (self._only_warn or depends_on_timing):
            raise MismatchError(message)
        warnings.warn(message, BackendWarning, stacklevel=4)

    def _give_up(self, reason: str, args: tuple[Any, ...]) -> Any:
        result = self._launch(*args)  # first, so that a call with a bad argument does not use up the check
        self._is_due = False
        self._warn_unchecked(reason)
        return result

    def _warn_unchecked(self, reason: str) -> None:
        warnings.warn(f"{self._program.signature()} was not verified: {reason}", BackendWarning, stacklevel=2)


def _in_use(devices: set[Any]) -> set[Any]:
    """With no tensor on a GPU, a launch goes to the current device."""
    return devices or ({torch.cuda.current_device()} if torch.cuda.is_available() else set())


def _is_capturing(devices: set[Any]) -> bool:
    for device in _in_use(devices):
        with torch.cuda.device(device):
            if torch.cuda.is_current_stream_capturing():
                return True
    return False


def _wait_for(devices: set[Any]) -> None:
    """Host-mapped tensors are copied and compared outside the stream's order."""
    for device in _in_use(devices):
        torch.cuda.current_stream(device).synchronize()


def _summary(error: Exception) -> str:
    """A failure of nvcc comes with the whole source."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line for line in lines if "error:" in line), lines[0]).strip()
