"""Write docs/ops.md: each op of TileLang's CUDA backend, and how far ours has been taken."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.backends import PROJECT
from benchmarks.results import Record

PAGE = PROJECT / "docs" / "ops.md"
EVIDENCE = Path(__file__).with_name("ops_run.json")
VERSION = 1
RUN, COMPILED, REFUSED = "run on a GPU", "compiled only", "refused"

_GENERATORS = (
    "src/cuda/codegen/codegen_cuda.cc",
    *(f"3rdparty/tvm/src/target/source/codegen_c.{end}" for end in ("cc", "h")),
)
_RULE_KINDS = ("cuda.FLowerIntrinsic", "default.FLowerIntrinsic", "default.FLegalize")
_READERS = (
    "lowering/read_kernel.py",
    "lowering/read_stmt.py",
    "lowering/read_expr.py",
    "passes/legalize/pointer_values.py",
)
"""Our modules that turn ops into other nodes, so that those need no rule."""
_PARTS_OF_OTHERS = ("tl.access_ptr", "tirx.tvm_tuple")
"""They only spell an operand of another op or of an attribute."""
REFUSALS = {
    **dict.fromkeys(
        ("tirx.ptx_cp_async_bulk", "tirx.ptx_wait_barrier"),
        "They number barriers that no op can create; the CUDA backend fails on them too. Use `T.alloc_barrier`.",
    ),
    **dict.fromkeys(
        ("tirx.lookup_param", "tirx.ret", "tirx.tvm_struct_get", "tirx.tvm_struct_set"),
        "They belong to host code. The CUDA backend only inherits them from TVM's C generator.",
    ),
}
_INTRODUCTION = """\
# Ops

Every op that TileLang {version}'s CUDA code generator or its intrinsic rules handle, with its status here.

| Status | Ops | Meaning |
|---|---|---|
| {RUN} | {counts[run on a GPU]} | It is in the source or the lowered form of a kernel that a passing test \
launched{cards}. That need not cover all its types and shapes |
| {COMPILED} | {counts[compiled only]} | The compiler accepts it, and no such run is recorded |
| {REFUSED} | {counts[refused]} | The error names the op and its line |

Code for sm_80, sm_89, sm_100a and sm_120a is compiled, not run. That includes `tcgen05`, tensor memory, block-scaled
MMA and cluster launch control. An op that the target lacks is refused, with the architecture that it needs.

This page is generated. To record runs, use an empty cache, since ops are noted as kernels are lowered:

```sh
python -m benchmarks.suite test language --backend ours --keep-kernels --out results.jsonl
python -m benchmarks.ops results.jsonl    # without files, it only rewrites the page
```
"""


def ops_in(*functions: Any) -> set[str]:
    """The ops that these PrimFuncs call."""
    from tilelang import tvm

    names: set[str] = set()

    def note(node: Any) -> None:
        if isinstance(node, tvm.tirx.Call) and isinstance(node.op, tvm.ir.Op):
            names.add(str(node.op.name))

    for function in functions:
        tvm.tirx.stmt_functor.post_order_visit(function.body, note)
    return names


def rewritten_ops() -> set[str]:
    """Those that TileLang's intrinsic rules turn into other ops, for both backends."""
    from tilelang import tvm

    ops = map(tvm.ir.Op.get, tvm.ir.Op.list_op_names())
    return {str(op.name) for op in ops if any(op.get_attr(kind) is not None for kind in _RULE_KINDS)}


def cuda_ops() -> set[str]:
    import tilelang

    registered = set(map(str, tilelang.tvm.ir.Op.list_op_names()))
    source = "".join((Path(tilelang.__file__).parent / path).read_text(encoding="utf-8") for path in _GENERATORS)
    accessors = re.findall(r"\b(tl|builtin)::(\w+)\(\)", source)
    named = {f"{'tl' if space == 'tl' else 'tirx'}.{name}" for space, name in accessors}
    return named & registered | rewritten_ops() | {name for name in registered if name.startswith("tirx.cuda.")}


