"""Each analysis, asked about small kernels."""

import itertools
import operator
import textwrap

import pytest

from tilelang_cutedsl import ir
from tilelang_cutedsl.analysis import Facts, loops, summary
from tilelang_cutedsl.analysis.aliases import ELSEWHERE
from tilelang_cutedsl.analysis.launches import Usage, argument_usage
from tilelang_cutedsl.analysis.ranges import Range
from tilelang_cutedsl.target import Target

ANY_I32 = Range(-(2**31), 2**31 - 1)
BARRIER = "tirx.tvm_storage_sync('shared')"


class Kernel:
    """X and Y are restricted, and U and V are not. `kernel['a']` is a variable."""

    def __init__(self, *lines, launches=("grid=(8, n, 1), block=(128, 1, 1)",)):
        tensors = [f"{name}: ptr(f32, 'global', restrict={name in 'XY'})" for name in "XYUV"]
        declared = [f"{name}: tensor(ptr(f32, 'global'), 'float32', 32)" for name in "XYUV"]
        body = textwrap.indent("\n".join(("t = launch_index('threadIdx.x')", *lines)), " ")
        self.module = ir.parse(
            f"@kernel\ndef k({', '.join(tensors)}, n: i32):\n{body}\n"
            f"@host\ndef main({', '.join(declared)}, n: scalar(i32, 'int32')):\n pass\n"
            + "".join(f" launch('k', X, Y, U, V, n, {launch})\n" for launch in launches)
        )
        (kernel,) = self.module.kernels
        self.facts, self.last = Facts(kernel, self.module), kernel.body[-1]
        self._vars = {var.name: var for var in (*self.facts.definitions, *(param.var for param in kernel.params))}

    def __getitem__(self, name):
        return ELSEWHERE if name == "elsewhere" else self._vars[name]


def names(buffers):
    return " ".join(sorted(buffer.name for buffer in buffers))


# Aliases

TILES = (
    "whole = alloc(u8, 'shared.dyn', None)",
    "A: ptr(f32, 'shared.dyn') = tirx.handle_add_byte_offset[handle](whole, 0)",
    "B: ptr(f32, 'shared.dyn') = tirx.handle_add_byte_offset[handle](whole, 512)",
    "own = alloc(f32, 'local', 4)",
)


@pytest.mark.parametrize(
    ("pointer", "buffers"),
    [
        ("address(X[4])", "X"),
        ("tirx.handle_add_byte_offset[handle](address(X[4]), n)", "X"),
        ("X if n < 0 else Y", "X Y"),
        ("address(B[1])", "B"),
        ("tirx.handle_add_byte_offset[handle](whole, 16)", "whole"),
        ("own.pointer_at[handle](u64(n))", "elsewhere"),
        ("own.imported_call[handle]('choose', X)", "elsewhere"),
    ],
)
def test_what_a_pointer_may_reach(pointer, buffers):
    kernel = Kernel(*TILES, f"P = {pointer}")
    assert names(kernel.facts.aliases.buffers(kernel["P"])) == buffers


def test_which_buffers_may_overlap():
    kernel = Kernel(*TILES, "own.imported_call('keep', Y)")
    pairs = itertools.combinations(["X", "Y", "U", "V", "A", "B", "own", "elsewhere"], 2)
    overlapping = {f"{a} {b}" for a, b in pairs if kernel.facts.aliases.may_overlap(kernel[a], kernel[b])}
    assert overlapping == {"U V", "A B", *(f"{name} elsewhere" for name in "YUVAB")}


@pytest.mark.parametrize(
    ("line", "escaped"),
    [
        ("Y[0] = X", "X"),
        ("a = u64(X)", "X"),
        ("tl.unheard_of(address(X[1]))", "X"),
        ("own.imported_call('f', address(X[0], reference='mutable'), address(Y[0], reference='const'))", "X"),
        ("own.imported_call('f', X[0])", ""),
        ("a = own.compared_address[u64](X)", ""),
        ("tl.atomic_addx2_elem_op(address(Y[0]), address(X[0]))", ""),
    ],
)
def test_what_escapes(line, escaped):
    assert names(Kernel(line).facts.aliases.escaped) == escaped


