"""The whole tuner, real processes and real compiles included, on the card that simulated_card.c pretends to be."""

import dataclasses
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def simulated_library(tmp_path_factory):
    from launcher.stand_in import package_dir

    library = tmp_path_factory.mktemp("card") / "libsimulated.so"
    includes = [package_dir("tilelang") / "src/cuda/stubs/vendor", package_dir("tvm_ffi") / "include"]
    source = Path(__file__).with_name("simulated_card.c")
    subprocess.run(["cc", "-shared", "-fPIC", *(f"-I{path}" for path in includes), source, "-o", library], check=True)
    return str(library)


@pytest.fixture
def records(tmp_path, monkeypatch):
    """The folder of this test's tuning records. Compiled kernels are shared by all tests."""
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(tmp_path / "records"))
    return tmp_path / "records"


@pytest.fixture
def card(simulated_library, records, monkeypatch):
    import torch

    from tilelang_cutedsl.autotune.measure import card as cards
    from tilelang_cutedsl.autotune.measure.driver import Device, Driver
    from tilelang_cutedsl.runtime import _launcher, hooks

    def describe(value):
        description = hooks.describe(value)
        return description and (description[0], 2, 1, *description[3:])

    launching = dataclasses.replace(
        hooks.torch_hooks(),
        driver=simulated_library,
        exchange_api=None,
        describe=describe,
        current_stream=lambda _: 0,
        current_device=lambda: 1,
        empty=lambda shape, dtype, _: torch.empty(shape, dtype=dtype),
        empty_on_current_device=None,
    )
    platform = _launcher.open_platform(launching)
    simulated = cards.Card(Device(Driver(simulated_library), 1), torch.device("cpu"))
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", "2")
    monkeypatch.setattr(hooks, "connect", lambda: platform)
    monkeypatch.setattr(cards, "find", lambda index=None: simulated)
    monkeypatch.setattr("tilelang.utils.device.get_current_device", lambda: "cpu")
    return simulated
