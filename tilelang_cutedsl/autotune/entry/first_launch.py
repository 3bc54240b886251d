"""TILELANG_CUTEDSL_TUNE: a kernel's first launch at each size searches the compiler's own choices, on its arguments."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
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
    """Stands in for a kernel's launcher, and steps aside once a kernel of fixed sizes has its winner.

    Whatever goes wrong, the default build is right.
    """

    def __init__(self, kernel: CuTeDSLKernel) -> None:
        self._kernel, self._default = kernel, kernel.adapter.kernel
        self._default_launch: Callable[..., Any] = kernel.torch_function
        self._launches: dict[int, Callable[..., Any]] = {}
        """By bucket."""
        self._first_winner: Callable[..., Any] | None = None
        inputs = [parameter for parameter in self._default.parameters if not parameter.output]
        self._names = [parameter.name for parameter in inputs]
        self._dynamic = [place for place, each in enumerate(inputs) if any(isinstance(n, str) for n in each.shape)]
        self._lock = threading.Lock()

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(self.__call__)(*args)
        bucket = self._bucket(args)
        if bucket not in self._launches:
            with self._lock:
                if bucket not in self._launches:
                    self._try_tuning(bucket, args)
        return (self._launches.get(bucket) or self._first_winner or self._default_launch)(*args)

    def _bucket(self, args: Sequence[Any]) -> int:
        """It doubles with the first tensor of a dynamic size, which as a rule has a row for each token."""
        for place in self._dynamic:
            if place < len(args) and isinstance(args[place], torch.Tensor):
                return int(args[place].numel() - 1).bit_length()
        return 0

    def _try_tuning(self, bucket: int, args: tuple[Any, ...]) -> None:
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
        kernel, launch = self._kernel, self._default_launch
        # Unless the default build ran too, nothing vouches for the winner's bits.
        if winner and any(trial.index == 0 and trial.ok for trial in winner.result.trials):
            kernel.use_adapter(Adapter(winner.program, winner.artifact))
            kernel.compiler_tuning = winner.result
            launch = kernel.torch_function
            self._first_winner = self._first_winner or launch
        elif options.strict():
            launch = self._first_winner or launch
        self._launches[bucket] = launch
        kernel.launch_through(self if self._dynamic and task is not None else launch)

    def _recorded_by_an_earlier_release(self, task: Task) -> tuner.Winner | None:
        program = self._kernel.program
        space = knobs.space_for(program, self._default.artifact, knobs.RELEASED)
        former = [each.key for each in program.identity.former_keys()]
        former += [program.key] * (space.identity() != task.space.identity())
        return next(filter(None, (tuner.recall(replace(task, code={"program": k}, space=space)) for k in former)), None)

    def _task(self, args: tuple[Any, ...]) -> Task | None:
        program, artifact = self._kernel.program, self._default.artifact
        space = knobs.space_for(program, artifact)
        if len(space) == 1:
            return None
        return Task(
            name=program.name,
            arch=program.options.arch,
            card=cards.holding(args),
            space=space,
            settings=_SETTINGS,
            code={"program": program.key},
            arguments={name: _roughly(value) for name, value in zip(self._names, args, strict=False)},
            prepare=lambda config: Candidate(knobs.applied(program, config), lambda: args),
            defends_default=True,
        )


def _roughly(value: Any) -> Any:
    """The program's key has the static sizes. A first call seldom has the same dynamic ones twice."""
    if keys.is_tensor(value):
        return [keys.bucket_of(size, "pow2") for size in value.shape]
    return type(value).__name__
