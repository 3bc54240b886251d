"""Reference conversions, and the inputs that tell right ones from wrong."""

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
    "f32": np.float32,
    "f64": np.float64,
    **{f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}").type for sign in "iu" for bits in (8, 16, 32, 64)},
}
CODE_BITS = {"e4m3": 8, "e5m2": 8, "e8m0": 8, "e2m3": 6, "e3m2": 6, "e2m1": 4, "f16": 16, "bf16": 16}
NARROW = ("e4m3", "e5m2", "e8m0", "e2m3", "e3m2", "e2m1")


def every_value(name):
    bits = CODE_BITS[name]
    return np.arange(1 << bits, dtype=np.uint16 if bits > 8 else np.uint8).view(NUMPY_TYPES[name])


def as_f64(values):
    with np.errstate(invalid="ignore"):
        return values.astype(np.float64)


def levels(name):
    """The finite magnitudes of a format; the index of each is its code."""
    values = as_f64(every_value(name))
    return values[np.isfinite(values) & ~np.signbit(values)]


def expected_codes(values, name):
    """Saturating conversion by search, which shares no trick with the code under test."""
    values, grid = as_f64(values), levels(name)
    magnitude = np.fmin(np.abs(values), grid[-1])
    above = np.searchsorted(grid, magnitude)
    if name == "e8m0":
        return np.where(np.isnan(values), 0xFF, above)
    below = np.maximum(above - 1, 0)
    middle = (grid[below] + grid[above]) / 2
    code = np.where((magnitude > middle) | ((magnitude == middle) & (above % 2 == 0)), above, below)
    sign = 1 << CODE_BITS[name] - 1
    return np.where(np.isnan(values), sign - 1, code + np.signbit(values) * sign)


def hard_inputs(source, name):
    """Every value of a small format; of a large one, each level and tie of `name`, their neighbours and NaNs."""
    if source in CODE_BITS:
        return every_value(source)
    type = NUMPY_TYPES[source]
    if source[0] in "iu":
        near_powers = [sign * (2**power + step) for power in range(65) for step in (-1, 0, 1) for sign in (1, -1)]
        limits = np.iinfo(type)
        return np.array([n for n in [*range(-500, 500), *near_powers] if limits.min <= n <= limits.max], type)
    grid, bits = levels(name), np.dtype(f"u{np.dtype(type).itemsize}")
    points = np.concatenate([grid, (grid[1:] + grid[:-1]) / 2, [np.inf, np.finfo(type).max]]).astype(type).view(bits)
    steps = [0, 1] if len(grid) > 256 else [0, *(1 << bit for bit in range(bits.itemsize * 8 - 8))]
    steps = np.array(steps, bits)[:, None]
    near = np.concatenate([points + steps, points - steps]).ravel().view(type)
    return np.concatenate([near, -near])


def packed(codes):
    return (codes[::2] | codes[1::2] << 4).astype(np.uint8)


def unpacked(nibble_pairs):
    return np.stack([nibble_pairs & 15, nibble_pairs >> 4], axis=-1).ravel()


def assert_same(inputs, got, expected, what):
    wrong = np.flatnonzero(got != expected)
    examples = [(inputs[i], inputs[i : i + 1].tobytes()[::-1].hex(), got[i], expected[i]) for i in wrong[:8]]
    assert not len(wrong), f"{what}: {len(wrong)} wrong; (input, its bits, got, expected): {examples}"