def accepted_ops() -> set[str]:
    from tilelang_cutedsl import emit

    package = Path(emit.__file__).parents[1]
    readers = "".join((package / path).read_text(encoding="utf-8") for path in _READERS)
    return {*emit.rules.OPS, *re.findall(r'"((?:tl|tirx)\.\w+)"', readers), *rewritten_ops(), *_PARTS_OF_OTHERS}


def launched_ops(records: Sequence[Record]) -> set[str]:
    """The ops of our kernels that passing cases launched. The case that lowered a kernel may be another one."""
    noted = (kernel for record in records for kernel in record.get("kernels", ()))
    ops_of = {kernel["key"]: kernel["ops"] for kernel in noted if "ops" in kernel}
    passed = (case for case in results.latest(records).values() if case.get("otherwise", case["outcome"]) == "passed")
    kernels = (kernel for case in passed for kernel in case.get("kernels", ()))
    keys = {kernel["key"] for kernel in kernels if kernel.get("launched") and kernel["backend"] == "ours"}
    return {op for key in keys for op in ops_of.get(key, ())}


def read_evidence() -> dict[str, Any]:
    evidence = json.loads(EVIDENCE.read_text())
    if evidence.get("version") != VERSION:
        raise SystemExit(f"{EVIDENCE} is not of version {VERSION}.")
    return dict(evidence)


def merged(evidence: dict[str, Any], records: Sequence[Record]) -> dict[str, Any]:
    cards = {record["card"] for record in records if record.get("card")}
    ops = launched_ops(records) & cuda_ops()
    if not cards or not ops:
        raise SystemExit("These results show no op on a GPU. Run with --backend ours --keep-kernels and a new cache.")
    return {**evidence, "cards": sorted(cards.union(evidence["cards"])), "ops": sorted(ops.union(evidence["ops"]))}


def render(evidence: dict[str, Any]) -> str:
    import tilelang

    ops, accepted = sorted(cuda_ops()), accepted_ops()
    if unknown := [op for op in ops if (op in accepted) == (op in REFUSALS)]:
        raise SystemExit(f"Each op needs either a rule or a reason for refusing it: {', '.join(unknown)}")
    statuses = {op: REFUSED if op in REFUSALS else RUN if op in evidence["ops"] else COMPILED for op in ops}
    introduction = _INTRODUCTION.format(
        version=tilelang.__version__.partition("+")[0],
        counts=Counter(statuses.values()),
        cards=f" ({', '.join(evidence['cards'])})" if evidence["cards"] else "",
        RUN=RUN,
        COMPILED=COMPILED,
        REFUSED=REFUSED,
    )
    reasons = {why: ", ".join(f"`{op}`" for op in ops if REFUSALS.get(op) == why) for why in REFUSALS.values()}
    refused = _table("Refused ops", "Ops | Why", (f"{names} | {why}" for why, names in reasons.items()))
    every = _table("All ops", "Op | Status", (f"`{op}` | {status}" for op, status in statuses.items()))
    return "\n".join([introduction, refused, every])


def _table(title: str, header: str, rows: Iterable[str]) -> str:
    return f"## {title}\n\n| {header} |\n|---|---|\n" + "".join(f"| {row} |\n" for row in rows)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ops", description=__doc__)
    parser.add_argument("results", nargs="*", type=Path, help="the suite runner's results, to add to the recorded runs")
    evidence = read_evidence()
    if paths := parser.parse_args(argv).results:
        evidence = merged(evidence, results.read(paths))
        EVIDENCE.write_text(json.dumps(evidence, indent=2) + "\n")
    PAGE.write_text(render(evidence), encoding="utf-8")
    print(f"Wrote {PAGE}: {len(evidence['ops'])} ops have run on a GPU.")


if __name__ == "__main__":
    main()
