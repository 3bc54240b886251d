"""A whole program: its kernels, and the host code that launches them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tilelang_cutedsl.errors import Location
from tilelang_cutedsl.ir.nodes import Block, Expr, Launch, Node, Stmt, Var
from tilelang_cutedsl.ir.traverse import rewrite_statements, statements, updated


@dataclass(frozen=True)
class Param:
    """Of a kernel. The last three fields are promises to LLVM, which passes make."""

    var: Var
    restrict: bool = False
    """The program says that nothing else reaches this tensor's memory."""
    shape: tuple[int | None, ...] = ()
    """For a tensor that the user passes, its extents; None where one is dynamic."""
    readonly: bool = False
    noalias: bool = False
    alignment: int = 1


@dataclass(eq=False, frozen=True)
class Kernel(Node):
    CHILDREN = ("body",)
    name: str
    params: tuple[Param, ...]
    body: Block
    min_blocks_per_sm: int = 1
    cluster: tuple[int, ...] | None = None
    location: Location | None = None
    manages_barriers: bool = False
    """The program has mbarriers or a schedule of its own, so nothing is known of who waits for whom."""
    has_movable_guards: bool = False
    """The tile passes may move its guards, and it has floats whose product and sum could become an FMA."""
    relaxes_floats: bool = False
    """Its flags flush subnormals, or let a division be approximate."""
    waits_at_entry: bool = False
    """Its body starts only when the kernels before it have ended, even if it is launched sooner."""
    is_self_contained: bool = False
    """It touches only its arguments, and nothing else can tell when it runs."""


@dataclass(frozen=True)
class Tensor:
    """What the program declares of a tensor that it is called with."""

    element_bits: int
    shape: tuple[Expr, ...] = ()
    strides: tuple[Expr, ...] = ()
    """Empty for a contiguous one."""
    offset: Expr | None = None
    labels: tuple[str, ...] = ()
    """The sizes and then the strides, as TileLang prints them."""
    is_host_mapped: bool = False
    is_pointer: bool = False
    """It was declared as `T.ptr`, and given its shape inside."""


@dataclass(frozen=True)
class Argument:
    """A parameter of the program."""

    var: Var
    """The scalar, or the tensor's address."""
    name: str
    type_name: str
    """TileLang's. It tells apart some types that kernels treat alike."""
    tensor: Tensor | None = None


@dataclass(eq=False, frozen=True)
class Host(Node):
    """The code outside `T.Kernel`. Its signed arithmetic has 64 bits until a result is bound, stored or cast."""

    CHILDREN = ("body",)
    name: str
    arguments: tuple[Argument, ...] = ()
    body: Block = ()
    outputs: tuple[int, ...] = ()
    """The arguments that a call allocates and returns."""
    location: Location | None = None


@dataclass(eq=False, frozen=True)
class Module:
    """The launch plan is made from this, so it follows whatever a pass does to a kernel's parameters and launches."""

    host: Host
    kernels: tuple[Kernel, ...]
    imported_source: str = ""
    """CUDA C from `T.import_source` and `prelude=`. As in the CUDA backend, the kernels share it."""

    def kernel(self, name: str) -> Kernel:
        return next(kernel for kernel in self.kernels if kernel.name == name)

    def launches(self, name: str | None = None) -> Iterator[Launch]:
        """Of one kernel, or of all."""
        return (each for each in statements(self.host) if isinstance(each, Launch) and name in (None, each.kernel))

    def with_kernel(self, kernel: Kernel) -> Module:
        """In place of the one with its name."""
        return updated(self, kernels=tuple(kernel if old.name == kernel.name else old for old in self.kernels))

    def with_launches(self, name: str, change: Callable[[Launch], Stmt | Block]) -> Module:
        def visit(stmt: Stmt) -> Stmt | Block:
            return change(stmt) if isinstance(stmt, Launch) and stmt.kernel == name else stmt

        return updated(self, host=rewrite_statements(self.host, visit))

    def with_parameter(self, name: str, param: Param, value: Callable[[Launch], Expr]) -> Module:
        """A last parameter for a kernel, and what each of its launches passes."""
        kernel = self.kernel(name)
        module = self.with_kernel(replace(kernel, params=(*kernel.params, param)))
        return module.with_launches(name, lambda launch: replace(launch, args=(*launch.args, value(launch))))
