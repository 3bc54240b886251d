"""The first release stored no summary with a kernel. Its tuner read the same facts from the kernel's text.

They decide which knobs are searched, and so which record a bundled kernel finds.
"""

from __future__ import annotations

import math
import re

from tilelang_cutedsl.artifact import Artifact, Summary

TRACES = {
    "block-packing": "tl.packed_block_idx(",
    "store-pairing": "tl.store_pair(",
    "predication": "tl.predicated(",
    "early-loads": "_loaded",
    "two-blocks": "tl.request_registers(232)",
}
"""In the order in which its records number the configs."""


def summary_of(artifact: Artifact) -> Summary:
    ptx = artifact.binary.ptx
    bounds = re.findall(r"\.(?:req|max)ntid\s+(\d+(?:,\s*\d+)*)", ptx)
    return Summary(
        applied_passes=tuple(name for name, trace in TRACES.items() if trace in artifact.source),
        most_threads=max((math.prod(map(int, bound.split(","))) for bound in bounds), default=0),
        reads_constant_tensors="ld.global.nc" in ptx,
        trades_registers="setmaxnreg" in ptx,
    )
