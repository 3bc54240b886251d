"""Tie each random draw to a generator: as in the CUDA backend, that of the last `T.rng_init` above it in the text.

Generators are declared at the top of the kernel, since lowering may move `T.rng_init` into a narrower block.
"""

from __future__ import annotations

from dataclasses import replace

from tilelang_cutedsl import ir
from tilelang_cutedsl.passes.base import Context, required
from tilelang_cutedsl.support.dtypes import HANDLE

_DRAWS = ("tl.rng_rand", "tl.rng_rand_float")


@required("random-states")
def bind_random_states(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not context.facts.has_call("tl.rng_init"):
        return kernel
    binder = _Binder()
    kernel = ir.map_children(kernel, binder.visit)
    return replace(kernel, body=(*binder.declarations, *kernel.body))


def _has_vector_form(generator: str, draw: ir.Call, lanes: int) -> bool:
    """Whether the CUDA backend fills these lanes with one call to cuRAND, not with a call for each."""
    if generator == "curandStatePhilox4_32_10_t" and draw.dtype.bits * lanes == 128:
        return True
    return lanes == 2 and any(isinstance(arg, ir.Text) and arg.value == "normal" for arg in draw.args)


class _Binder:
    def __init__(self) -> None:
        self.declarations: list[ir.Bind] = []
        self._generator = ""
        self._is_drawn_from = False
        self._loops = 0

    def visit(self, node: ir.Node) -> ir.Node:
        is_loop = isinstance(node, (ir.For, ir.While))
        self._loops += is_loop
        node = ir.map_children(node, self.visit)
        self._loops -= is_loop
        match node:
            case ir.Call(op="tl.rng_init", args=(*numbers, ir.Text() as generator)):
                return replace(node, args=(self._state_to_seed(generator), *numbers))
            case ir.Call() if node.op in _DRAWS and self.declarations:
                self._is_drawn_from = True
                return replace(node, args=(self.declarations[-1].var, *node.args))
            case ir.Broadcast(value=ir.Call() as draw) if draw.op in _DRAWS:
                if _has_vector_form(self._generator, draw, node.dtype.lanes):
                    return replace(draw, dtype=node.dtype)
        return node

    def _state_to_seed(self, generator: ir.Text) -> ir.Var:
        """Sharing a state keeps it defined when only one of several `T.rng_init` runs, as in the arms of an `if`.

        A loop may come back to the draws above, and those must go on with the state that they had.
        """
        if generator.value != self._generator or (self._loops and self._is_drawn_from):
            self.declarations.append(ir.Bind(ir.Var(HANDLE, "rng"), ir.Call(HANDLE, "own.random_state", (generator,))))
            self._generator, self._is_drawn_from = generator.value, False
        return self.declarations[-1].var