# Effects


@pytest.mark.parametrize(
    ("value", "reads", "writes", "changes_something", "is_safe_to_speculate"),
    [
        ("n // 3 + n % (t + 1)", "", "", False, True),
        ("div(1.0, f32(n))", "", "", False, True),
        ("n // t", "", "", False, False),
        ("div(n, -1)", "", "", False, False),
        ("X[0] + U[0]", "U X", "", False, False),
        ("tl.atomic_add_ret_elem_op[f32](address(X[0]), Y[0])", "X Y", "X", True, False),
        ("tl.rng_rand[u32]()", "", "", True, False),
        ("own.imported_call[i32]('f')", "elsewhere", "elsewhere", True, False),
    ],
)
def test_the_effects_of_a_value(value, reads, writes, changes_something, is_safe_to_speculate):
    kernel = Kernel(f"a = {value}")
    effects = kernel.facts.effects.of(kernel.last)
    assert (names(effects.reads), names(effects.writes)) == (reads, writes)
    assert (effects.changes_something, effects.is_safe_to_speculate) == (changes_something, is_safe_to_speculate)


@pytest.mark.parametrize(
    ("stmt", "always_ends"),
    [
        (f"for i in range(0, 4, 1): {BARRIER}", True),
        ("tl.device_assert(n < 0)", True),
        ("for i in range(0, n, 1): pass", False),
        ("while n < 0: pass", False),
        ("if n < 0: return", False),
        ("tl.sync_grid()", False),
    ],
)
def test_whether_the_next_statement_follows(stmt, always_ends):
    kernel = Kernel(stmt)
    assert kernel.facts.effects.of(kernel.last).always_ends is always_ends


@pytest.mark.parametrize(
    ("stmt", "changed"),
    [
        ("X[0] = 1.0", "X"),
        ("U[0] = 1.0", "U V"),
        (BARRIER, "Y tile"),
        ("tirx.ptx_wait_group(0)", "tile"),
        ("tl.pdl_sync()", "U V X Y tile"),
        ("own.imported_call('f', address(own[0]))", "U V Y own tile"),
        ("extern('debug_print_msg', 'cluster barrier')", ""),
    ],
)
def test_what_may_change_across_a_statement(stmt, changed):
    allocations = "own = alloc(f32, 'local', 1)", "tile = alloc(f32, 'shared', 4)"
    kernel = Kernel(*allocations, "own[0] = 0.0", "Y[t] = 0.0", "tl.ptx_cp_async(address(tile[0]), X, 4)", stmt)
    buffers = [kernel[name] for name in ("X", "Y", "U", "V", "own", "tile")]
    assert names(each for each in buffers if kernel.facts.effects.may_change(kernel.last, [each])) == changed


@pytest.mark.parametrize(
    ("stmt", "constant"),
    [(BARRIER, "X Y"), ("Y[0] = X[0]", "X"), ("own.imported_call('f', X)", "Y"), ("tl.pdl_sync()", "")],
)
def test_which_tensors_are_constant(stmt, constant):
    facts = Kernel(stmt).facts
    assert names(param.var for param in facts.kernel.params if facts.effects.is_constant(param)) == constant


# Ranges


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("t * 4 + launch_index('blockIdx.x')", (0, 515)),
        ("launch_index('blockIdx.y')", (0, 2**31 - 2)),
        ("launch_index('blockIdx.y') * 2", ANY_I32),
        ("i64(launch_index('blockIdx.y')) * i64(2)", (0, 2**32 - 4)),
        ("i8(t + 1)", (-128, 127)),
        ("u32(t - 1)", (0, 2**32 - 1)),
        ("n & 7 if n < 0 else -2", (-2, 7)),
        ("t << n", ANY_I32),
        ("i32(X[0])", ANY_I32),
        ("ramp(t, -2, i32x4)", (-6, 127)),
    ],
)
def test_the_range_of_a_value(value, expected):
    kernel = Kernel(f"a = {value}")
    assert kernel.facts.ranges.of(kernel["a"]) == expected


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [("2, t, 3", (2, 126)), ("0, n, 1", (0, 2**31 - 2)), ("0, n, 2", ANY_I32), ("0, 8, n", ANY_I32)],
)
def test_the_range_of_a_counter(bounds, expected):
    kernel = Kernel(f"for i in range({bounds}): pass")
    assert kernel.facts.ranges.of(kernel["i"]) == expected


