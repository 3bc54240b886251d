"""The shortcuts in front of Z3 give Z3's answers."""

import contextlib
import math
import operator
import random

import pytest
import tilelang.language as T
from support.compiling import compilation
from support.releases import since
from tilelang import tvm

from tilelang_cutedsl.compat import prover

tirx = tvm.tirx
# Each operation on TIR, and on Python's integers.
_SAME = [operator.mul, operator.floordiv, operator.mod, operator.and_, operator.xor, operator.rshift, operator.lshift]
_WITH_CONSTANT = [*zip(_SAME, _SAME, strict=True), (tirx.truncdiv, lambda a, b: int(a / b)), (tirx.truncmod, math.fmod)]
_COMBINE = [(operator.add, operator.add), (operator.sub, operator.sub), (tirx.min, min), (tirx.max, max)]
POINTS = [(x, y) for x in range(4) for y in range(3)]


def random_term(rng, variables, depth):
    """A TIR expression, and its value at each of POINTS."""
    if depth == 0:
        axis, offset = rng.randrange(2), rng.randrange(4)
        return variables[axis] - offset, [point[axis] - offset for point in POINTS]
    left, left_values = random_term(rng, variables, depth - 1)
    if rng.random() < 0.6:
        (build, compute), right = rng.choice(_WITH_CONSTANT), rng.randrange(2, 8)
        return build(left, right), [int(compute(value, right)) for value in left_values]
    (build, compute), (right, right_values) = rng.choice(_COMBINE), random_term(rng, variables, depth - 1)
    return build(left, right), list(map(compute, left_values, right_values))


@since("0.1.16", "a limit for Z3 that can be raised, and a sound truncating division")
def test_exactly_the_true_claims_are_proved():
    assert prover.install()
    rng, (a, b) = random.Random(0), (tirx.Var(name, "int32") for name in "ab")
    generous = tvm.transform.PassContext(config={"arith.z3_rlimit": 10**8})
    with prover.shortcuts() as counts, generous:
        for _ in range(60):
            analyzer, (term, values) = tvm.arith.Analyzer(), random_term(rng, [a, b], 2)
            analyzer.bind(a, tvm.ir.Range(0, 4))
            analyzer.bind(b, tvm.ir.Range(0, 3))
            is_decidable = "bitwise" not in str(term) and "shift" not in str(term)  # Z3 gives up on some of these
            for limit in (3, 9):
                reached = {value for (x, y), value in zip(POINTS, values, strict=True) if x + y < limit}
                with analyzer.constraint_scope(a + b < limit):
                    for value in range(-1, 3):
                        if value in reached or is_decidable:
                            assert analyzer.can_prove(term != value) == (value not in reached), (term, value, limit)
    assert counts["refuted"] > 30
    assert counts["solved"] > 5


@since("0.1.16", "a limit for Z3 that can be lowered")
@pytest.mark.parametrize("threads", [32, 1024])
def test_a_claim_with_few_cases_is_decided_where_z3_gives_up(threads):
    thread, turn = tirx.Var("thread", "int32"), tirx.Var("turn", "int32")
    row = (turn * 8 + thread // 16) % 7
    square = (thread * thread + turn * turn * 4 + row * 8) % 4

    def proved(claim):
        with tvm.transform.PassContext(config={"arith.z3_rlimit": 1}):
            analyzer = tvm.arith.Analyzer()
            analyzer.bind(thread, tvm.ir.Range(0, threads))
            analyzer.bind(turn, tvm.ir.Range(0, 28))
            return analyzer.can_prove(claim)

    assert not proved(square < 2)
    with prover.shortcuts():
        assert proved(square < 2)
        for last in (0, 13 * 17, (threads - 1) * 27):
            assert not proved(tirx.any(thread * turn != last, square > 1))


def test_an_analyzer_outlives_the_shortcuts():
    a, b = tirx.Var("a", "int32"), tirx.Var("b", "int32")
    analyzer = tvm.arith.Analyzer()
    with prover.shortcuts():
        analyzer.bind(a, tvm.ir.Range(0, 10))
        assert not analyzer.can_prove(a * a < 81)
    with analyzer.constraint_scope(a + b == 2 * b):
        assert analyzer.can_prove(b * a != 50)
    assert not analyzer.can_prove(b * a != 50)


def ragged_rows():
    """Its bounds checks and barriers hang on what Z3 says."""
    rows = T.dynamic("rows")

    @T.prim_func
    def kernel(
        X: T.Tensor((rows, 200), "float16"), Order: T.Tensor((rows,), "int32"), Y: T.Tensor((200, rows), "float16")
    ):
        with T.Kernel(T.ceildiv(rows, 24), T.ceildiv(200, 64), threads=128) as (a, b):
            tile = T.alloc_shared((24, 64), "float16")
            for i, j in T.Parallel(24, 64):
                tile[i, j] = X[Order[a * 24 + i], b * 64 + j]
            for j, i in T.Parallel(64, 24):
                Y[b * 64 + j, a * 24 + i] = tile[i, j] + tile[(i * i) % 24, j]

    return kernel


@pytest.fixture
def answers(monkeypatch):
    """For each lowering that took the shortcuts, how its questions were answered."""
    seen, shortcuts = [], prover.shortcuts

    @contextlib.contextmanager
    def counted():
        with shortcuts() as counts:
            seen.append(counts)
            yield counts

    monkeypatch.setattr(prover, "shortcuts", counted)
    return seen


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_lowering_gives_the_same_program_as_with_the_shortcuts_switched_off(arch, answers):
    func = ragged_rows()
    quick = compilation(func, arch).lowered
    plain = compilation(func, arch, compile_flags="--cutedsl-no-z3-shortcuts").lowered
    (counts,) = answers
    assert min(counts[kind] for kind in ("refuted", "remembered", "solved")) > 0, counts
    assert quick.device.script() == plain.device.script()
