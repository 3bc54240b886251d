"""How long a warp-specialised product takes on an H100, well enough to choose its tiles.

An SM runs its share of the blocks in rounds, one or two at a time. A round is bound by the tensor cores, by what the SM
can draw from L2, or by the latency that the pipeline cannot cover. The constants were fitted to bf16 products of 34
sizes at 19 tilings. `python -m benchmarks.libraries --tune` shows what the choices leave to be gained.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tilelang_cutedsl.target import WARPGROUP

_FLOPS_PER_NS = 6700
"""At 16 bits. This and the two rates below are one SM's."""
_LOADED_BYTES_PER_NS = 84
_STORED_BYTES_PER_NS = 22
_STEP_NS = 36
"""For which the tensor cores idle after each step of a lone warpgroup."""
_SCORES_PER_NS = 27
"""Elements of a softmax, during which its warpgroup leaves the tensor cores to the others."""
_LOAD_LATENCY_NS = 730
"""From a stage's release until it is full again."""
_BLOCK_NS = 350


@dataclass(frozen=True)
class Work:
    """Of one block."""

    flops: float
    """Counted at 16 bits, so those of FP8 by half."""
    loaded_bytes: float
    stored_bytes: float
    steps: int
    scores: int = 0
    """Elements that it reduces between its products."""


class Rounds(NamedTuple):
    """Nanoseconds for an SM to run one block, and two."""

    one: int
    two: int

    @classmethod
    def of(cls, work: Work, threads: int, stages: int, is_paired: bool) -> Rounds:
        def together(blocks: int) -> int:
            busy = blocks * max(work.flops / _FLOPS_PER_NS, work.loaded_bytes / _LOADED_BYTES_PER_NS)
            idle = (work.steps * _STEP_NS + blocks * work.scores / _SCORES_PER_NS) * WARPGROUP / (blocks * threads)
            loop = max(busy + idle, (work.steps * _LOAD_LATENCY_NS + busy / blocks + idle) / stages)
            return round(loop + _BLOCK_NS + work.stored_bytes / _STORED_BYTES_PER_NS)

        return cls(together(1), together(2) if is_paired else 2 * together(1))

    def time(self, blocks: int, sms: int) -> int:
        pairs, last = divmod(-(-blocks // sms), 2)
        return pairs * self.two + last * self.one
