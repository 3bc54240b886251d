"""What is to be compiled, and its identity."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.compat.tilelang import saved_programs
from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.driver.identity import Identity
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import deep_stack


@dataclass(frozen=True, eq=False)
class Program:
    func: Any
    """The PrimFunc."""
    options: CompileOptions
    out_idx: tuple[int, ...] = ()
    """The parameters that a call allocates and returns, counted from 0."""

    @property
    def name(self) -> str:
        return "".join(self.func.attrs["global_symbol"])

    @property
    def key(self) -> str:
        """The same in every process and, without line info, wherever the source file lies."""
        return self.identity.key

    @property
    def identity(self) -> Identity:
        # Before Python 3.12 all instances share a cached_property's lock, and a fork can inherit it held.
        if "_identity" not in vars(self):
            vars(self)["_identity"] = deep_stack.run(lambda: Identity(self.func, self.options, self._settings()))
        return vars(self)["_identity"]

    def signature(self) -> str:
        return signature_of(self.func)

    def to_json(self) -> str:
        func = deep_stack.run(lambda: str(tvm.ir.save_json(self.func)))
        return json.dumps({"version": 1, "func": func, **self._settings()})

    @classmethod
    def from_json(cls, text: str) -> Program:
        data = json.loads(text)
        options = CompileOptions.create(data["arch"], data["pass_configs"], data["compile_flags"])
        return cls(deep_stack.run(lambda: saved_programs.load(data["func"])), options, tuple(data["out_idx"]))

    def _settings(self) -> dict[str, Any]:
        return {
            "arch": self.options.arch,
            "pass_configs": dict(self.options.pass_configs),
            "compile_flags": self.options.compile_flags,
            "out_idx": self.out_idx,
        }


def signature_of(func: Any) -> str:
    """The parameters in one line, to tell a kernel's variants apart."""
    params = (_describe(param, func.buffer_map.get(param)) for param in func.params)
    return f"{func.attrs['global_symbol']}({', '.join(params)})"


def _describe(param: Any, buffer: Any) -> str:
    if buffer is None:
        return f"{param.name}: {param.dtype}"
    sizes = (str(size.name if isinstance(size, tvm.tirx.Var) else size) for size in buffer.shape)
    return f"{buffer.name}: {buffer.dtype}[{', '.join(sizes)}]"
