"""The alignment that a kernel may count on, because the launcher refuses a tensor that lacks it."""

from __future__ import annotations

from typing import Any

from tilelang import tvm

from tilelang_cutedsl.host.access import pointer_accesses
from tilelang_cutedsl.host.expressions import key_of, op_name


def checked_alignments(func: Any, host_mod: Any, device_mod: Any) -> dict[str, list[int]]:
    """In bytes, for each parameter of each kernel."""
    host = host_mod[str(func.attrs["global_symbol"])]
    tensors = {key_of(buffer.data) for buffer in host.buffer_map.values()}
    alignments = {
        str(kernel.attrs["global_symbol"]): [access.alignment for access in pointer_accesses(kernel)]
        for kernel in device_mod.functions.values()
    }

    def forget_computed_addresses(call: Any) -> None:
        if op_name(call) == "tvm_call_packed":
            callee, *args = call.args
            of_kernel = alignments.get(callee.value, [])
            for position, arg in enumerate(args[: len(of_kernel)]):
                if key_of(arg) not in tensors:
                    of_kernel[position] = 1

    tvm.tirx.stmt_functor.ir_transform(host.body, forget_computed_addresses, None, ["tirx.Call"])
    return alignments
