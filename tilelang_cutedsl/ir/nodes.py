"""Expressions and statements. They are frozen, and compare by identity.

Each variable is defined once, by a parameter, a `Bind`, an `Alloc` or a `For`. A value that changes lives in memory.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.support.dtypes import HANDLE, I32, DType


@dataclass(eq=False, frozen=True)
class Node:
    CHILDREN: ClassVar[tuple[str, ...]] = ()
    """The fields that hold nodes or tuples of nodes, in the order that they are evaluated."""


@dataclass(eq=False, frozen=True)
class Expr(Node):
    dtype: DType


@dataclass(eq=False, frozen=True)
class Var(Expr):
    name: str
    pointee: DType | None = None
    """For a handle, the type of the elements that it points at, if known."""
    scope: str = ""
    """For a handle, TIR's storage scope: global, shared.dyn, local, grid_constant..."""


@dataclass(eq=False, frozen=True)
class Const(Expr):
    value: int | float


@dataclass(eq=False, frozen=True)
class Text(Expr):
    value: str


@dataclass(eq=False, frozen=True)
class Cast(Expr):
    CHILDREN = ("value", "random_bits")
    value: Expr
    rounding: str = ""
    saturate: bool = True
    random_bits: Expr | None = None


@dataclass(eq=False, frozen=True)
class Binary(Expr):
    """`op` is a Python operator, or min, max, div (truncating) or rem. Scalar `and` and `or` are lazy."""

    CHILDREN = ("a", "b")
    op: str
    a: Expr
    b: Expr
    number: int = field(default=0, kw_only=True)
    """Of a float product: which one it is, in its copies too. It is no part of the meaning, or of the text form."""


@dataclass(eq=False, frozen=True)
class Not(Expr):
    """Logical for booleans, bitwise for integers."""

    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False, frozen=True)
class Select(Expr):
    """With a scalar condition, only the side taken is evaluated."""

    CHILDREN = ("condition", "then", "otherwise")
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(eq=False, frozen=True)
class Load(Expr):
    """A scalar `index` counts scalar elements of `dtype` and reads adjacent lanes; a vector one gathers.

    It is always a read. Where an op or a C function takes the element itself, its argument is an `Address`.
    """

    CHILDREN = ("buffer", "index")
    buffer: Var
    index: Expr


@dataclass(eq=False, frozen=True)
class Address(Expr):
    """A pointer to what a `Load` of type `element` would read."""

    CHILDREN = ("buffer", "index")
    buffer: Var
    index: Expr
    element: DType
    reference: Literal["", "mutable", "const"] = ""
    """If not empty, imported C receives the element as `T&` or `const T&`, and not the pointer."""

    @classmethod
    def of(cls, load: Load) -> Address:
        return cls(HANDLE, load.buffer, load.index, load.dtype)

    @property
    def load(self) -> Load:
        return Load(self.element, self.buffer, self.index)


@dataclass(eq=False, frozen=True)
class LaunchIndex(Expr):
    tag: str
    """Such as `threadIdx.x` or `blockIdx.y`."""


@dataclass(eq=False, frozen=True)
class Ramp(Expr):
    CHILDREN = ("base", "stride")
    base: Expr
    stride: Expr


@dataclass(eq=False, frozen=True)
class Broadcast(Expr):
    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False, frozen=True)
class Shuffle(Expr):
    CHILDREN = ("vectors",)
    vectors: tuple[Expr, ...]
    indices: tuple[int, ...]


@dataclass(eq=False, frozen=True)
class Let(Expr):
    CHILDREN = ("bindings", "body")
    bindings: tuple[Bind, ...]
    body: Expr


@dataclass(eq=False, frozen=True)
class Call(Expr):
    """A TIR op such as `tl.shfl_sync`, one of ours such as `own.pick`, or with `is_extern` a C++ function that we know.

    `ir.traits` says what it may do.
    """

    CHILDREN = ("args",)
    op: str
    args: tuple[Expr, ...] = ()
    is_extern: bool = False
    annotations: Mapping[str, Any] = field(default_factory=dict)
    template: tuple[str, ...] = ()
    """`tl::AllReduce<tl::SumOp, 32>::run` is the op `tl::AllReduce::run`, with `tl::SumOp` and `32` here."""
    number: int = field(default=0, kw_only=True)
    """As a `Binary`'s, for a function that may end in a product."""


@dataclass(eq=False, frozen=True)
class Stmt(Node):
    location: Location | None = field(default=None, kw_only=True)


Block = tuple[Stmt, ...]
"""Statements in order. A name that one defines is visible to those after it."""


@dataclass(eq=False, frozen=True)
class Bind(Stmt):
    CHILDREN = ("value",)
    var: Var
    value: Expr


@dataclass(eq=False, frozen=True)
class Alloc(Stmt):
    """`size` scalar elements of `var.pointee` in `var.scope`; dynamic shared memory has no size here."""

    CHILDREN = ("initial",)
    var: Var
    size: int | None
    initial: Expr | None = None


@dataclass(eq=False, frozen=True)
class Store(Stmt):
    """Indexed as `Load` is."""

    CHILDREN = ("value", "buffer", "index")
    buffer: Var
    index: Expr
    value: Expr


@dataclass(eq=False, frozen=True)
class Evaluate(Stmt):
    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False, frozen=True)
class If(Stmt):
    CHILDREN = ("condition", "then", "otherwise")
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(eq=False, frozen=True)
class For(Stmt):
    CHILDREN = ("start", "stop", "step", "body")
    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    unroll: bool | int = False
    """True for all iterations, a number for that many, False to let LLVM choose."""


@dataclass(eq=False, frozen=True)
class While(Stmt):
    CHILDREN = ("condition", "body")
    condition: Expr
    body: Block


@dataclass(eq=False, frozen=True)
class Jump(Stmt):
    kind: Literal["break", "continue", "return"]


@dataclass(eq=False, frozen=True)
class Attr(Stmt):
    """A TIR attribute that a pass or an op family still has to act on. It covers the statements after it."""

    CHILDREN = ("value",)
    key: str
    value: Expr


@dataclass(eq=False, frozen=True)
class Launch(Stmt):
    """In host code. `args` go to the kernel's parameters, in order."""

    CHILDREN = ("args", "grid", "block", "shared_bytes")
    kernel: str
    args: tuple[Expr, ...]
    grid: tuple[Expr, ...]
    block: tuple[Expr, ...]
    shared_bytes: Expr = Const(I32, 0)
    cooperative: bool = False
    dependent: bool = False
    """It may start before the previous kernel of its stream has ended."""
