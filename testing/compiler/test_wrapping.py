"""Emitted lines are short, and breaking them changes nothing."""

import ast
import functools
import operator

import pytest
import tilelang.language as T
from support.compiling import emitted
from support.random_programs import seeded_batch

from tilelang_cutedsl.emit.wrapping import wrapped

TERMS = " + ".join(f"A[i * {number} + (j >> {number})]" for number in range(30))
LINES = [
    f"x = {TERMS}",
    f"Out[{TERMS}] = -({TERMS}) if a < b and not c else f32(1.0)",
    f"if {TERMS} < 3 or {TERMS} > 7: pass",
    f"for i in tl.loop({TERMS}, unroll=True): pass",
    f"tl.printf({'a (long, [odd] message: = if ' * 12!r}, {TERMS})",
    f"tl.printf({('quotes ' + chr(34) + chr(39) + ' and ' + chr(92) + ' and a new line' + chr(10)) * 12!r})",
    f"PLAN = { ({f'key {number}': [number, ['var', -1], (2,)] for number in range(40)})!r}",
]


@pytest.mark.parametrize("line", LINES, ids=range(len(LINES)))
def test_a_broken_line_means_the_same(line):
    head = line.removesuffix(" pass")
    lines = wrapped(head)
    assert max(map(len, lines)) <= 160 < len(head)
    assert ast.dump(ast.parse("\n".join(lines) + line[len(head) :])) == ast.dump(ast.parse(line))


def deeply_nested():
    @T.macro
    def nest(Scores, t, depth):
        if Scores[depth] > t:
            Scores[t + 99] = functools.reduce(operator.add, [Scores[t * number + depth] for number in range(2, 9)])
            if depth:
                nest(Scores, t, depth - 1)

    @T.prim_func
    def kernel(Scores: T.Tensor((4096,), "float32")):
        with T.Kernel(1, threads=32):
            nest(Scores, T.get_thread_binding(), 60)

    return kernel


def long_sum():
    @T.prim_func
    def kernel(A: T.Tensor((64, 64), "float32")):
        with T.Kernel(1, threads=64):
            t = T.get_thread_binding()
            A[t, 0] = functools.reduce(operator.add, [A[t, i] * A[t, 63 - i] for i in range(1, 40)])

    return kernel


@pytest.mark.parametrize("program", [long_sum, deeply_nested, lambda: seeded_batch(3, 6).func])
def test_no_emitted_line_is_over_160_characters(program):
    assert max(map(len, emitted(program()).splitlines())) <= 160