OPERATORS = {
    **{f"a {spelt} b": getattr(operator, name) for spelt, name in [("+", "add"), ("-", "sub"), ("*", "mul")]},
    **{f"a {spelt} b": getattr(operator, name) for spelt, name in [("&", "and_"), ("|", "or_"), ("^", "xor")]},
    "min(a, b)": min,
    "max(a, b)": max,
    "a // b": lambda a, b: a // b if b else None,
    "a % b": lambda a, b: a % b if b else None,
    "div(a, b)": lambda a, b: int(a / b) if b else None,
    "rem(a, b)": lambda a, b: a - int(a / b) * b if b else None,
    "a << b": lambda a, b: a << b if 0 <= b < 8 else None,
    "a >> b": lambda a, b: a >> b if 0 <= b < 8 else None,
}


@pytest.mark.parametrize("spelt", OPERATORS)
def test_a_range_holds_every_result_of_an_operator(spelt):
    for spans in itertools.product([range(-9, -2), range(-3, 5), range(1, 7), range(100, 120)], repeat=2):
        a, b = (f"range(i8({span.start}), i8({span.stop}), i8(1))" for span in spans)
        kernel = Kernel(f"for a in {a}:", f" for b in {b}: c = {spelt}")
        results = [OPERATORS[spelt](*pair) for pair in itertools.product(*spans)]
        low, high = kernel.facts.ranges.of(kernel["c"])
        assert all(low <= (result + 128) % 256 - 128 <= high for result in results if result is not None), spans
        assert kernel.facts.ranges.may_be_undefined(kernel["c"]) or None not in results, spans


# Loops


@pytest.mark.parametrize(
    ("bounds", "turns"),
    [("1, 8, 3", 3), ("8, 1, 1", 0), ("0, n, 1", None), ("8, 0, -1", None), (f"u64(0), u64({2**63}), u64(1)", 2**63)],
)
def test_the_turns_of_a_loop(bounds, turns):
    assert loops.turns(Kernel(f"for i in range({bounds}): pass").last) == turns


@pytest.mark.parametrize(
    ("bounds", "value", "is_fixed", "becomes_constant"),
    [
        ("0, 64, 1, unroll=True", "i * 2", True, True),
        ("0, 64, 1", "i * 2", True, False),
        ("0, 4, 1, unroll=2", "i", True, False),
        ("0, n, 1, unroll=True", "i", False, False),
        ("0, 4, 1, unroll=True", "i + t", False, False),
    ],
)
def test_what_unrolling_makes_constant(bounds, value, is_fixed, becomes_constant):
    kernel = Kernel(f"for i in range({bounds}): a = {value}")
    assert kernel.facts.loops.is_fixed(kernel["a"]) is is_fixed
    assert kernel.facts.loops.becomes_constant(kernel["a"]) is becomes_constant


def test_a_name_that_is_used_twice_is_followed_once(monkeypatch):
    kernel = Kernel("for a0 in range(0, 4, 1, unroll=True):", *(f" a{i + 1} = a{i} + a{i}" for i in range(8)))
    asked = []
    monkeypatch.setattr(loops, "is_unrolled", lambda loop: asked.append(loop) or True)
    assert kernel.facts.loops.becomes_constant(kernel["a8"])
    assert asked == [kernel.last]


@pytest.mark.parametrize(
    ("index", "steps"),
    [
        ("t * 8 + i * 4 + n", [4, 4]),
        ("(i >> 1) * 64 + (i & 1)", [1, 63]),
        ("i * n", [None, None]),
        ("i * 0x40000000", [2**30, None]),
    ],
)
def test_how_an_index_advances(index, steps):
    kernel = Kernel(f"for i in range(0, 3, 1): a = {index}")
    assert [loops.advance(kernel.last.body[0].value, kernel["i"], i) for i in range(2)] == steps


