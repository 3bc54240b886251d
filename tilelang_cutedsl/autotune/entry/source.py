"""The user's kernel function, as a source of candidates."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tilelang_cutedsl import options
from tilelang_cutedsl.autotune import keys
from tilelang_cutedsl.autotune.entry import first_launch
from tilelang_cutedsl.autotune.trial import CandidateError
from tilelang_cutedsl.autotune.tuner import Winner
from tilelang_cutedsl.compat.tilelang.backends import BackendContext
from tilelang_cutedsl.compat.tilelang.jit import JITImpl, launch_parameters
from tilelang_cutedsl.compat.tilelang.kernels import normalize_pass_configs, parameters_of
from tilelang_cutedsl.compat.tilelang.tuner import PASS_CONFIGS, TensorSupplyType, get_tensor_supply
from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.integration import postproc, targets
from tilelang_cutedsl.integration.kernel import CuTeDSLKernel, make_program


@dataclass(frozen=True)
class Source:
    function: Callable[..., Any]
    """Jitted, or a plain function that returns a PrimFunc."""
    context: BackendContext
    out_idx: Any = None
    pass_configs: Mapping[Any, Any] | None = None
    compile_flags: Any = None

    @classmethod
    def of_jit(cls, jit: JITImpl, context: BackendContext) -> Source:
        return cls(jit, context, jit.out_idx, jit.pass_configs, jit.compile_flags)

    @property
    def arch(self) -> str:
        return targets.arch_of(self.context)

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        function = self.function
        return (function.signature if isinstance(function, JITImpl) else inspect.signature(function)).parameters

    @property
    def runtime_parameters(self) -> Mapping[str, Any]:
        """An eager function's tensors and scalars, each with its buffer or variable. A lazy function has none."""
        is_eager = isinstance(self.function, JITImpl) and self.function.mode != "lazy"
        return launch_parameters(self.function) if is_eager else {}

    def is_float_scalar(self, name: str) -> bool:
        parameter = self.runtime_parameters.get(name)
        return isinstance(parameter, tvm.tirx.Var) and "float" in str(parameter.dtype)

    def identity(self, *callbacks: Any) -> Any:
        settings = [self.out_idx, normalize_pass_configs(self.pass_configs), self.compile_flags]
        return {"function": keys.normalize(self.function), "rest": keys.digest(keys.normalize([settings, callbacks]))}

    def name_arguments(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Without defaults. An eager function also takes keywords that name its `T.const` sizes."""
        names = [name for name, each in self.parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        names += [f"args[{index}]" for index in range(len(names), len(args))]
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def defaults(self) -> dict[str, Any]:
        return {name: each.default for name, each in self.parameters.items() if each.default is not each.empty}

    def program(self, args: Sequence[Any], kwargs: Mapping[str, Any], config: Mapping[str, Any]) -> Program:
        define = self.function.get_tir if isinstance(self.function, JITImpl) else self.function
        try:
            func = define(*args, **kwargs, **{name: config[name] for name in config if name != PASS_CONFIGS})
        except Exception as error:
            raise CandidateError("rejected", f"{type(error).__name__}: {error}") from None
        if not isinstance(func, tvm.tirx.PrimFunc):
            raise TypeError(f"the function to tune must return a PrimFunc, not {type(func).__name__}")
        pass_configs = {**(self.pass_configs or {}), **(config.get(PASS_CONFIGS) or {})}
        return make_program(func, self.arch, self.out_idx, pass_configs or None, self.compile_flags)

    def kernel(self, winner: Winner) -> CuTeDSLKernel:
        """A new object, since the cache's may be the winner of another tuning too."""
        result = winner.result
        postproc.warn_if_changed(winner.program)
        result.kernel = CuTeDSLKernel(winner.program, winner.artifact, self.context)
        if options.tune_everything():
            first_launch.attach(result.kernel)
        result.kernel.update_tuner_result(result.latency_ms, dict(result.config), result.reference_ms)
        result.kernel.tuning = result
        return result.kernel


def input_names(program: Program) -> list[str]:
    func = program.func
    params = [param for index, param in enumerate(func.params) if index not in program.out_idx]
    return [str(func.buffer_map[param].name if param in func.buffer_map else param.name) for param in params]


class Supply:
    """Inputs as TileLang's tuner finds them: declared, from `supply_prog`, or random. They are made once per shape."""

    def __init__(self, declared: Sequence[Any] | None, supply_prog: Any, kind: TensorSupplyType, card: Any) -> None:
        self._declared, self._supply_prog, self._kind, self._card = declared, supply_prog, kind, card
        self._made: dict[Any, list[Any]] = {}

    def identity(self) -> dict[str, str]:
        """Where a kernel's shapes are dynamic, `supply_prog` alone says what size of problem it is tuned for."""
        is_used = self._declared is None and self._supply_prog is not None
        return {"supply_prog": keys.code_and_sizes(self._supply_prog)} if is_used else {}

    def family(self, program: Program) -> Any:
        if self._declared is not None:
            return None
        return tuple((str(param.dtype), *map(str, param.shape)) for param in _input_params(program))

    def inputs(self, program: Program) -> list[Any]:
        if (family := self.family(program)) not in self._made:
            device = self._card.torch_device
            # The caller's random numbers must not depend on whether there was a record.
            with torch.random.fork_rng([device.index] if device.type == "cuda" else []):
                self._made[family] = [self._on_card(value) for value in self._make(program)]
        return self._made[family]

    def _make(self, program: Program) -> Sequence[Any]:
        if self._declared is not None:
            return self._declared
        params = _input_params(program)
        if self._supply_prog is not None:
            return self._supply_prog(params)
        for name, param in zip(input_names(program), params, strict=True):
            if not param.shape or not all(isinstance(size, int) for size in param.shape):
                raise ValueError(
                    f"cannot make up a value for {name!r} to tune `{program.name}` on, since it is "
                    f"{'of dynamic shape' if param.shape else 'a scalar'}. Call it `with set_autotune_inputs(...)`, "
                    "or give a supply_prog."
                )
        return [*map(get_tensor_supply(self._kind), params)]

    def _on_card(self, value: Any) -> Any:
        device = self._card.torch_device
        stays = not keys.is_tensor(value) or value.device == device or (value.is_cpu and value.is_pinned())
        return value if stays else value.to(device)


def _input_params(program: Program) -> list[Any]:
    return [param for index, param in enumerate(parameters_of(program.func)) if index not in program.out_idx]
