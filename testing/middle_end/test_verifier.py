"""The verifier tells a program's fault, which has a line, from a pass's."""

from dataclasses import replace

import pytest

from tilelang_cutedsl import ir
from tilelang_cutedsl.errors import UnsupportedError
from tilelang_cutedsl.ir.verifier import MAX_BLOCK_DEPTH, BrokenModuleError

SOUND = """\
@kernel
def k(X: ptr(i32, 'global')):
    for i in range(0, 4, 1):
        a = X[i]
        X[i] = a + a
        break
@host
def main(X: tensor(ptr(i32, 'global'), 'int32', 32)):
    launch('k', X, grid=(1, 1, 1), block=(32, 1, 1))
"""


def with_body(change):
    module = ir.parse(SOUND)
    (kernel,) = module.kernels
    return module.with_kernel(replace(kernel, body=change(*kernel.body)))


@pytest.mark.parametrize(
    ("change", "message", "line"),
    [
        (lambda loop: (loop, loop.body[1]), "'a' is used outside the block that defines it", 5),
        (lambda loop: (replace(loop, body=loop.body[1::-1]),), "'a' is used outside", 5),
        (lambda loop: (replace(loop, body=()), loop.body[0]), "'i' is used outside", 4),
        (lambda loop: (loop, loop.body[2]), "`break` is outside any loop", 6),
    ],
)
def test_a_name_or_a_jump_out_of_place_is_refused_at_its_line(change, message, line):
    with pytest.raises(UnsupportedError, match=message) as raised:
        ir.verify(with_body(change))
    assert raised.value.location.line == line


def test_a_copy_needs_names_of_its_own():
    ir.verify(with_body(lambda loop: (loop, ir.with_fresh_names(loop))))
    with pytest.raises(BrokenModuleError, match="'i' is defined twice"):
        ir.verify(with_body(lambda loop: (loop, loop)))


def test_operands_must_agree_once_the_required_passes_have_run():
    module = ir.parse(SOUND.replace("a + a", "a + i64(1)"))
    ir.verify(module, is_legal=False)
    with pytest.raises(UnsupportedError, match="operands of types i32 and i64"):
        ir.verify(module)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("'k', X", "'k'", "does not fit"), ("(1, 1, 1)", "(1,)", "does not fit"), ("'k'", "'j'", "no kernel 'j'")],
)
def test_a_launch_must_fit_its_kernel(old, new, message):
    with pytest.raises(BrokenModuleError, match=message):
        ir.verify(ir.parse(SOUND.replace(old, new)))


def test_nesting_has_a_limit_that_a_chain_of_elif_does_not_count_towards():
    def nested(depth, side):
        def change(loop):
            block = ()
            for _ in range(depth):
                block = (ir.If(loop.start, **{"then": (), side: block}),)
            return block

        return with_body(change)

    ir.verify(nested(MAX_BLOCK_DEPTH, "then"))
    ir.verify(nested(MAX_BLOCK_DEPTH + 1, "otherwise"))
    with pytest.raises(UnsupportedError, match="nested over"):
        ir.verify(nested(MAX_BLOCK_DEPTH + 1, "then"))
