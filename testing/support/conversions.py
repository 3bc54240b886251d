"""Tables of conversions and their answers. A table becomes one function, for the CPU or for a card."""

import functools
import itertools
import tempfile

import cutlass.cute as cute
import numpy as np
from support import narrow_floats as reference
from support.compiling import pointer_to, trace_on_cpu
from support.narrow_floats import CODE_BITS, NARROW, NUMPY_TYPES, exact, hard_inputs

from tilelang_cutedsl import device as tl
from tilelang_cutedsl.device.core.values import TYPES

THREADS = 1024
_WIDTHS = (1, 2, 3, 4, 8, 16, 32)
_COMMON_MULTIPLE = 96


def padded(values):
    """Shuffled, so that each lane meets every kind of value and of neighbour."""
    whole = np.resize(values, -(-len(values) // _COMMON_MULTIPLE) * _COMMON_MULTIPLE)
    return whole[np.random.default_rng(0).permutation(len(whole))]


class Conversion:
    """`function` of each vector of `lanes` inputs, and of its random word if there are `words`."""

    def __init__(self, source, to, lanes, inputs, answer, function=None, words=None, note=""):
        self.source, self.to, self.lanes, self.inputs, self.answer = source, to, lanes, inputs, answer
        self.function, self.words = function or TYPES[to], words
        self.label = f"{source} to {to} x{lanes} {note}"

    def place(self, reserve):
        is_nibbles = TYPES[self.source].bits == 4
        self._inputs_at = reserve(reference.packed(self.inputs.view(np.uint8)) if is_nibbles else self.inputs)
        self._words_at = None if self.words is None else reserve(self.words)
        self._size = len(self.inputs) * TYPES[self.to].bits // 8
        self._results_at = reserve(np.full(self._size, 0x15, np.uint8))

    def trace(self, memory, first, stride):
        for index in tl.loop(first, len(self.inputs) // self.lanes, stride, unroll=1):
            arguments = [(memory + self._inputs_at).view(TYPES[self.source]).load(index * self.lanes, self.lanes)]
            if self.words is not None:
                arguments.append((memory + self._words_at).view(tl.u32)[index])
            (memory + self._results_at).view(TYPES[self.to]).store(index * self.lanes, self.function(*arguments))

    def check(self, memory):
        stored = memory[self._results_at : self._results_at + self._size]
        if self.to == "tf32":
            stored = stored.view(np.uint32) & 0xFFFFE000
        results = (reference.unpacked(stored) if TYPES[self.to].bits == 4 else stored).view(NUMPY_TYPES[self.to])
        reference.assert_same(self.inputs, exact(results), self.answer(), self.label)


class Table:
    """Conversions whose inputs and results lie in one block of memory."""

    def __init__(self, conversions):
        self.conversions, self._parts, self._size = list(conversions), [], 0
        for conversion in self.conversions:
            conversion.place(self._reserve)

    def _reserve(self, array):
        offset = self._size
        self._parts.append((offset, array))
        self._size += -(-array.nbytes // 256) * 256
        return offset

    def memory(self):
        room = np.zeros(self._size + 256, np.uint8)
        memory = room[-room.ctypes.data % 256 :][: self._size]
        for offset, array in self._parts:
            memory[offset : offset + array.nbytes] = array.view(np.uint8)
        return memory

    def _trace(self, memory, first, stride):
        for conversion in self.conversions:
            conversion.trace(memory, first, stride)

    def run_on_cpu(self):
        memory = self.memory()
        trace_on_cpu(lambda: self._trace(pointer_to(memory, tl.u8), tl.i32(0), 1))
        return memory

    def build(self, arch="sm_90a", **target_options):
        """A kernel for one block of `THREADS`, whose only parameter is the memory."""
        from tilelang_cutedsl.device.core import trace

        target = tl.Target(arch, **target_options)

        @cute.kernel(preprocess=False)
        def convert(memory):
            with trace.tracing(target):
                self._trace(memory.enter(), tl.thread_idx("x", THREADS), THREADS)

        @cute.jit(preprocess=False)
        def launch(grid, memory):
            convert(tl.tensor_argument(memory, tl.u8)).launch(grid=grid, block=(THREADS, 1, 1), min_blocks_per_mp=1)

        with tempfile.TemporaryDirectory() as directory:
            return tl.build(launch, (tl.fake_grid(), tl.fake_tensor(tl.u8)), target, directory)

    def check(self, memory):
        failures = []
        for conversion in self.conversions:
            try:
                conversion.check(memory)
            except AssertionError as failure:
                failures.append(str(failure))
        assert not failures, f"{len(failures)} of {len(self.conversions)} are wrong:\n" + "\n".join(failures[:12])


def _at_widths(source, to, widths, answer, values=None, **keywords):
    inputs = padded(hard_inputs(source, to) if values is None else values)
    cached = functools.cache(lambda: answer(exact(inputs)))
    return [Conversion(source, to, lanes, inputs, cached, **keywords) for lanes in widths]


def plain(source, to, widths, values=None):
    return _at_widths(source, to, widths, lambda numbers: reference.plain_cast(numbers, source, to), values)


def every_pair():
    """Each pair at one width; the widths take turns."""
    for (source, to), lanes in zip(itertools.permutations(NUMPY_TYPES, 2), itertools.cycle((1, 2, 4, 3, 8))):
        yield from plain(source, to, [lanes])


def every_width():
    """The pairs whose code depends on the width."""
    pairs = [(wide, narrow) for wide in ("f32", "bf16", "f16") for narrow in ("e4m3", "e5m2", "e8m0", "e2m1")]
    pairs += [("f32", "bf16"), ("f32", "f16"), ("i8", "i4"), ("u8", "u4"), ("bf16", "i4"), ("f16", "u4")]
    for wide, narrow in [*pairs, ("e4m3", "e2m1"), ("e5m2", "e2m1")]:
        widths = _WIDTHS if TYPES[narrow].bits == 4 else _WIDTHS[:5]
        yield from plain(wide, narrow, widths)
        yield from plain(narrow, wide, widths, np.tile(hard_inputs(narrow, wide), 16 if narrow == "e2m1" else 1))
    # Here the lower half of an f32 counts only as zero or not, and `hard_inputs` tries each of its bits.
    bits = np.arange(1 << 16, dtype=np.uint32)[:, None] << 16 | np.array([0, 1, 0xFFFF], np.uint32)
    for to in ("e2m1", "e8m0"):
        yield from plain("f32", to, [8], bits.ravel().view(np.float32))


def rounded(source, to, mode, widths, saturate=False):
    def answer(numbers):
        if reference.is_integer(to):
            return reference.to_integer(numbers, source, to, mode)
        return reference.to_float(numbers, to, mode, saturate)

    def function(value):
        return tl.rounded_cast(value, TYPES[to], mode, saturate)

    return _at_widths(source, to, widths, answer, function=function, note=f"{mode} saturate={saturate}")


def rounding_modes():
    pairs = [("f32", to) for to in ("tf32", "i4", "u8", "i16", "u16", "i32", "u64")]
    pairs += [("f64", to) for to in ("f32", "tf32", "i8", "i16", "u32", "i64")] + [("f16", "bf16")]
    pairs += [("i32", "f32"), ("i32", "f16"), ("u32", "bf16"), ("i64", "f32"), ("u64", "f32"), ("i64", "f64")]
    for mode in reference.TO_WHOLE:
        for source, to in pairs:
            yield from rounded(source, to, mode, [2])
        yield from rounded("f32", "f16", mode, [1, 2])
        yield from rounded("f32", "bf16", mode, [1, 2])
        for source, to in (("f64", "f16"), ("f32", "tf32"), ("f64", "f32")):
            yield from rounded(source, to, mode, [1], saturate=True)


def stochastic(to, lanes):
    """Half the inputs lie where the random bits just carry, or just do not."""
    generator, special = np.random.default_rng(lanes), padded(hard_inputs("f32", to)[:: 8 if CODE_BITS[to] > 8 else 1])
    special[:12] = np.array([0x7F800000, 0xFF800000, 0x7FFFFFFF, 0xFFFFFFFF] * 3, np.uint32).view(np.float32)
    words = generator.integers(1 << 32, size=2 * len(special) // lanes, dtype=np.uint32)
    words[::7], words[1::7] = 0xFFFFFFFF, 0
    noise = reference.lane_noise(words, to, lanes)
    level = generator.choice(reference.levels(to)[:-1], len(special))
    carrying = (level + (1 - noise[len(special) :]) * reference.spacing(level, to)).astype(np.float32).view(np.uint32)
    nudge, sign = generator.integers(2, size=(2, len(special)), dtype=np.uint32)
    inputs = np.concatenate([special, (carrying - nudge | sign << 31).view(np.float32)])

    def function(value, word):
        return tl.stochastic_cast(value, TYPES[to], word)

    def answer():
        return reference.stochastic(exact(inputs), noise, to)

    return Conversion("f32", to, lanes, inputs, answer, function, words, "rs")


def stochastic_rounding():
    yield from (stochastic(to, lanes) for to in CODE_BITS if to != "e8m0" for lanes in (1, 2, 4, 8))


def portable_narrow_floats():
    """What cards before Hopper run."""
    from tilelang_cutedsl.device.numeric import minifloat

    for name in NARROW:
        encode = functools.partial(minifloat.encode, to=TYPES[name])
        yield from _at_widths("f32", name, [2], functools.partial(reference.to_float, name=name), function=encode)
        yield from _at_widths(name, "f32", [2], np.asarray, function=lambda value: tl.f32(minifloat.decode(value)))


TABLES = (every_pair, every_width, rounding_modes, stochastic_rounding, portable_narrow_floats)
