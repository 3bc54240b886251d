"""The branches that decide whether a float product and a sum become one FMA, which rounds once.

LLVM and ptxas choose by the blocks that the two are in. So a branch has a say if it holds the sum, or if it begins or
ends between the two. LLVM may also move the sum alone down to its uses, past a branch. A value is followed through
names, and through arrays and tensors as wholes.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis.aliases import is_private
from tilelang_cutedsl.analysis.loops import Loops
from tilelang_cutedsl.analysis.origins import holder

_Age = int | None
"""How many edges of branches came before the first product that a value may be. None if it is no product."""
_PASSING_ON = (ir.Select, ir.Broadcast, ir.Shuffle)
_IN_MEMORY = -1
"""The age of a product that may have been stored. Whether it is loaded again depends on all the accesses between."""


class Fusion:
    def __init__(self, kernel: ir.Kernel, loops: Loops) -> None:
        self.deciding_branches: set[ir.If] = set()
        self.has_parted_sum = False
        """A branch or memory may lie between a product and its sum, so any change to the code may change the choice."""
        self._sums: dict[ir.Var, int] = {}
        """Of each name that depends on a sum of a product: how many edges of `if`s came before that sum."""
        self._if_edges = self._sum_count = 0
        self._ages: dict[ir.Node, _Age] = {}
        self._edges = self._loads = 0
        self._undecided: list[tuple[int, ir.If]] = []
        self._open: list[ir.If] = []
        self._indexed = {
            node.buffer
            for node in ir.walk(kernel)
            if isinstance(node, (ir.Load, ir.Store)) and node.buffer.scope == "local" and not loops.is_fixed(node.index)
        }
        self._follow(kernel.body, is_repeat=False)

    def _follow(self, block: ir.Block, is_repeat: bool) -> None:
        for stmt in block:
            sum_count = self._sum_count
            age = _oldest(*map(self._age, ir.operands(stmt)))
            self._follow_sums(stmt, has_sum=self._sum_count > sum_count)
            if isinstance(stmt, (ir.Bind, ir.Alloc)):
                self._ages[stmt.var] = age
            elif isinstance(stmt, ir.Store):
                self._store(stmt.buffer, age)
            elif isinstance(stmt, ir.If):
                self._open.append(stmt)
                for side in (stmt.then, stmt.otherwise):
                    self._pass_edge(stmt)
                    self._follow(side, is_repeat)
                self._pass_edge(self._open.pop())
            elif isinstance(stmt, (ir.For, ir.While)):
                edges = self._edges
                self._follow(stmt.body, is_repeat)
                if not is_repeat:  # for the products that one step leaves to the next
                    self._edges += self._edges > edges  # LLVM may move a step's first sum below its branches.
                    self._follow(stmt.body, is_repeat=True)

    def _follow_sums(self, stmt: ir.Stmt, has_sum: bool) -> None:
        nodes = [node for value in ir.operands(stmt) for node in ir.walk(value)]
        edges = _oldest(*(self._sums.get(name) for name in nodes if isinstance(name, ir.Var)))
        self.has_parted_sum |= edges is not None and edges < self._if_edges
        # Nothing moves a call that threads make together, so a sum that feeds one stays above it.
        is_held = any(isinstance(node, ir.Call) and ir.traits(node).convergent != ir.Scope.THREAD for node in nodes)
        if not isinstance(stmt, (ir.Bind, ir.Alloc, ir.Store)) or is_held or not (has_sum or edges is not None):
            return
        if not isinstance(stmt, ir.Store):
            self._sums[stmt.var] = self._if_edges
        elif is_private(stmt.buffer):
            self._sums.setdefault(stmt.buffer, self._if_edges)

    def _store(self, buffer: ir.Var, age: _Age) -> None:
        if age is not None and (buffer.scope == "global" or buffer in self._indexed):
            self._ages[buffer] = _IN_MEMORY
        elif is_private(buffer):
            self._ages[buffer] = _oldest(age, self._ages.get(buffer))

    def _pass_edge(self, branch: ir.If) -> None:
        self._undecided.append((self._edges, branch))
        self._edges += 1
        self._if_edges += 1

    def _age(self, value: ir.Node) -> _Age:
        edges, loads = self._edges, self._loads
        age = _oldest(*map(self._age, ir.children(value)))
        if isinstance(value, (ir.Var, ir.Load)):
            self._loads += isinstance(value, ir.Load) and not is_private(value.buffer)
            return self._ages.get(holder(value))
        self._edges += _has_slow_path(value) or (self._loads > loads and bool(ir.lazy_fields(value)))
        if not (isinstance(value, ir.Expr) and value.dtype.is_float):
            return None
        op = value.op if isinstance(value, ir.Binary) else None
        is_function = isinstance(value, ir.Call) and ir.traits(value).convergent == ir.Scope.THREAD
        if op in ("*", "div") or is_function:  # A quotient or a function may end in a product.
            return self._edges
        if op in ("+", "-") and age is not None:
            # LLVM may evaluate a product before the other operand's branches, on whichever side it stands.
            multiplies = any(isinstance(each, ir.Binary) and each.op == "*" for each in ir.children(value))
            self.has_parted_sum |= min(age, edges if multiplies else age) < self._edges
            self._sum_count += 1
            self.deciding_branches.update(self._open)
            while self._undecided and self._undecided[-1][0] >= age:
                self.deciding_branches.add(self._undecided.pop()[1])
        return age if isinstance(value, _PASSING_ON) else None


def _has_slow_path(value: ir.Node) -> bool:
    if isinstance(value, ir.Call):
        return ir.traits(value).has_slow_path
    return isinstance(value, ir.Binary) and value.op == "div" and value.dtype.is_float


def _oldest(*ages: _Age) -> _Age:
    return min((age for age in ages if age is not None), default=None)