# Geometry and roles


@pytest.mark.parametrize(
    ("blocks", "threads", "is_fixed", "has_whole_warps"),
    [
        (["64, 2, 1"], (64, 2, 1), True, True),
        (["16, 2, 1"], (16, 2, 1), True, False),
        (["64, 1, 1", "128, 1, 1"], (128, 1, 1), False, True),
        (["48, 1, 1", "128, 1, 1"], (128, 1, 1), False, False),
        (["32, 1 if n < 9 else 4, 1"], (32, 4, 1), False, True),
        (["n, 1, 1"], None, False, False),
        ([], None, False, False),
    ],
)
def test_the_geometry_holds_for_every_launch(blocks, threads, is_fixed, has_whole_warps):
    geometry = Kernel(launches=[f"grid=(1, 1, 1), block=({block})" for block in blocks]).facts.geometry
    assert (geometry.threads, geometry.has_fixed_threads) == (threads, is_fixed)
    assert geometry.has_whole_warps is has_whole_warps


@pytest.mark.parametrize(
    ("condition", "writers"),
    [
        ("t < 32", [(range(32), "X"), (range(32, 128), "Y")]),
        ("96 <= t", [(range(96), "Y"), (range(96, 128), "X")]),
        ("t < 48", []),
        ("t < 128", []),
        ("n < 32", []),
    ],
)
def test_a_branch_between_warps_gives_them_roles(condition, writers):
    facts = Kernel(f"if {condition}: X[0] = 0.0", "else: Y[0] = 0.0").facts
    roles = [role for split in facts.roles.splits for role in split]
    assert [(role.threads, names(facts.effects.of(role.body).writes)) for role in roles] == writers


# Asynchronous work, launches and the summary


def test_what_copies_in_flight_use():
    copies = "tl.ptx_cp_async(address(A[0]), X, 4)", "tl.tma_store(Y, address(B[0]), 16)"
    kernel = Kernel(*TILES, "own[0] = U[0]", *copies)
    asynchrony = kernel.facts.asynchrony
    assert [names(asynchrony.written_by(queue)) for queue in ir.Queue] == ["A", "", "Y", ""]
    assert names(asynchrony.lent) == "A B X Y"
    assert names(asynchrony.own_reads(kernel.facts.kernel)) == "U"


def usage_of(module):
    usage = argument_usage(module, Target("sm_90a"), lambda kernel: Facts(kernel, module))
    return {var.name: each for var, each in usage.items() if each != Usage()}


def test_what_the_launcher_must_check_and_count_as_written():
    module = Kernel(
        "Y[0] = X[0, f32x8]", "U[ramp(0, 2, i32x4)] = broadcast(0.0, f32x4)", "own.imported_call('f', V)"
    ).module
    assert usage_of(module) == {"X": Usage(16), "Y": Usage(16, True), "U": Usage(4, True), "V": Usage(16, True)}


@pytest.mark.parametrize(("line", "usage"), [("P[0] = 1.0", {"X": Usage(1, True)}), ("a = P[0]", {})])
def test_a_tensor_is_followed_through_its_address_as_a_number(line, usage):
    module = ir.parse(
        f"@kernel\ndef k(at: u64):\n P: ptr(f32, 'global') = own.pointer_at[handle](at)\n {line}\n"
        "@host\ndef main(X: tensor(ptr(f32, 'global'), 'float32', 32)):\n at = tirx.reinterpret[u64](X) + u64(4)\n"
        " launch('k', at, grid=(1, 1, 1), block=(1, 1, 1))"
    )
    assert usage_of(module) == usage


@pytest.mark.parametrize(("op", "races"), [("tl.atomic_add_ret_elem_op[f32]", True), ("tl.atomic_add_elem_op", False)])
def test_only_an_atomics_result_depends_on_timing(op, races):
    assert summary.depends_on_timing(Kernel(f"{op}(address(X[0]), 1.0)").facts) is races
