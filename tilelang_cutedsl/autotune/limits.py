"""Whether a compiled program can fit a card, judged before it is launched."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.autotune.measure.driver import Device
from tilelang_cutedsl.target import RESERVED_SHARED_BYTES, registers_per_block


def excess(artifact: Artifact, device: Device) -> str | None:
    """What it needs too much of, with the figures. Sizes that depend on the arguments are left to the launcher."""
    infos = {info.name: info for info in artifact.binary.kernels}
    for _, kernel, _, block, dynamic_bytes, *_ in _launches(artifact.plan):
        info = infos[artifact.plan["kernels"][kernel]["name"]]
        threads = _threads(block)
        # A cubin's figure may include the driver's share, which the limit already leaves out.
        static_bytes = max(info.static_shared_bytes - RESERVED_SHARED_BYTES, 0)
        needs = {
            "threads": (threads, "threads per block"),
            "shared_bytes": (
                static_bytes + (dynamic_bytes if isinstance(dynamic_bytes, int) else 0),
                "bytes of shared memory",
            ),
            "registers": (
                registers_per_block(info.registers, threads),
                f"registers per block ({info.registers} for each of {threads} threads)",
            ),
        }
        for attribute, (amount, what) in needs.items():
            if amount > (limit := device.attribute(attribute)):
                return f"needs {amount:,} {what}, against a limit of {limit:,}"
    return None


def _threads(block: list[Any]) -> int:
    return math.prod(size for size in block if isinstance(size, int))


def _launches(plan: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Those at the top of the plan. One inside a branch may never happen."""
    return (statement for statement in plan["body"] if statement[0] == "launch")
