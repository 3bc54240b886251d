"""The tables in `compat/names.py` are true of the installed releases, and are complete."""

import ast
import importlib
import json
import pkgutil
import re
import sys
import types
from pathlib import Path

import pytest
from integration.plugin_support import python

import tilelang_cutedsl
from tilelang_cutedsl.compat import contract, versions

PACKAGE = Path(tilelang_cutedsl.__file__).parent
THEIRS = ("cutlass", "tilelang", "tvm", "tvm_ffi")
CLAUSES = [*contract.clauses(versions.TILELANG), *contract.clauses(versions.DSL)]
OF_ANY_RELEASE = {
    clause for name, tested in versions.TESTED.items() for each in tested for clause in contract.clauses(name, each)
}


def is_private(name):
    return bool(re.fullmatch(r"_[^\W_]\w*", name))


PRIVATE = {part for clause in OF_ANY_RELEASE for part in clause.name.split(".") if is_private(part)}


def nodes_of(path):
    return list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))


def private_names_used(nodes):
    """As an attribute, or in a string for `getattr`, `attrgetter` or `vars`."""
    strings = (node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
    attributes = (node.attr for node in nodes if isinstance(node, ast.Attribute))
    return set(filter(is_private, [*attributes, *(part for text in strings for part in text.split("."))]))


@pytest.mark.parametrize("clause", CLAUSES, ids=lambda clause: f"{clause.module}.{clause.name}")
def test_the_installed_release_has(clause):
    assert clause.breach() is None


def test_whatever_compat_imports_is_declared():
    declared = {(clause.module, clause.name.partition(".")[0]) for clause in OF_ANY_RELEASE}
    imported = {
        (node.module, alias.name)
        for path in PACKAGE.glob("compat/**/*.py")
        for node in nodes_of(path)
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in THEIRS
        for alias in node.names
    }
    assert imported and not imported - declared


def test_every_private_name_that_compat_uses_is_declared():
    undeclared = {}
    for path in set(PACKAGE.glob("compat/**/*.py")) - {PACKAGE / "compat/names.py"}:
        nodes = nodes_of(path)
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
        stores = (node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store))
        own |= {node.attr for node in stores if ast.unparse(node.value) == "self"}
        if names := private_names_used(nodes) - own - PRIVATE:
            undeclared[path.name] = names
    assert not undeclared


def test_their_private_names_stay_in_compat():
    """Ruff finds `other._name`. These are the forms that it cannot see: `self._name`, and strings."""
    for path in set(PACKAGE.rglob("*.py")) - set(PACKAGE.glob("compat/**/*.py")):
        text = path.read_text(encoding="utf-8")
        if not any(name in text for name in PRIVATE):
            continue
        unseen = [n for n in nodes_of(path) if not isinstance(n, ast.Attribute) or ast.unparse(n.value) == "self"]
        assert not private_names_used(unseen) & PRIVATE, path


def test_only_compat_overrides_their_private_methods():
    for module in pkgutil.walk_packages([str(PACKAGE)], "tilelang_cutedsl."):
        is_for_one_release = module.name.endswith("registry")
        if module.name.split(".")[1] in ("autotune", "compat", "integration") and not is_for_one_release:
            importlib.import_module(module.name)
    overriding = set()
    for name, module in list(sys.modules.items()):
        classes = vars(module).values() if name.startswith("tilelang_cutedsl.") else ()
        for kind in (each for each in classes if isinstance(each, type) and each.__module__ == name):
            bases = [base for base in kind.__mro__ if base.__module__.partition(".")[0] in THEIRS]
            methods = {key for key, value in vars(kind).items() if is_private(key) and callable(value)}
            if overridden := {key for key in methods if any(key in vars(base) for base in bases)}:
                assert name.startswith("tilelang_cutedsl.compat.") and overridden <= PRIVATE, kind
                overriding.add(kind.__name__)
    assert "KernelBase" in overriding


def test_switching_on_replaces_the_declared_functions_and_no_others():
    code = """
import json, sys, tilelang, tilelang_cutedsl

def members():
    found = {}
    for name, module in list(sys.modules.items()):
        for key, value in vars(module).items() if name.partition(".")[0] in ("tilelang", "tvm") else ():
            found[f"{name}.{key}"] = value
            if isinstance(value, type) and value.__module__ == name:
                found.update((f"{name}.{key}.{member}", each) for member, each in vars(value).items())
    return found

before = members()
tilelang_cutedsl.enable()
print(json.dumps([name for name, value in members().items() if before.get(name, value) is not value]))
"""
    replaced = json.loads(python("-c", code, TILELANG_TARGET=None).stdout.splitlines()[-1])
    declared = {f"{each.module}.{each.name}" for each in contract.clauses(versions.TILELANG) if each.is_replaced}
    assert {*replaced} == declared


class Sample:
    field: int

    def __init__(self):
        self._table = {}

    def method(self, a, b, c=None):
        return self._gone


@pytest.mark.parametrize(
    ("text", "is_replaced", "complaint"),
    [
        ("Sample.field", False, None),
        ("Sample._table", False, None),
        ("Sample.method(self, a, b)", False, None),
        ("Sample.method(self, a, b=, c=)", True, None),
        ("Sample.method(self, a, ...)", True, None),
        ("Sample._gone", False, "release.Sample._gone is missing"),
        ("Other.method(self)", False, "release.Other.method is missing"),
        ("Sample.method(self, b, a)", False, "release.Sample.method takes (self, a, b, c), not (self, b, a)"),
        ("Sample.method(self, a)", False, "not (self, a)"),
        ("Sample.method(self, a, b, d=)", False, "not (self, a, b, d=)"),
        ("Sample.method(self, a, b)", True, "not (self, a, b)"),
        ("number(a)", False, "takes (no call)"),
    ],
)
def test_what_counts_as_a_breach(text, is_replaced, complaint, monkeypatch):
    monkeypatch.setitem(sys.modules, "release", types.SimpleNamespace(Sample=Sample, number=1))
    breach = contract.Clause.parse("release", text, is_replaced).breach()
    assert breach is None if complaint is None else complaint in breach


def test_a_build_that_lacks_names_is_refused_with_all_of_them(monkeypatch):
    import tilelang  # noqa: F401

    from tilelang_cutedsl.startup import switch

    monkeypatch.delattr(sys.modules["tilelang.cache"], "_resolve_cache_dispatch")
    monkeypatch.setitem(sys.modules, "tilelang.utils.tensor", None)
    monkeypatch.setattr(switch, "_is_on", False)
    monkeypatch.setattr(switch, "_start_toolchain", lambda: None)
    with pytest.raises(tilelang_cutedsl.SetupError, match="cannot work with this build of tilelang") as refusal:
        tilelang_cutedsl.enable()
    _, module, function, advice = str(refusal.value).splitlines()
    assert "tilelang.utils.tensor cannot be imported" in module and "pip install tilelang==" in advice
    assert "tilelang.cache._resolve_cache_dispatch is missing" in function
