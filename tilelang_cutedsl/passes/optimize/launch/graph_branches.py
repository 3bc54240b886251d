"""Mark the kernels that a CUDA graph may run beside their neighbours, when the launcher finds no memory in conflict.

Precondition: the kernel reaches no memory but its arguments', and nothing outside it can tell when it runs. So it has
no fence or trigger, no atomic on a tensor, no loop that may be watching one, no clock and no print.
"""

from __future__ import annotations

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts
from tilelang_cutedsl.analysis.aliases import ELSEWHERE, is_pointer, is_private, is_shared
from tilelang_cutedsl.analysis.launches import Origins
from tilelang_cutedsl.analysis.summary import treats_addresses_as_numbers
from tilelang_cutedsl.passes.base import Context, optional


@optional("graph-branches")
def mark_self_contained(kernel: ir.Kernel, context: Context) -> ir.Kernel:
    if not kernel.waits_at_entry:
        return kernel
    if obstacle := _obstacle(context.facts):
        context.declined(obstacle)
        return kernel
    context.applied("in a CUDA graph it may run beside kernels that it shares no written tensor with")
    return ir.updated(kernel, is_self_contained=True)


def _obstacle(facts: Facts) -> str | None:
    for call in facts.calls:
        traits = ir.traits(call)
        reads_a_clock = traits.may_stall and traits.convergent is ir.Scope.THREAD and not traits.uses
        if traits.is_opaque or traits.prints or traits.publishes or traits.orders >= ir.Scope.STREAM or reads_a_clock:
            return f"`{call.op}` may depend on when the kernel runs"
    origins = Origins(facts.host)
    pointers = (arg for launch in facts.launches for arg in launch.args if is_pointer(arg))
    if treats_addresses_as_numbers(facts) or not all(map(origins.is_whole, pointers)):
        return "it turns numbers into addresses, or addresses into numbers"
    for access in facts.aliases.accesses:
        traits = ir.traits(access.node) if isinstance(access.node, ir.Call) else ir.Traits()
        if access.buffer is ELSEWHERE and not traits.uses_tensor_cores:  # A product reads tiles through descriptors.
            return "it may reach memory that is no argument"
        if traits.orders >= ir.Scope.GRID and _is_outside(access.buffer):
            return f"an atomic on `{access.buffer.name}` may be a signal"
    if any(any(map(_is_outside, facts.effects.of(loop).reads)) for loop in filter(_ends_on_a_condition, facts.nodes)):
        return "a loop may be waiting for a tensor to change"
    return None


def _ends_on_a_condition(node: ir.Node) -> bool:
    jumps = (each for each in ir.statements(node) if isinstance(each, ir.Jump) and each.kind != "continue")
    return isinstance(node, ir.While) or (isinstance(node, ir.For) and any(jumps))


def _is_outside(buffer: ir.Var) -> bool:
    return not (is_private(buffer) or is_shared(buffer) or buffer is ELSEWHERE)
