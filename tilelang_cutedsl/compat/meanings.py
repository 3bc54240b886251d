"""Where an op of the installed TileLang means something else than in the newest, with nothing in the call to show it.

`lowering/earlier_ops.py` writes such calls in the newest release's terms.
"""

from __future__ import annotations

from tilelang_cutedsl.compat.tilelang import package

SUMS_WARPS_FIRST = package.is_before("0.1.16")
"""`tl::AllReduce` combines across warps and then within each. The other order rounds differently."""

EXTREMA_RETURN_BY_TYPE = package.is_before("0.1.13")
"""An atomic maximum or minimum with `return_prev` is the plain op, with the element's type for its result."""

SCANS_LOSE_WINDOWS = package.is_before("0.1.13")
"""A scan of a matrix starts at the tile's first element, and takes the rows to have no gaps."""

SCANS_LOSE_FIRST_THREAD = package.is_before("0.1.16")
"""A scan is told how many threads run it, but not which: in a `T.ws` block they need not start at 0."""

PROVER_ROUNDS_DOWN = package.is_before("0.1.16")
"""Z3 is given a truncating division as its own, which differs for negative operands, and so proves false claims."""

UPDATES_DROP_NANS = package.is_before("0.1.16")
"""A reduction with `clear=False` may join its result to the old one with a plain `max`, despite `nan_propagate`."""
