"""The nodes. They are never changed once built, and compare by identity."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.support.dtypes import DType


@dataclass(eq=False)
class Node:
    CHILDREN: ClassVar[tuple[str, ...]] = ()
    """The fields that hold nodes or tuples of nodes, in the order that they are evaluated."""


@dataclass(eq=False)
class Expr(Node):
    dtype: DType


@dataclass(eq=False)
class Var(Expr):
    name: str
    pointee: DType | None = None
    """For a handle, the type of the elements that it points at, if known."""
    scope: str = ""
    """For a handle, TIR's storage scope: global, shared.dyn, local, grid_constant..."""


@dataclass(eq=False)
class Const(Expr):
    value: int | float


@dataclass(eq=False)
class Text(Expr):
    value: str


@dataclass(eq=False)
class Cast(Expr):
    CHILDREN = ("value", "random_bits")
    value: Expr
    rounding: str = ""
    saturate: bool = True
    random_bits: Expr | None = None


@dataclass(eq=False)
class Binary(Expr):
    """`op` is a Python operator, or min, max, div (truncating) or rem. Scalar `and` and `or` are lazy."""

    CHILDREN = ("a", "b")
    op: str
    a: Expr
    b: Expr


@dataclass(eq=False)
class Not(Expr):
    """Logical for booleans, bitwise for integers."""

    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False)
class Select(Expr):
    """With a scalar condition, only the side taken is evaluated."""

    CHILDREN = ("condition", "then", "otherwise")
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(eq=False)
class Load(Expr):
    """A scalar `index` counts scalar elements of `dtype` and reads adjacent lanes; a vector one gathers."""

    CHILDREN = ("buffer", "index")
    buffer: Var
    index: Expr


@dataclass(eq=False)
class Ramp(Expr):
    CHILDREN = ("base", "stride")
    base: Expr
    stride: Expr


@dataclass(eq=False)
class Broadcast(Expr):
    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False)
class Shuffle(Expr):
    CHILDREN = ("vectors",)
    vectors: tuple[Expr, ...]
    indices: tuple[int, ...]


@dataclass(eq=False)
class Let(Expr):
    CHILDREN = ("bindings", "body")
    bindings: tuple[Bind, ...]
    body: Expr


@dataclass(eq=False)
class Call(Expr):
    """A TIR op such as `tl.shfl_sync`, or with `is_extern` a C++ function, spelt as in the source."""

    CHILDREN = ("args",)
    op: str
    args: tuple[Expr, ...] = ()
    is_extern: bool = False
    annotations: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Stmt(Node):
    location: Location | None = field(default=None, kw_only=True)


Block = tuple[Stmt, ...]
"""Statements in order. A name that one defines is visible to those after it."""


@dataclass(eq=False)
class Bind(Stmt):
    CHILDREN = ("value",)
    var: Var
    value: Expr


@dataclass(eq=False)
class Alloc(Stmt):
    """`size` scalar elements of `var.pointee` in `var.scope`; dynamic shared memory has no size here."""

    CHILDREN = ("initial",)
    var: Var
    size: int | None
    initial: Expr | None = None


@dataclass(eq=False)
class Store(Stmt):
    """Indexed as `Load` is."""

    CHILDREN = ("value", "buffer", "index")
    buffer: Var
    index: Expr
    value: Expr


@dataclass(eq=False)
class Evaluate(Stmt):
    CHILDREN = ("value",)
    value: Expr


@dataclass(eq=False)
class If(Stmt):
    CHILDREN = ("condition", "then", "otherwise")
    condition: Expr
    then: Block
    otherwise: Block = ()


@dataclass(eq=False)
class For(Stmt):
    CHILDREN = ("start", "stop", "step", "body")
    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    unroll: bool | int = False
    """True for all iterations, a number for that many, False to let LLVM choose."""


@dataclass(eq=False)
class While(Stmt):
    CHILDREN = ("condition", "body")
    condition: Expr
    body: Block


@dataclass(eq=False)
class Jump(Stmt):
    kind: Literal["break", "continue", "return"]


@dataclass(eq=False)
class Attr(Stmt):
    """A TIR attribute that a pass or an op family still has to act on. It covers the statements after it."""

    CHILDREN = ("value",)
    key: str
    subject: Var | None
    value: Expr


@dataclass(frozen=True)
class Param:
    var: Var
    readonly: bool = False
    noalias: bool = False
    shape: tuple[int | None, ...] = ()
    """For a tensor that the user passes, its extents; None where one is dynamic."""
    alignment: int = 1
    """Bytes that its address is known to be a multiple of."""


@dataclass(eq=False)
class Kernel(Node):
    CHILDREN = ("body",)
    name: str
    params: tuple[Param, ...]
    body: Block
    threads: tuple[int, int, int] | None = None
    """The block's largest size. None if only the launch knows."""
    has_fixed_threads: bool = True
    min_blocks_per_sm: int = 1
    dynamic_shared_bytes: int | None = None
    """None if only the launch knows."""
    cluster: tuple[int, ...] | None = None
    imported_source: str = ""
    """CUDA C from `T.import_source` and `prelude=`, in any kernel of the program."""
    included_texts: tuple[str, ...] = ()
    """The user's headers that it includes."""
    location: Location | None = None
