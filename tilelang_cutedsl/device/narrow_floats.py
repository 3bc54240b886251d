"""FP8, FP6, FP4 and TF32 conversions."""

from __future__ import annotations

from tilelang_cutedsl.device.values import Type, Value


def decode(value: Value, wanted: Type) -> Value:
    """`value`, exactly, as f16, bf16 or f32: whichever is the cheapest way to `wanted`."""
    raise NotImplementedError


def encode(value: Value, to: Type) -> Value:
    raise NotImplementedError


def round_to_tf32(value: Value) -> Value:
    raise NotImplementedError
