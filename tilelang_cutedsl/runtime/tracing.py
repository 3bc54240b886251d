"""What torch.compile traces in place of a call of a kernel, or of a function that chooses one.

Dynamo inlines `trace`. At `comptime` it runs `_decide` as plain Python, on what it knows of the arguments. That
compiles the kernel and defines an operator for such calls, and the rest of `trace` puts the operator in the graph.
"""

from __future__ import annotations

import hashlib
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch._dynamo import variables
from torch._dynamo.comptime import comptime
from torch._dynamo.guards import GuardBuilder, install_guard

from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.runtime import operation, rehearsal
from tilelang_cutedsl.runtime.callee import Call, Callee, Outline, Slot
from tilelang_cutedsl.support.names import identifier

_NAMESPACE = "tilelang_cutedsl"
_CAN_TRACE = torch.__version__ >= "2.8"
_library = torch.library.Library(_NAMESPACE, "FRAGMENT")


class _Step:
    """What stands for one kind of call. It never changes, so Dynamo's guards on it hold."""

    def __init__(
        self, op: Any = None, passed: str = "", outputs: int = 0, result: Any = None, refusal: str = ""
    ) -> None:
        self.op, self.result, self.refusal = op, result, refusal
        self.passed = passed
        """A 1 for each argument that the operator takes. Dynamo might make a symbol of a number."""
        self.outputs = {0: "none", 1: "one"}.get(outputs, "several")


_steps = types.SimpleNamespace(outside=_Step(refusal="the call could not be traced"))
_names: dict[Any, str] = {}
_latest = threading.local()


