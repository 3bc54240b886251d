"""A layer's small kernels, chained in a CUDA graph as a server runs them.

The exit status is 1 if the builds' results differ.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import backends, sources
from benchmarks.report.table import table
from benchmarks.suite.catalog import SUITES

TOKENS = (1, 16, 128, 1024, 4096)
WIDTH, EXPERTS, CHOSEN, PADDING, GROUP = 4096, 64, 8, 16, 128
LAYERS, REPLAYS = 16, 21
BUILDS = {
    "cuda": ("cuda", ""),
    "ours": ("ours", ""),
    "ours, no branches": ("ours", "graph-branches"),
    "ours, no overlap": ("ours", "dependent-launch"),
}
"""The backend of each, and the rewrites that it leaves out."""


class Timing(NamedTuple):
    us: float
    digest: str


_graphs: dict[int, tuple[Any, Any, Callable[..., Any]]] = {}
"""In a worker: each graph with its result, and the function that holds its inputs."""


def _moe_layer(tokens: int) -> tuple[Callable[[Any], Any], Any]:
    """The kernels around an MoE layer's GEMMs, and a first input."""
    import torch
    from tile_kernels import moe, quant

    slots = (tokens * CHOSEN + min(tokens * CHOSEN, EXPERTS) * (PADDING - 1)) // PADDING * PADDING
    logits, gates = torch.randn(tokens, EXPERTS, device="cuda"), torch.rand(tokens, CHOSEN, device="cuda")
    activations = torch.randn(slots, WIDTH, device="cuda").bfloat16()  # as if from the first GEMM

    def run(hidden: Any) -> Any:
        routes, shares = moe.topk_gate(logits, CHOSEN), moe.normalize_weight(gates)[1]
        mapping = moe.get_fused_mapping(routes, EXPERTS, slots, PADDING)
        sent = moe.expand_to_fused_with_sf(quant.per_token_cast(hidden, "e4m3", GROUP), GROUP, mapping[3], mapping[0])
        quant.per_token_cast(activations, "e4m3", GROUP)
        return moe.reduce_fused(quant.per_token_cast_back(sent, "bf16", GROUP), shares, mapping[3])

    return run, torch.randn(tokens, WIDTH).bfloat16().cuda()


def _hyper_connection_layer(tokens: int) -> tuple[Callable[[Any], Any], Any]:
    """Mixes the residual streams into one, multiplies that twice in torch, and mixes the result back."""
    import torch

    from benchmarks.stacks import hyper_connections as hc
    from benchmarks.stacks.common import randn
    from benchmarks.stacks.vllm.test_mhc import kernels

    given, gain = hc.pre_inputs(tokens, WIDTH), randn(WIDTH)
    down, up = randn(WIDTH, 512, scale=WIDTH**-0.5), randn(512, WIDTH, scale=0.01)

    def run(streams: Any) -> Any:
        shapes = (1, tokens, hc.MIXES), (1, tokens), (tokens, hc.STREAMS), (tokens, hc.STREAMS**2)
        products, squares, post, comb = (torch.empty(shape, device="cuda") for shape in shapes)
        mixed, result = streams.new_empty(tokens, WIDTH), torch.empty_like(streams)
        kernels._HC_PRENORM_GEMM_TILELANG_KERNEL(streams.flatten(1), given.weight, products, squares, WIDTH, hc.STREAMS)
        tensors = products, squares, given.scale, given.base, streams, post, comb, mixed
        kernels._MHC_PRE_BIG_FUSE_TILELANG_KERNEL(*tensors, *hc.Constants(), norm_weight=gain, norm_eps=hc.NORM_EPSILON)
        comb = comb.view(tokens, hc.STREAMS, hc.STREAMS)
        kernels._MHC_POST_TILELANG_KERNEL(comb, streams, post, mixed @ down @ up, result, hc.STREAMS, WIDTH)
        return result

    return run, given.residual


LAYERS_OF = {"tk1": _moe_layer, "vllm": _hyper_connection_layer}


def _capture(variables: dict[str, str], suite: str, source: Path) -> None:
    os.environ.clear()
    os.environ.update(variables, SUITE_SOURCE=str(source))
    sys.path.insert(0, str(source))
    sys.modules.update({old: importlib.import_module(new) for old, new in SUITES[suite].aliases.items()})
    import torch

    for tokens in TOKENS:
        torch.manual_seed(tokens)
        (layer, first), graph = LAYERS_OF[suite](tokens), torch.cuda.CUDAGraph()
        layer(hidden := first)
        with torch.cuda.graph(graph):
            for _ in range(LAYERS):
                hidden = layer(hidden)
        _graphs[tokens] = graph, hidden, lambda layer=layer, first=first: layer(first)


def _time(tokens: int) -> Timing:
    import torch

    graph, result, _ = _graphs[tokens]
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(REPLAYS + 1)]
    for mark in marks:
        graph.replay()
        mark.record()
    digest = hashlib.sha256(result.view(torch.uint8).cpu().numpy().tobytes()).hexdigest()
    return Timing(statistics.median(map(torch.cuda.Event.elapsed_time, marks, marks[1:])) * 1e3 / LAYERS, digest)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.decode", description=__doc__)
    parser.add_argument("--sources", type=Path, default=sources.DEFAULT_FOLDER, metavar="DIR")
    parser.add_argument("suite", nargs="?", choices=LAYERS_OF, default="tk1", help="whose kernels (default: tk1)")
    arguments = parser.parse_args()
    source = sources.fetch(arguments.suite, arguments.sources)
    backends.prefer_the_installed_plugin()
    with tempfile.TemporaryDirectory() as cache, ExitStack() as stack:
        workers, captures = {}, []
        for name, (backend, left_out) in BUILDS.items():
            workers[name] = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
            variables = {**backends.environment(backend, Path(cache)), "TILELANG_CUTEDSL_DISABLE": left_out}
            captures.append(workers[name].submit(_capture, variables, arguments.suite, source))
        for capture in captures:
            capture.result()
        # Two passes, in opposite orders.
        found: dict[tuple[str, int], list[Timing]] = {(name, tokens): [] for tokens in TOKENS for name in BUILDS}
        for name, tokens in (*found, *reversed(found)):
            found[name, tokens].append(workers[name].submit(_time, tokens).result())
    us = {key: statistics.mean(each.us for each in pair) for key, pair in found.items()}
    rows = [[name, *(f"{us[name, tokens]:.1f} us" for tokens in TOKENS)] for name in BUILDS]
    rows.append(["Ratio", *(f"{us['cuda', tokens] / us['ours', tokens]:.2f}x" for tokens in TOKENS)])
    print(*table(["A layer, at these tokens", *TOKENS], rows), sep="\n")
    print(f"Noise: {max(abs(a.us - b.us) / us[key] for key, (a, b) in found.items()):.1%} at most.")
    are_alike = len({(tokens, each.digest) for (_, tokens), pair in found.items() for each in pair}) == len(TOKENS)
    print("All give the same bits." if are_alike else "THE RESULTS DIFFER.")
    return int(not are_alike)


if __name__ == "__main__":
    sys.exit(main())
