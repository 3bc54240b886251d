"""Every name that a release offered is still there, and takes the calls that it took."""

import json

import pytest
from released import interface


def test_a_released_interface(stored):
    released = json.loads((stored / "interface.json").read_text())
    now = interface.describe()
    assert not released.keys() - now.keys()
    assert not {
        name: (parameters, now[name])
        for name, parameters in released.items()
        if not interface.accepts_the_same_calls(parameters, now[name])
    }


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("a b=1 * c=2", True),
        ("a b=1 d=0 * e=0 c=2", True),
        ("a b=1 * c=2 e", False),
        ("a d=0 b=1 * c=2", False),
        ("x b=1 * c=2", False),
        ("a b=3 * c=2", False),
        ("a b=1", False),
    ],
)
def test_what_counts_as_compatible(new, is_compatible):
    assert interface.accepts_the_same_calls(["a", "b=1", "*", "c=2"], new.split()) == is_compatible


def test_cuda_source_compiles_to_bytes():
    from tilelang_cutedsl import device as tl

    source = tl.CudaSource("__device__ int one() { return 1; }")
    assert source.compile(tl.Target("sm_90a"), lto=False).startswith(b"\x7fELF")
