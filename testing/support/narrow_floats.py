"""Reference conversions, and the inputs that tell right ones from wrong.

Numbers are held as `np.longdouble`, in which every value of every element type is exact.
"""

import functools

import ml_dtypes
import numpy as np

NUMPY_TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "e8m0": ml_dtypes.float8_e8m0fnu,
    "e2m3": ml_dtypes.float6_e2m3fn,
    "e3m2": ml_dtypes.float6_e3m2fn,
    "e2m1": ml_dtypes.float4_e2m1fn,
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "boolean": np.bool_,
    "i4": ml_dtypes.int4,
    "u4": ml_dtypes.uint4,
    **{f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}").type for sign in "iu" for bits in (8, 16, 32, 64)},
}
CODE_BITS = {"e4m3": 8, "e5m2": 8, "e8m0": 8, "e2m3": 6, "e3m2": 6, "e2m1": 4, "f16": 16, "bf16": 16}
NARROW = ("e4m3", "e5m2", "e8m0", "e2m3", "e3m2", "e2m1")
TO_WHOLE = {"rn": np.rint, "rz": np.trunc, "rp": np.ceil, "rm": np.floor}


def is_integer(name):
    return name[0] in "iu"


def every_value(name):
    bits = CODE_BITS[name]
    return np.arange(1 << bits, dtype=np.uint16 if bits > 8 else np.uint8).view(NUMPY_TYPES[name])


@np.errstate(invalid="ignore")
def exact(values):
    return (values if values.itemsize >= 8 else values.astype(np.float64)).astype(np.longdouble)


def _format(name):
    """Its mantissa bits, the exponent of its smallest normal number, and its largest number."""
    if name == "tf32":
        return 10, -126, np.longdouble((2 - 2.0**-10) * 2.0**127)
    info = ml_dtypes.finfo(NUMPY_TYPES[name])
    return info.nmant, info.minexp, np.longdouble(float(info.max))


def spacing(numbers, name):
    mantissa_bits, lowest, _ = _format(name)
    exponent = np.where(numbers == 0, lowest, np.frexp(numbers)[1] - 1)
    return np.ldexp(np.longdouble(1), np.maximum(exponent, lowest) - mantissa_bits)


def _in_range(results, name, saturate):
    largest = _format(name)[2]
    limit = largest if saturate or name in NARROW else np.inf
    results = np.where(np.abs(results) > largest, np.copysign(limit, results), results)
    return np.where(np.isnan(results), largest, results) if CODE_BITS.get(name, 8) < 8 else results


@np.errstate(invalid="ignore")
def to_float(numbers, name, mode="rn", saturate=False):
    """IEEE 754's rounding; narrow formats saturate, and one without NaN gives its largest value for it."""
    if name == "e8m0":
        fraction, exponent = np.frexp(np.clip(np.abs(numbers), 2.0**-127, 2.0**127))
        return np.where(np.isnan(numbers), np.nan, np.ldexp(np.longdouble(1), exponent - (fraction == 0.5)))
    step, largest = spacing(numbers, name), _format(name)[2]
    results = TO_WHOLE[mode](numbers / step) * step
    rounds_inward = {"rn": False, "rz": True, "rp": numbers < 0, "rm": numbers > 0}[mode]
    results = np.where(rounds_inward & np.isfinite(numbers), np.clip(results, -largest, largest), results)
    return _in_range(results, name, saturate)


def _limits(name):
    bits = int(name[1:])
    lowest = -(1 << bits - 1) if name[0] == "i" else 0
    return np.longdouble(lowest), np.longdouble(lowest + (1 << bits) - 1)


@np.errstate(invalid="ignore")
def to_integer(numbers, source, name, mode):
    """PTX's `cvt`, which saturates."""
    nan = wrapped(np.longdouble(1 << int(name[1:]) - 1), name) if "64" in (source[1:], name[1:]) else 0
    return np.where(np.isnan(numbers), nan, np.clip(TO_WHOLE[mode](numbers), *_limits(name))) + 0


def wrapped(integers, name):
    lowest, highest = _limits(name)
    remainder = integers % (highest - lowest + 1)
    return np.where(remainder > highest, remainder - (highest - lowest + 1), remainder)


