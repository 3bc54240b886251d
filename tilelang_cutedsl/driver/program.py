"""What is to be compiled, and its identity."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import dataclass
from typing import Any

from tilelang_cutedsl.compat.tvm import tvm
from tilelang_cutedsl.options import CompileOptions
from tilelang_cutedsl.support import deep_stack, includes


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
        # Before Python 3.12 all instances share a cached_property's lock, and a fork can inherit it held.
        if "_key" not in vars(self):
            vars(self)["_key"] = deep_stack.run(self._digest)
        return vars(self)["_key"]

    def signature(self) -> str:
        """The parameters in one line, to tell a kernel's variants apart."""
        return f"{self.name}({', '.join(map(self._describe, self.func.params))})"

    def to_json(self) -> str:
        func = deep_stack.run(lambda: str(tvm.ir.save_json(self.func)))
        return json.dumps({"version": 1, "func": func, **self._settings()})

    @classmethod
    def from_json(cls, text: str) -> Program:
        data = json.loads(text)
        options = CompileOptions.create(data["arch"], data["pass_configs"], data["compile_flags"])
        return cls(deep_stack.run(lambda: tvm.ir.load_json(data["func"])), options, tuple(data["out_idx"]))

    def _digest(self) -> str:
        """The printed form has the user's names, and the structural hash has the fields that the printer leaves out.
        Neither is enough alone: the hash has only 64 weakly mixed bits.
        """
        if self.options.line_info:
            identity = [str(tvm.ir.save_json(self.func))]
        else:
            identity = [self.func.script(show_meta=True), str(tvm.ir.structural_hash(self.func, map_free_vars=True))]
        if "include" in identity[0]:
            identity += self._included_texts()
        return hashlib.sha256("\0".join([*identity, json.dumps(self._settings())]).encode()).hexdigest()

    def _included_texts(self) -> tuple[str, ...]:
        """Imported source can sit in several kinds of node, so every string of the program is searched."""
        strings = re.findall(r'"(?:[^"\\]+|\\.)*"', str(tvm.ir.save_json(self.func)))
        source = "\n".join(json.loads(string) for string in strings if "include" in string)
        return includes.included_texts(source, includes.search_path(self.options))

    def _settings(self) -> dict[str, Any]:
        return {
            "arch": self.options.arch,
            "pass_configs": dict(self.options.pass_configs),
            "compile_flags": self.options.compile_flags,
            "out_idx": self.out_idx,
        }

    def _describe(self, param: Any) -> str:
        buffer = self.func.buffer_map.get(param)
        if buffer is None:
            return f"{param.name}: {param.dtype}"
        sizes = (str(size.name if isinstance(size, tvm.tirx.Var) else size) for size in buffer.shape)
        return f"{buffer.name}: {buffer.dtype}[{', '.join(sizes)}]"
