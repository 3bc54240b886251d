"""Printing, assertions, clocks and fences."""

from __future__ import annotations

from typing import Any

from tilelang_cutedsl.device.core import control, trace
from tilelang_cutedsl.device.core.constant_data import constant_data
from tilelang_cutedsl.device.core.indices import block_idx, thread_idx
from tilelang_cutedsl.device.core.pointers import Pointer, Space, generic_address, local
from tilelang_cutedsl.device.core.ptx import ptx, ptx_value
from tilelang_cutedsl.device.core.trace import op
from tilelang_cutedsl.device.core.values import Operand, Value, as_value, boolean, f64, i32, i64, u8, u32, u64
from tilelang_cutedsl.device.core.vectors import lanes_of, select

__all__ = [
    "all_of",
    "any_of",
    "clock",
    "clock64",
    "device_assert",
    "nanosleep",
    "print_element",
    "print_message",
    "print_value",
    "printf",
    "threadfence",
    "trap",
]

Printable = Value | Pointer | int | float | str

# T.print names a type as the CUDA backend's C++ does.
_PRINTED_NAMES = {
    "i8": "signed char",
    "u8": "unsigned char",
    "i16": "short",
    "u16": "unsigned short",
    "i32": "int",
    "u32": "uint",
    "i64": "long",
    "u64": "ulong",
    "boolean": "bool",
    "f16": "half_t",
    "bf16": "bfloat16_t",
    "f32": "float",
    "f64": "double",
    "e4m3": "fp8_e4_t",
    "e5m2": "fp8_e5_t",
}
_UNROLLED_SEARCH = 32


def _c_string(text: str) -> Pointer:
    return constant_data(text.encode(errors="replace") + b"\0").to_space(Space.GENERIC)


def _literal(text: str) -> str:
    """`text` as a part of a format. A C string ends at its first NUL."""
    return text.partition("\0")[0].replace("%", "%%")


def _promote(argument: Printable) -> Value:
    """What C passes to a variadic function."""
    if isinstance(argument, (str, Pointer)):
        return generic_address(_c_string(argument) if isinstance(argument, str) else argument)
    value = as_value(argument)
    return f64(value) if value.type.kind == "float" else i32(value) if value.type.bits < 32 else value


def _pack(values: list[Value]) -> Any:
    """The buffer that vprintf reads: each value at the next multiple of its size."""
    if not values:
        return op("llvm.mlir.zero", "!llvm.ptr")
    buffer, offset = local(u64, len(values)).view(u8), 0
    for value in values:
        size = value.type.bits // 8
        offset += -offset % size
        (buffer + offset).view(value.type)[0] = value
        offset += size
    return buffer.raw


def printf(format: str, *arguments: Printable) -> Value:
    """C's printf. The text appears when the host next synchronises with the device."""
    values, text = [_promote(argument) for argument in arguments], _c_string(format).raw
    if trace.current().sm:
        return Value(trace.call("vprintf", "i32", text, _pack(values)), i32)
    trace.current().declare("printf", lambda: "llvm.func @printf(!llvm.ptr, ...) -> i32")
    sizes = {"operandSegmentSizes": f"array<i32: {len(values) + 1}, 0>", "op_bundle_sizes": "array<i32>"}
    signature = "!llvm.func<i32 (!llvm.ptr, ...)>"
    raws = [value.raw for value in values]
    return Value(op("llvm.call", "i32", text, *raws, callee="@printf", var_callee_type=signature, **sizes), i32)


def print_message(message: str, details: str = "", *arguments: Printable) -> None:
    """One line: the message, the block and thread, then `details`, which is a format for `arguments`."""
    position = [index(axis) for index in (block_idx, thread_idx) for axis in "xyz"]
    format = f"msg='{_literal(message)}' BlockIdx=(%d, %d, %d), ThreadIdx=(%d, %d, %d){details}\n"
    printf(format, *position, *arguments)


