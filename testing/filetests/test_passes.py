"""Each pass gives the text that its cases hold. `python -m filetests` rewrites that."""

import pytest

from filetests.cases import PASSES, every_case
from tilelang_cutedsl import ir


@pytest.mark.parametrize("case", every_case(), ids=str)
def test_case(case):
    did, result = case.run()
    assert did == case.claim
    assert result == case.expected


@pytest.mark.parametrize("name", PASSES)
def test_each_pass_has_its_cases(name):
    claims = {case.claim for case in every_case() if case.path.parent.name == name}
    needed = {"fires", "keeps"} if PASSES[name].is_optional else {"fires"}
    assert needed <= claims, f"testing/filetests/{name} needs {', '.join(f'{each}_*.ir' for each in needed - claims)}"


def test_each_result_reads_back():
    for case in every_case():
        text = "".join(line for line in case.expected.splitlines(keepends=True) if not line.startswith("#"))
        assert ir.to_text(ir.parse(text)) == text, case
