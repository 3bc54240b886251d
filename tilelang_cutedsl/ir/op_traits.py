"""The terms in which the table in `ops.py` says what an op may do."""

from __future__ import annotations

import enum
from dataclasses import dataclass, replace


class Use(enum.Flag):
    """What an op does with a pointer that it is given."""

    NONE = 0
    READ = enum.auto()
    WRITE = enum.auto()
    ESCAPE = enum.auto()
    """It keeps the address, or turns it into a value. Later ops may then reach that memory without naming it."""
    DERIVE = enum.auto()
    """Its result points into the same memory."""
    PLACE = enum.auto()
    """TIR may spell the argument as an element, which stands for its address."""


class Scope(enum.IntEnum):
    """A group of threads."""

    THREAD = 0
    WARP = enum.auto()
    WARPGROUP = enum.auto()
    BLOCK = enum.auto()
    CLUSTER = enum.auto()
    GRID = enum.auto()
    STREAM = enum.auto()
    """The kernels before this one too."""
    SYSTEM = enum.auto()
    """Also what runs beside this kernel: other streams, other cards and the host."""


class Queue(enum.Enum):
    """A kind of work that goes on after its op has returned."""

    COPY = enum.auto()
    """`cp.async`."""
    BULK_LOAD = enum.auto()
    BULK_STORE = enum.auto()
    PRODUCT = enum.auto()
    """`wgmma` and `tcgen05`."""


OPAQUE_WIDTH = 16
"""What code that we cannot see into may assume of an address. Bulk copies need the same."""


@dataclass(frozen=True)
class Traits:
    """The defaults describe a function of its arguments' values."""

    uses: tuple[Use, ...] = ()
    """By position. A pointer past the end escapes."""
    width: int | None = OPAQUE_WIDTH
    """Bytes that it moves at once through a pointer; None for one element."""
    elsewhere: Use = Use.NONE
    """What it may do to memory that has escaped."""
    has_state: bool = False
    """It reads or changes something besides memory, such as a clock or a queue. So it runs once, and in its place."""
    orders: Scope = Scope.THREAD
    """Among these threads, it may make one's writes visible to another."""
    convergent: Scope = Scope.THREAD
    """These threads must reach it together."""
    may_trap: bool = False
    may_stall: bool = False
    """It waits for something that only other threads or kernels can bring about, and a barrier does not ensure."""
    sees_block_shape: bool = False
    """It depends on where the thread lies in its CUDA block."""
    races: bool = False
    """Its result depends on the order in which threads arrive."""
    differs_each_time: bool = False
    """Each call changes what the next one returns."""
    prints: bool = False
    """The user sees that it ran, even if the kernel then traps."""
    has_slow_path: bool = False
    """Its machine code has a branch."""
    adds: bool = False
    """It is a float sum, which may become an FMA."""
    may_end_in_product: bool = True
    """If it computes a float, its last step may be fused with a sum that takes the result."""
    uses_tensor_cores: bool = False
    multiplies: bool = False
    """It is a product of matrices, and not one of the ops that serve those."""
    starts: Queue | None = None
    awaits: Queue | None = None
    releases: bool = False
    """It tells other threads that they may overwrite what this one has read."""
    publishes: bool = False
    """Another kernel may act on it: a trigger, or the fence that a program puts between its data and a flag."""
    is_opaque: bool = False
    """It is code that the linker joins in, or an op that the table lacks."""

    @property
    def is_function(self) -> bool:
        """Of its arguments' values, and of nothing else."""
        return replace(self, has_slow_path=False, adds=False, may_end_in_product=True) == Traits()


ANYTHING = Traits(
    elsewhere=Use.READ | Use.WRITE,
    has_state=True,
    orders=Scope.GRID,
    convergent=Scope.GRID,
    may_trap=True,
    may_stall=True,
    sees_block_shape=True,
    differs_each_time=True,
    prints=True,
    has_slow_path=True,
    is_opaque=True,
)
