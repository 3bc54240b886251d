"""Kernels whose divisions are grouped, and operands that test a division's rounding and its extremes."""

import numpy as np
from support.sources import prim_func

LANES = 8
EVERYWHERE = "--cutedsl-quotients.everywhere=true"
FORMS = {
    "a[i] / b[i]": lambda a, b: a / b,
    "a[i] / b[0]": lambda a, b: a / b[:, :1],
    "1 / b[i]": lambda a, b: np.float32(1) / b,
    "448 / b[i]": lambda a, b: np.float32(448) / b,
    "a[i] / 448": lambda a, b: a / np.float32(448),
}
_KERNEL = """
rows = T.dynamic("rows")
def kernel(A: T.Tensor((rows, 8)), B: T.Tensor((rows, 8)), Q: T.Tensor((rows, 8))):
    with T.Kernel(T.ceildiv(rows, 128), threads=128) as block:
        row = block * 128 + T.get_thread_binding()
        a, b = T.alloc_local((8,), "float32"), T.alloc_local((8,), "float32")
        if row < rows:
            for i in T.vectorized(8):
                a[i] = A[row, i]
            for i in T.vectorized(8):
                b[i] = B[row, i]
            {}
            for i in T.vectorized(8):
                Q[row, i] = a[i]
"""
_SPECIAL = (0, np.inf, np.nan, 1e-45, 1e-39, 2.0**-126, 3.4e38, 2.0**-60, 2.0**60, 1)


def kernel(*lines):
    """The lines find a row of each operand in `a` and `b`, and leave their result in `a`."""
    return prim_func(_KERNEL.format("\n            ".join(lines)), "kernel")


def dividing(form):
    return kernel("for i in T.unroll(8):", f"    a[i] = {form}")


def answer(form, a, b):
    with np.errstate(all="ignore"):
        return FORMS[form](a, b)


def at_every_scale():
    """A row for each pair of exponents. Its lanes share them, since one extreme lane sends all to the slow path."""
    generator = np.random.default_rng(0)
    exponents = np.indices((255, 255), np.uint32).reshape(2, -1, 1)
    others = generator.integers(0, 2**32, (2, exponents.shape[1], LANES), np.uint32)
    return tuple((others & 0x807FFFFF | exponents << 23).view(np.float32))


def with_one_special_lane():
    """Each pair of special values, with each sign, in each lane of otherwise plain rows."""
    values = np.array(
        [*_SPECIAL, *(np.nextafter(np.float32(x), np.float32(y)) for x in _SPECIAL[-3:] for y in (0, 1e30))], np.float32
    )
    values = np.concatenate([values, -values])
    x, y, lane = (each.ravel() for each in np.meshgrid(values, values, range(LANES)))
    a, b = np.random.default_rng(1).normal(size=(2, len(lane), LANES)).astype(np.float32)
    a[range(len(lane)), lane], b[range(len(lane)), lane] = x, y
    return a, b


def nearest_to_ties():
    """For odd significands of the divisor, the dividends whose quotients are hardest to round."""
    divisors = np.arange(2**23 + 1, 2**24, 2, dtype=np.uint64)
    inverses = divisors.copy()
    for _ in range(4):  # Each of Newton's steps doubles the bits that are right.
        inverses *= 2 - divisors * inverses
    pairs = []
    for bits in (24, 25):
        for sign in (1, -1):
            # A tie is an odd number of 25 bits, over 2^bits.
            ties = (sign * inverses.astype(np.int64)) % 2**bits | 2**24
            dividends, rest = np.divmod(ties * divisors.astype(np.int64) - sign, 2**bits)
            pairs.append(np.stack([dividends, divisors.astype(np.int64)])[:, (rest == 0) & (dividends < 2**24)])
    both = np.concatenate(pairs, axis=1).astype(np.float32)
    return tuple(each.reshape(-1, LANES).copy() for each in both[:, : both.shape[1] // LANES * LANES])


CASES = (at_every_scale, with_one_special_lane, nearest_to_ties)
