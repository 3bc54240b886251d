"""Reading a PrimFunc back from JSON.

In earlier releases all layouts are written in one set of variables, which TileLang knows by their addresses. JSON makes
copies of those, so a layout that comes back no longer depends on its inputs.
"""

from __future__ import annotations

import json
from typing import Any

from tilelang import tvm

_LAYOUTS = ("tl.Layout", "tl.Fragment")


def load(text: str) -> Any:
    if not any(f'"{kind}"' in text for kind in _LAYOUTS):
        return tvm.ir.load_json(text)
    graph = json.loads(text)
    nodes = graph["nodes"]
    layouts = [place for place, node in enumerate(nodes) if node["type"] in _LAYOUTS]
    # A root that lists the layouts finds them wherever they stand: on a block, a loop or a copy.
    nodes.append({"type": "ffi.Array", "data": [graph["root_index"], *layouts]})
    func, *found = tvm.ir.load_json(json.dumps({**graph, "root_index": len(nodes) - 1}))
    for layout in found:
        _rebind(layout)
    return func


def _rebind(layout: Any) -> None:
    inputs = layout.get_forward_vars()
    by_name = {var.name: var for var in inputs}

    def rebound(value: Any) -> Any:
        free = tvm.tirx.analysis.undefined_vars(value, inputs)
        return tvm.tirx.stmt_functor.substitute(value, {var: by_name.get(var.name, var) for var in free})

    # The fields are read-only in Python, but nobody else holds this layout yet.
    for kind in type(layout).__mro__:
        for field in getattr(vars(kind).get("__tvm_ffi_type_info__"), "fields", ()):
            if field.name == "forward_index":
                field.setter(layout, [*map(rebound, layout.forward_index)])
            elif field.name == "forward_thread":
                field.setter(layout, rebound(layout.forward_thread))