def _describe(item: Printable) -> tuple[str, list[Printable]]:
    if isinstance(item, (str, Pointer)):
        return "dtype=pointer value=%p", [item]
    value = as_value(item)
    type, name = value.type, _PRINTED_NAMES.get(value.type.name, value.type.name)
    lanes: list[Printable] = [*lanes_of(value)]
    if type is boolean:
        field, lanes = "%s", [select(lane, _promote("true"), _promote("false")) for lane in lanes_of(value)]
    else:
        field = "%f" if type.kind == "float" else "%" + "ll" * (type.bits == 64) + ("d" if type.kind == "int" else "u")
    if value.lanes == 1:
        return f"dtype={name} value={field}", lanes
    return f"dtype={name}x{value.lanes} value=({', '.join([field] * value.lanes)})", lanes


def print_value(message: str, value: Printable) -> None:
    format, arguments = _describe(value)
    print_message(message, f": {format}", *arguments)


def print_element(message: str, buffer: str, index: Operand, value: Printable) -> None:
    format, arguments = _describe(value)
    format = format.replace("unsigned short", "uint16_t")
    print_message(message, f": buffer={_literal(buffer)}, index=%d, {format}", i32(index), *arguments)


def device_assert(condition: Operand, message: str | None = None) -> None:
    """Unless `condition` holds, print the message and end the launch with cudaErrorAssert."""
    kernel = trace.current()
    passed, failure = kernel.new_block(), _failure_block()
    report = failure if message is None else kernel.new_block()
    trace.branch_if(boolean(condition).raw, passed, report)
    if message is not None:
        kernel.move_to(report)
        printf(f"Device assert failed: {_literal(message)}\n")  # with no arguments, it needs no stack frame
        trace.branch(failure)
    kernel.move_to(passed)


def _failure_block() -> Any:
    """All of a kernel's assertions end in one block. It never returns, so nothing has to be saved for the calls."""
    kernel = trace.current()
    if not kernel.sm:
        return kernel.exit
    if device_assert not in kernel.state:
        resume = kernel.block
        kernel.state[device_assert] = kernel.new_block()
        kernel.move_to(kernel.state[device_assert])
        condition, file, function = (_c_string(text).raw for text in ("condition", "TileLang", "T.device_assert"))
        trace.call("__assertfail", None, condition, file, i32(0).raw, function, i64(1).raw)
        trap()
        op("llvm.unreachable", None)
        kernel.move_to(resume)
    return kernel.state[device_assert]


def trap() -> None:
    """End the launch with an error."""
    trace.intrinsic("llvm.trap", None)


def clock() -> Value:
    """The multiprocessor's cycle counter, modulo 2^32."""
    return ptx_value("mov.u32 $0, %clock;", u32, memory=True)


def clock64() -> Value:
    return ptx_value("mov.u64 $0, %clock64;", i64, memory=True)


def nanosleep(nanoseconds: Operand) -> None:
    ptx("nanosleep.u32 $0;", u32(nanoseconds))


def threadfence(scope: str = "gpu") -> None:
    """Order this thread's accesses as seen from its block ("cta"), "cluster", device ("gpu") or system ("sys")."""
    if trace.current().sm:
        ptx(f"fence.sc.{scope};")


def any_of(elements: Pointer, count: Operand) -> Value:
    return _contains(True, elements, count)


def all_of(elements: Pointer, count: Operand) -> Value:
    return ~_contains(False, elements, count)


def _contains(truth: bool, elements: Pointer, count: Operand) -> Value:
    """Reads no further than the first match. A short search is unrolled, so that a local array stays in registers."""
    found = local(boolean)
    found[0] = False
    for index in control.loop(count, unroll=isinstance(count, int) and count <= _UNROLLED_SEARCH):
        with control.when(boolean(elements[index]) == truth):
            found[0] = True
            control.break_loop()
    return found[0]