def trace(kind: type[Callee], target: Any, plain: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """`plain(target, *args, **kwargs)` is the call that this stands for."""
    if not _CAN_TRACE:
        return torch.compiler.disable(plain)(target, *args, **kwargs)
    step = _step_for(kind, target, plain, _taken_apart(args), _taken_apart(kwargs))
    if step.refusal:
        torch._dynamo.graph_break(msg=step.refusal)
        return torch.compiler.disable(plain)(target, *args, **kwargs)
    if step.op is None:
        return step.result
    values = (*args, *kwargs.values())
    result = step.op(*[values[at] for at in range(len(values)) if step.passed[at] == "1"])
    return result if step.outputs == "one" else [] if step.outputs == "none" else list(result)


def _step_for(kind: Any, target: Any, plain: Any, args: Any, kwargs: Any) -> _Step:
    comptime(_decide)
    return getattr(_steps, _tilelang_cutedsl_step())


@torch.compiler.assume_constant_result
def _tilelang_cutedsl_step() -> str:
    """Dynamo leaves this name among the user's globals."""
    return vars(_latest).pop("name", "outside")


def _taken_apart(value: Any) -> Any:
    """Records count by their fields, since each call may make a new one. Reading them here gives the guards."""
    if isinstance(value, dict):
        return "dict", None, [(key, _taken_apart(item)) for key, item in value.items()]
    if isinstance(value, (tuple, list)):
        return "sequence", type(value), [_taken_apart(item) for item in value]
    if not isinstance(value, (torch.Tensor, type)) and hasattr(type(value), "__dataclass_fields__"):
        fields = type(value).__dataclass_fields__
        return "record", type(value), [(name, _taken_apart(getattr(value, name))) for name in fields]
    return "leaf", None, value


def _decide(context: Any) -> None:
    def local(name: str) -> Any:
        return _value_of(context.get_local(name)._i_will_not_complain_if_bc_breaks_VariableTracker())  # noqa: SLF001

    try:
        _never_compile(local("plain"))
        call = {**dict(enumerate(_put_together(local("args")))), **_put_together(local("kwargs"))}
        _latest.name = _name_of_step(local("kind")(local("target")), call)
    except Exception as error:  # Outside the graph the call either works, or raises this as itself.
        reason = f"{type(error).__name__}: {error}"
        _latest.name = _keep(reason, "refusal", lambda _: _Step(refusal=reason))


def _never_compile(function: Any) -> None:
    """After a graph break, Dynamo would compile the call's own frame, again for each kernel and shape."""
    from torch._dynamo.eval_frame import set_code_exec_strategy
    from torch._dynamo.types import FrameAction, FrameExecStrategy

    set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def _value_of(variable: Any) -> Any:
    variable = variable.realize()
    if isinstance(variable, variables.SymNodeVariable):
        return variable.sym_num
    if isinstance(variable, variables.TensorVariable) and issubclass(variable.python_type(), torch.Tensor):
        return variable.as_proxy().node.meta["example_value"]
    if isinstance(variable, (variables.TupleVariable, variables.ListVariable)):
        return [*map(_value_of, variable.items)]
    if isinstance(variable, variables.UserDefinedObjectVariable) and variable.source is not None:
        install_guard(variable.source.make_guard(GuardBuilder.ID_MATCH))
        return variable.value
    if not variable.is_python_constant():
        raise UnsupportedError(f"an argument of type {variable.python_type_name()} cannot be part of a graph")
    return variable.as_python_constant()


def _put_together(parts: Any) -> Any:
    match parts:
        case "dict", _, items:
            return {key: _put_together(item) for key, item in items}
        case "sequence", kind, items:
            return getattr(kind, "_make", kind)(map(_put_together, items))
        case "record", kind, fields:
            record = object.__new__(kind)
            for name, item in fields:
                object.__setattr__(record, name, _constant(_put_together(item)))
            return record
    return parts[2]


def _constant(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        raise UnsupportedError("a tensor is given where the kernel's function takes a compile-time value")
    if isinstance(value, (tuple, list)):
        return getattr(type(value), "_make", type(value))(map(_constant, value))
    return {key: _constant(item) for key, item in value.items()} if type(value) is dict else operation.constant(value)


def _name_of_step(callee: Callee, call: Call) -> str:
    operands = callee.operands({slot: rehearsal.present(value) for slot, value in call.items()})
    passed = [slot for slot, value in call.items() if slot in (operands or ()) and _can_be_passed(value)]
    call = {slot: value if slot in passed else _constant(value) for slot, value in call.items()}
    if operands is None:
        kernel = callee(call)
        return _keep(id(kernel), "kernel", lambda _: _Step(result=kernel))
    outline = operation.outline_of(callee, call)
    _require_visible_effects(callee, outline, call)
    tensors = [slot for slot in passed if isinstance(call[slot], torch.Tensor)]
    outputs = len(outline.plan["outputs"])
    # torch drops an operator that has no effect, though it may print or assert.
    mutated = operation.written_by(outline, call) or ([] if outputs else tensors)
    types = [f"Tensor{f'(a{at}!)' * (s in mutated)}" if s in tensors else "Scalar" for at, s in enumerate(passed)]
    schema = f"({', '.join(f'{kind} arg{at}' for at, kind in enumerate(types))}) -> ({', '.join(['Tensor'] * outputs)})"
    form = {slot: None if slot in passed else value for slot, value in call.items()}

    def define(name: str) -> _Step:
        implementation = operation.Operation(callee, operands, mutated, outputs)
        _library.define(name + schema, tags=(torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag))
        _library.impl(name, _filling(form, passed, implementation.run), "CompositeExplicitAutograd")
        _library.impl(name, torch.library.fallthrough_kernel, "Autograd")  # As in eager mode, autograd sees nothing.
        torch.library.register_fake(f"{_NAMESPACE}::{name}", _filling(form, passed, implementation.fake), lib=_library)
        op = getattr(getattr(torch.ops, _NAMESPACE), name).default
        return _Step(op, "".join("01"[slot in passed] for slot in call), outputs)

    # torch's caches outlive the process, and know an operator by its name alone.
    sizes = outline.sizes or outline.plan
    promise = ascii([schema, passed, form, sizes["symbols"], [sizes["params"][index] for index in sizes["outputs"]]])
    digest = hashlib.sha256(promise.encode() + outline.code).hexdigest()[:12]
    key = id(callee.target), promise, *(value if _is_hashable(value) else ascii(value) for value in form.values())
    return _keep(key, f"{identifier(callee.name, ascii_only=True)}_{digest}", define)


def _can_be_passed(value: Any) -> bool:
    if type(value) is int:
        return -(2**63) <= value < 2**63
    return isinstance(value, (torch.Tensor, torch.SymInt, torch.SymFloat, torch.SymBool, float, bool))


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _require_visible_effects(callee: Callee, outline: Outline, call: Call) -> None:
    """torch reorders operators and reuses memory by what their arguments say."""
    given = [(param, call[slot]) for slot, param in outline.parameters(call).items() if call[slot] is not None]
    if outline.follows_addresses:
        raise UnsupportedError(f"`{callee.name}` makes pointers from numbers, so torch cannot see what it touches")
    for param, value in given:
        if param["kind"] in ("tensor", "pointer") and not isinstance(value, torch.Tensor):
            raise UnsupportedError(f"`{callee.name}` is given an address for {param['name']!r}, and not a tensor")
    if not outline.plan["outputs"] and not any(isinstance(value, torch.Tensor) for _, value in given):
        raise UnsupportedError(f"`{callee.name}` neither takes nor returns a tensor, so torch would drop it")


def _filling(form: Mapping[Slot, Any], passed: list[Slot], function: Callable[[Call], Any]) -> Callable[..., Any]:
    return lambda *values: function({**form, **dict(zip(passed, values, strict=True))})


def _keep(key: Any, wanted: str, make: Callable[[str], _Step]) -> str:
    """The name of the step for `key`. Dynamo compiles under a lock."""
    if key not in _names:
        name = wanted if not hasattr(_steps, wanted) else f"{wanted}_{len(_names)}"
        setattr(_steps, name, make(name))
        _names[key] = name
    return _names[key]
