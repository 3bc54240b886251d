"""TILELANG_CUTEDSL_TUNE: a kernel's first launch searches the compiler's own choices, on its own arguments."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from tilelang_cutedsl import options
from tilelang_cutedsl.autotune import keys, knobs, tuner
from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.autotune.task import Candidate, Settings, Task
from tilelang_cutedsl.autotune.trial import TuningError
from tilelang_cutedsl.errors import ArgumentError, BackendWarning, LaunchError, SetupError
from tilelang_cutedsl.integration.kernel import Adapter, CuTeDSLKernel

_SETTINGS = Settings(strategy="one_at_a_time", timeout=10, verbose=False)


def attach(kernel: CuTeDSLKernel) -> None:
    kernel.launch_through(FirstLaunch(kernel))


class FirstLaunch:
    """Stands in for a kernel's launcher until there is a winner. Whatever goes wrong, the default build is right."""

    def __init__(self, kernel: CuTeDSLKernel) -> None:
        self._kernel = kernel
        self._launch: Callable[..., Any] = kernel.torch_function
        self._is_due = True
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args)
        if self._is_due:
            with self._lock:
                if self._is_due:
                    self._try_tuning(args)
        return self._launch(*args)

    def _try_tuning(self, args: tuple[Any, ...]) -> None:
        if any(keys.is_tensor(value) and not value.numel() for value in args):
            return  # A call with no tokens says nothing about speed.
        task, winner = self._task(args), None
        try:
            if task is not None and (winner := self._recorded_by_an_earlier_release(task)):
                pass
            elif task is not None and task.card is not None and task.card.is_capturing():
                if (winner := tuner.recall(task)) is None:
                    return
            elif task is not None:
                winner = tuner.recall(task) if options.strict() else tuner.find_winner(task)
        except (ArgumentError, LaunchError, OSError, SetupError, TuningError, torch.OutOfMemoryError) as error:
            message = f"`{self._kernel.program.name}` keeps its default build, since tuning it failed: {error}"
            warnings.warn(message, BackendWarning, stacklevel=1)
        kernel = self._kernel
        # Unless the default build ran too, nothing vouches for the winner's bits.
        if winner and any(trial.index == 0 and trial.ok for trial in winner.result.trials):
            kernel.use_adapter(Adapter(winner.program, winner.artifact))
            kernel.compiler_tuning = winner.result
            self._launch = kernel.torch_function
        kernel.launch_through(self._launch)
        self._is_due = False

    def _recorded_by_an_earlier_release(self, task: Task) -> tuner.Winner | None:
        tasks = (replace(task, code={"program": former.key}) for former in self._kernel.program.identity.former_keys())
        return next(filter(None, map(tuner.recall, tasks)), None)

    def _task(self, args: tuple[Any, ...]) -> Task | None:
        program, built = self._kernel.program, self._kernel.adapter.kernel
        space = knobs.space_for(program, built.artifact)
        if len(space) == 1:
            return None
        names = [parameter.name for parameter in built.parameters if not parameter.output]
        return Task(
            name=program.name,
            arch=program.options.arch,
            card=cards.holding(args),
            space=space,
            settings=_SETTINGS,
            code={"program": program.key},
            arguments={name: _roughly(value) for name, value in zip(names, args, strict=False)},
            prepare=lambda config: Candidate(knobs.applied(program, config), lambda: args),
            defends_default=True,
        )


def _roughly(value: Any) -> Any:
    """The program's key has the static sizes. A first call seldom has the same dynamic ones twice."""
    if keys.is_tensor(value):
        return [keys.bucket_of(size, "pow2") for size in value.shape]
    return type(value).__name__
