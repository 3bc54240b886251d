"""Conversions, executed on the CPU."""

import numpy as np
import pytest
from support.compiling import pointer_to, trace_on_cpu
from support.narrow_floats import (
    NARROW,
    NUMPY_TYPES,
    as_f64,
    assert_same,
    every_value,
    expected_codes,
    hard_inputs,
    packed,
    unpacked,
)

from tilelang_cutedsl.device import control, minifloat
from tilelang_cutedsl.device.values import TYPES, constant

NIBBLES = ("e2m1", "i4", "u4")


def aligned(array):
    room = np.zeros(array.nbytes + 64, np.uint8)
    start = -room.ctypes.data % 64
    copy = room[start : start + array.nbytes].view(array.dtype)
    copy[:] = array
    return copy


class Conversion:
    """`function`, by default the plain cast, over `values` in vectors of `lanes`."""

    def __init__(self, values, source, to, lanes, function=None):
        self.source, self.to, self.lanes, self.function = source, to, lanes, function or TYPES[to]
        self.inputs = np.resize(values, -(-len(values) // 96) * 96)
        self._stored = aligned(packed(self.inputs.view(np.uint8) & 15) if source in NIBBLES else self.inputs)
        self._results = aligned(np.zeros(len(self.inputs) * TYPES[to].bits // 8, np.uint8))

    def trace(self):
        source, results = pointer_to(self._stored, TYPES[self.source]), pointer_to(self._results, TYPES[self.to])
        loop = control.For(len(self.inputs) // self.lanes)
        first = loop.index * self.lanes
        results.store(first, self.function(source.load(first, self.lanes)))
        loop.end()

    @property
    def bits(self):
        return unpacked(self._results) if self.to in NIBBLES else self._results.view(f"u{TYPES[self.to].bits // 8}")

    @property
    def values(self):
        return self.bits.view(NUMPY_TYPES[self.to])

    def check(self, got, expected):
        assert_same(self.inputs, got, expected, f"{self.source} to {self.to} x{self.lanes}")


def run(conversions):
    trace_on_cpu(lambda: [conversion.trace() for conversion in conversions])
    return conversions


def exact(values):
    """Bits that are equal if the values, with the sign of a zero, are."""
    values = as_f64(values)
    return np.where(np.isnan(values), np.nan, values).view(np.uint64)


@pytest.mark.parametrize("to", NARROW)
def test_narrowing_rounds_once_and_saturates(to):
    sources = ["f32", "bf16", "f16", "f64", "i32", "u8", *(name for name in NARROW if name != to)]
    cases = [(source, 2) for source in sources] + [("f32", 1), ("f32", 16)]
    if to == "e2m1":
        cases += [(source, lanes) for source in ("f32", "bf16", "f16") for lanes in (1, 3, 4, 8)]
    for case in run([Conversion(hard_inputs(source, to), source, to, lanes) for source, lanes in cases]):
        case.check(case.bits, expected_codes(case.inputs, to))


def test_fp4_from_every_upper_half_of_f32():
    """The lower half counts only as zero or not, and `hard_inputs` tries each of its bits."""
    bits = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0x8000, 0xFFFF], np.uint32)
    values = np.random.default_rng(0).permutation(bits.ravel()).view(np.float32)
    before_sm_90 = Conversion(values, "f32", "e2m1", 2, lambda value: minifloat.encode(value, TYPES["e2m1"]))
    for case in run([Conversion(values, "f32", "e2m1", 8), before_sm_90]):
        case.check(case.bits, expected_codes(case.inputs, "e2m1"))


def test_a_scale_from_a_64_bit_integer_rounds_up():
    for case in run([Conversion(hard_inputs(source, "e8m0"), source, "e8m0", 1) for source in ("i64", "u64")]):
        case.check(case.bits, [127 + (abs(int(n)) - 1).bit_length() if n else 0 for n in case.inputs])


@pytest.mark.parametrize("source", NARROW)
def test_widening_is_exact(source):
    values = np.concatenate([every_value(source), np.random.default_rng(0).choice(every_value(source), 999)])
    cases = [(to, lanes) for to in ("f32", "bf16", "f16", "f64") for lanes in (1, 4)]
    if source == "e2m1":
        cases += [(to, lanes) for to in ("bf16", "f16", "e4m3", "e5m2") for lanes in (1, 2, 3, 8, 32)]
    for case in run([Conversion(values, source, to, lanes) for to, lanes in cases]):
        with np.errstate(over="ignore"):
            case.check(exact(case.values), exact(as_f64(case.inputs).astype(NUMPY_TYPES[case.to])))


@pytest.mark.parametrize("name", NARROW)
def test_constants_have_the_bits_that_a_conversion_gives(name):
    values = hard_inputs("f32", name)
    expected = expected_codes(values, name)
    if name == "e5m2":
        expected = np.where(np.isinf(values), 0x7C + 0x80 * np.signbit(values), expected)
    codes = [minifloat.constant_code(number, TYPES[name]) for number in as_f64(values).tolist()]
    assert_same(values, np.array(codes), expected, name)


def test_constants_fill_every_lane():
    def filled(name, number, lanes):
        return Conversion(np.zeros(96, np.float32), "f32", name, lanes, lambda _: constant(number, TYPES[name], lanes))

    table = [("e5m2", -np.inf, 0xFC), ("e4m3", np.nan, 0x7F), ("e2m1", -0.0, 8), ("e2m1", -6, 15), ("i4", -3, 13)]
    cases = [(filled(name, number, lanes), code) for name, number, code in table for lanes in (1, 2, 4, 8, 16, 32)]
    run([case for case, _ in cases])
    for case, code in cases:
        assert set(case.bits) == {code}
