"""The names that users' programs and edited modules rely on, each with its parameters."""

import dataclasses
import inspect
import sys
from inspect import Parameter

import tilelang_cutedsl
from tilelang_cutedsl import autotune, runtime
from tilelang_cutedsl import device as tl
from tilelang_cutedsl.autotune.task import Settings
from tilelang_cutedsl.integration.kernel import CuTeDSLKernel

_SPECIAL = ("__init__", "__call__", "__getitem__", "__len__", "__iter__", "__contains__")
_INTERNAL = ("identity", "terms")


def describe():
    """Name -> parameters, or None for what is not a function."""
    roots = {f"tl.{name}": value for name, value in vars(tl).items() if _is_offered(name, value)}
    for package in (tilelang_cutedsl, autotune, runtime):
        roots |= {f"{package.__name__}.{name}": getattr(package, name) for name in package.__all__}
    # These are reached through results and keywords, and never by name.
    for name, maker in (("(a value)", tl.constant), ("(a pointer)", tl.local)):
        roots[name] = inspect.get_annotations(maker, eval_str=True)["return"]
    roots["(a type)"] = type(tl.f32)
    names = {f"(a tuning option).{field.name}": None for field in dataclasses.fields(Settings)}
    for name, value in roots.items():
        names[name] = _parameters(value)
        if isinstance(value, type):
            names |= {f"{name}.{member}": _parameters(each) for member, each in _members(value, name[0] == "(")}
    names |= {f"(a JITKernel).{member}": _parameters(each) for member, each in _members(CuTeDSLKernel, True)}
    return dict(sorted(names.items()))


def accepts_the_same_calls(old, new):
    """Parameters may be added after the old ones, if they are optional."""
    if old is None or new is None:
        return old is None
    positional, keywords = _split(old)
    now_positional, now_keywords = _split(new)
    added = {*new} - {*old}
    return (
        now_positional[: len(positional)] == positional
        and {*keywords} <= {*now_keywords}
        and all("=" in parameter or parameter.startswith("*") for parameter in added)
    )


def _split(parameters):
    end = next((at for at, parameter in enumerate(parameters) if parameter.startswith("*")), len(parameters))
    return parameters[:end], parameters[end:]


def _is_offered(name, value):
    is_from_python = getattr(value, "__module__", None) in sys.stdlib_module_names
    return not (name.startswith("_") or inspect.ismodule(value) or is_from_python)


def _members(kind, is_never_constructed):
    ours = [base for base in reversed(kind.__mro__) if base.__module__.startswith("tilelang_cutedsl")]
    members = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    members |= {name: getattr(kind, name) for base in ours for name in vars(base)}
    members = {name: value for name, value in members.items() if name not in _INTERNAL}
    special = _SPECIAL[1:] if is_never_constructed else _SPECIAL
    return [(name, value) for name, value in members.items() if not name.startswith("_") or name in special]


def _parameters(value):
    if not (inspect.isfunction(value) or inspect.ismethod(value)):
        return None
    written = []
    for parameter in inspect.signature(value).parameters.values():
        if parameter.kind is Parameter.KEYWORD_ONLY and not any(each.startswith("*") for each in written):
            written.append("*")
        written.append(str(parameter.replace(annotation=Parameter.empty)))
    return written
