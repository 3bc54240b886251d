"""The text form says all that there is to a module, and reads back."""

import dataclasses
import math

import pytest
from support import foreign_kernels, load_shapes, random_kernels, tensor_kernels, tuned_shapes
from support.compiling import compilation

from tilelang_cutedsl import ir
from tilelang_cutedsl.support.dtypes import BOOL, F32, F64, HANDLE, I32, VOID

EVERY_FORM = """\
@kernel(min_blocks_per_sm=2, cluster=(2, 1, 1))
def k(X: ptr(f32, 'global', restrict=True, shape=(None, 4), readonly=True, noalias=True, alignment=16), n: i32):
    t = launch_index('threadIdx.x')
    wide: i64 = n
    total = alloc(f32, 'local.var', 1, -0.0)
    tile = alloc(u8, 'shared.dyn', None)
    attribute('note', 1)
    for i in range(0, n, 2, unroll=4):
        if (t < 1) == (n < 2) and (not (t < 3) or n - (t - 1) < -1):
            continue
        else:
            total[0] = min(total[0], X[i]) if (n if t < 0 else 0) < 1 else float("inf")
    while ~t != rem(n, 3):
        break
    X[ramp(0, 2, i32x2)] = shuffle((X[0, f32x4], broadcast(1.5, f32x2)), (5, 0), f32x2)
    tile[typed(t + 1, u32)] = cast(X[0], e4m3, rounding='rs', saturate=False, random_bits=u32(t))
    X[i64(1)] = let(a := cast(2, f32), P := declared(address(X[1]), ptr(f32, 'global')), a * P[0])
    extern[f32]('tl::AllReduce::run', X[0], template=('tl::SumOp', '32'))
    own.imported_call('bump', address(total[0], reference='mutable'), size=3)
    return


@host(sizes={'n': i32}, outputs=(0,))
def main(X: tensor(ptr(f32, 'global'), 'float32', 32, shape=(n, 4), strides=(4, 1)), scale: scalar(f32, 'float32')):
    launch('k', X, n, grid=(n, 1, 1), block=(32, 1, 1), shared_bytes=n * 4, cooperative=True, dependent=True)


imported_source('// "one"\\n')
"""
ODD = [
    "",
    'it\'s "so"',
    "a\nb\\",
    "\0\r\u2028",
    "{x} %d",
    "名前",
    "ﬁ",
    "if",
    "None",
    "alloc",
    "i32",
    "tl",
    "1.a",
    "__debug__",
]


def structure(value, seen):
    """Every field but lines, numbers of products and names of variables, so that what the printer leaves out shows."""
    if isinstance(value, ir.Var):
        return seen.setdefault(value, len(seen)), value.dtype, value.pointee, value.scope
    if isinstance(value, ir.Const):
        return value.dtype, float(value.value).hex() if value.dtype.is_float else int(value.value)
    if dataclasses.is_dataclass(value):
        fields = [
            structure(part, seen) for name, part in sorted(vars(value).items()) if name not in ("location", "number")
        ]
        return ir.Cast if isinstance(value, ir.Cast) else type(value), fields
    return [structure(part, seen) for part in value] if isinstance(value, tuple) else value


def assert_reads_back(module):
    text = ir.to_text(module)
    assert ir.to_text(ir.parse(text)) == text
    assert structure(ir.parse(text), {}) == structure(module, {})


def module_of(*body, params=(), name="k"):
    return ir.Module(ir.Host("main"), (ir.Kernel(name, tuple(map(ir.Param, params)), body),))


def test_every_kind_of_node():
    module = ir.parse(EVERY_FORM)
    assert ir.to_text(module) == EVERY_FORM
    kinds = {each for name in ir.__all__ if isinstance(each := getattr(ir, name), type) and issubclass(each, ir.Node)}
    used = {type(node) for root in (module.host, *module.kernels) for node in ir.walk(root)}
    assert kinds - used == {ir.Node, ir.Expr, ir.Stmt}


@pytest.mark.parametrize(
    "make",
    [
        lambda: tensor_kernels.gemm(256, 256, 256, "float16", "float32", swizzle="row"),
        tensor_kernels.multicast,
        lambda: foreign_kernels.plain_c,
        lambda: random_kernels.draw_everything(random_kernels.GENERATORS[0]),
        lambda: load_shapes.rows_kernel(load_shapes.gathered),
        tuned_shapes.reverse_rows,
    ],
    ids=["gemm", "cluster", "imported C", "random numbers", "gather", "packed blocks"],
)
def test_lowered_kernels_before_and_after_the_passes(make):
    compiled = compilation(make())
    assert_reads_back(compiled.as_read)
    assert_reads_back(compiled.module)


@pytest.mark.parametrize("text", ODD)
def test_any_string_stays_a_string_and_any_name_a_name(text):
    one, twin, tensor = ir.Var(I32, text), ir.Var(I32, text), ir.Var(HANDLE, text, I32, "global")
    call = ir.Call(VOID, text, (ir.Text(HANDLE, text), one, twin), True, {text: text}, (text,))
    (kernel,) = module_of(
        ir.Bind(twin, ir.Load(I32, tensor, one)), ir.Evaluate(call), params=(one, tensor), name=text
    ).kernels
    size = ir.Var(I32, text)
    argument = ir.Argument(ir.Var(HANDLE, text, I32, "global"), text, "int32", ir.Tensor(32, (size,), labels=(text,)))
    launch = ir.Launch(text, (size, argument.var), (size,) * 3, (size,) * 3)
    assert_reads_back(ir.Module(ir.Host(text, (argument,), (launch,)), (kernel,), text))


@pytest.mark.parametrize("value", [0.0, -0.0, math.inf, -math.inf, math.nan, 5e-324, 0.1, 1e300])
def test_floats_keep_their_value(value):
    assert_reads_back(module_of(*(ir.Evaluate(ir.Const(dtype, value)) for dtype in (F32, F64))))


@pytest.mark.parametrize(
    "line",
    [
        "X[0] = unknown",
        "X[0] = 2 ** 3",
        "X[0] = cast(1, f33)",
        "X[0] = cast(1, f32, colour=1)",
        "X[0] = address(1)",
        "a = alloc(f32, 'local', print('ran'))",
        "import os",
        "return 1",
        "launch('k')",
    ],
)
def test_a_fault_in_the_text_is_named_with_its_line(line, capsys):
    with pytest.raises(SyntaxError) as raised:
        ir.parse(f"@kernel\ndef k(X: ptr(f32, 'global')):\n    {line}\n", "case.ir")
    assert (raised.value.filename, raised.value.lineno) == ("case.ir", 3)
    assert not capsys.readouterr().out


def test_nodes_tell_apart_what_python_finds_equal():
    zero, nan = ir.Const(F32, 0.0), ir.Const(F32, math.nan)
    assert not ir.is_same(zero, ir.Const(F32, -0.0))
    assert ir.is_same(nan, ir.Const(F32, float("nan")))
    assert ir.updated(zero, value=0.0) is zero
    assert math.copysign(1, ir.updated(zero, value=-0.0).value) == -1
    once = ir.For(ir.Var(I32, "i"), *[ir.Const(I32, 1)] * 3, (), unroll=1)
    assert ir.updated(once, unroll=True).unroll is True
    assert not ir.is_same(ir.Var(BOOL, "a"), ir.Var(BOOL, "a"))
