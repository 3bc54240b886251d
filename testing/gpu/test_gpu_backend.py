"""The other GPU tests name no backend, and would pass just as well on the wrong one."""

import gpu_programs as K
import pytest
from gpu_checks import build, check_affine

from benchmarks.backends import backend_of

pytestmark = pytest.mark.gpu


def test_these_tests_run_on_our_backend():
    kernel = build(K.affine(256))
    assert backend_of(kernel) == "ours"
    check_affine(kernel)