def plain_cast(numbers, source, to):
    if to == "boolean":
        return (numbers != 0).astype(np.longdouble)
    if is_integer(to):
        if not is_integer(source) and source != "boolean":
            numbers = to_integer(numbers, source, f"{to[0]}{max(32, int(to[1:]))}", "rz")
        return wrapped(numbers, to)
    if to in ("f16", "bf16", "tf32"):
        numbers = to_float(numbers, "f32")  # as in CUDA C and torch
    if to == "tf32":
        numbers = numbers * (1 + np.longdouble(2) ** -40)  # as in CUTLASS, a tie goes away from zero
    return to_float(numbers, to)


def lane_noise(random_words, to, lanes):
    """For each lane of each vector, its random bits as a fraction of one step."""
    words = random_words.astype(np.int64)
    if CODE_BITS[to] == 16:
        steps = 1 << (13 if to == "f16" else 16)
        columns = [(words >> shift) % steps / steps for shift in (0, 16)]
    else:
        byte = [words >> shift & 0xFF for shift in (0, 8, 16, 24)]
        shared = [byte[low] | byte[high] << 8 for low, high in (((0, 2), (1, 3)) if to == "e2m1" else ((0, 1), (2, 3)))]
        backward = [sum((bits >> bit & 1) << 15 - bit for bit in range(16)) for bits in shared]
        columns = [bits / 65536 for bits in (shared[0], backward[0], shared[1], backward[1])]
    return np.stack([columns[lane % len(columns)] for lane in range(lanes)], axis=1).ravel()


@np.errstate(invalid="ignore")
def stochastic(numbers, noise, to):
    step = spacing(numbers, to)
    return _in_range(np.copysign(np.floor(np.abs(numbers) / step + noise) * step, numbers), to, saturate=True)


def levels(name):
    """The finite magnitudes of a format."""
    values = exact(every_value(name))
    return values[np.isfinite(values) & ~np.signbit(values)]


@functools.cache
def hard_inputs(source, to):
    """Every value of a small type; of a large one, each level and tie of `to`, their neighbours and NaNs."""
    type = NUMPY_TYPES[source]
    if source in CODE_BITS:
        return every_value(source)
    if source == "boolean":
        return np.array([False, True, True, False, True])
    if is_integer(source):
        ties = [
            2**power + odd * 2 ** (power - bits)
            for bits in (8, 11, 24, 53)
            for power in range(bits, 64)
            for odd in (1, 3)
        ]
        points = [*(2**power for power in range(65)), *ties]
        near = [sign * (point + step) for point in points for step in (-1, 0, 1) for sign in (1, -1)]
        lowest, highest = map(int, _limits(source))
        return np.array([n for n in [*range(-500, 500), *near] if lowest <= n <= highest], type)
    near = _near_boundaries(type, to)
    return (near.view(np.uint32) & 0xFFFFE000).view(type) if source == "tf32" else near


@np.errstate(over="ignore", invalid="ignore")
def _near_boundaries(type, to):
    if to in CODE_BITS:
        grid = levels(to)
        points = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, [1.5 * grid[-1] - grid[-2] / 2]])
    else:
        powers = 2.0 ** np.r_[-151:-122, -1:66, 126:129]
        ties = [powers * (1 + odd * 2.0**-bits) for bits in (11, 24) for odd in (-0.5, 1, 3)]
        points = np.concatenate([np.arange(0, 260, 0.5), powers, powers - 0.5, *ties])
    bits = np.dtype(f"u{np.dtype(type).itemsize}")
    points = np.concatenate([points, [np.inf, np.finfo(type).max]]).astype(type).view(bits)
    steps = [0, 1] if len(points) > 600 else [0, *(1 << bit for bit in range(bits.itemsize * 8 - 8))]
    near = np.concatenate([points + np.array(steps, bits)[:, None], points - np.array(steps[1:], bits)[:, None]])
    return np.concatenate([near.ravel().view(type), -near.ravel().view(type)])


def packed(codes):
    return (codes[::2] & 15 | codes[1::2] << 4).astype(np.uint8)


def unpacked(nibble_pairs):
    return np.stack([nibble_pairs & 15, nibble_pairs >> 4], axis=-1).ravel()


def assert_same(inputs, got, expected, what):
    """The sign of a zero counts; which NaN it is does not."""
    same = ((got == expected) & (np.signbit(got) == np.signbit(expected))) | (np.isnan(got) & np.isnan(expected))
    wrong = np.flatnonzero(~same)
    examples = [(inputs[i], inputs[i : i + 1].tobytes()[::-1].hex(), got[i], expected[i]) for i in wrong[:6]]
    assert not len(wrong), f"{what}: {len(wrong)} wrong; (input, its bits, got, expected): {examples}"
