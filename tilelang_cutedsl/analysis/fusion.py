"""The branches that decide whether a float product and a sum become one FMA, which rounds once.

LLVM and ptxas choose by the blocks that the two are in. So a branch has a say if it holds the sum, or if it begins or
ends between the two. A value is followed through names and the thread's own arrays, each array as a whole.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import is_private

_Age = int | None
"""How many edges of branches came before the first product that a value may be. None if it is no product."""
_PASSING_ON = (ir.Select, ir.Broadcast, ir.Shuffle)


class Fusion:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.deciding_branches: set[ir.If] = set()
        self._ages: dict[ir.Var, _Age] = {}
        self._edges = 0
        self._undecided: list[tuple[int, ir.If]] = []
        self._open: list[ir.If] = []
        self._follow(kernel.body, is_repeat=False)

    def _follow(self, block: ir.Block, is_repeat: bool) -> None:
        for stmt in block:
            age = _oldest(*map(self._age, ir.operands(stmt)))
            if isinstance(stmt, (ir.Bind, ir.Alloc)):
                self._ages[stmt.var] = age
            elif isinstance(stmt, ir.Store) and is_private(stmt.buffer):
                self._ages[stmt.buffer] = _oldest(age, self._ages.get(stmt.buffer))
            elif isinstance(stmt, ir.If):
                self._open.append(stmt)
                for side in (stmt.then, stmt.otherwise):
                    self._pass_edge(stmt)
                    self._follow(side, is_repeat)
                self._pass_edge(self._open.pop())
            elif isinstance(stmt, (ir.For, ir.While)):
                self._follow(stmt.body, is_repeat)
                if not is_repeat:  # for the products that one step leaves to the next
                    self._follow(stmt.body, is_repeat=True)

    def _pass_edge(self, branch: ir.If) -> None:
        self._undecided.append((self._edges, branch))
        self._edges += 1

    def _age(self, value: ir.Node) -> _Age:
        age = _oldest(*map(self._age, ir.children(value)))
        if isinstance(value, (ir.Var, ir.Load)):
            return self._ages.get(value.buffer if isinstance(value, ir.Load) else value)
        if not (isinstance(value, ir.Expr) and value.dtype.is_float):
            return None
        op = value.op if isinstance(value, ir.Binary) else None
        is_function = isinstance(value, ir.Call) and ir.traits(value).convergent == ir.Scope.THREAD
        if op in ("*", "/") or is_function:  # A quotient or a function may end in a product.
            return self._edges
        if op in ("+", "-") and age is not None:
            self.deciding_branches.update(self._open)
            while self._undecided and self._undecided[-1][0] >= age:
                self.deciding_branches.add(self._undecided.pop()[1])
        return age if isinstance(value, _PASSING_ON) else None


def _oldest(*ages: _Age) -> _Age:
    return min((age for age in ages if age is not None), default=None)
