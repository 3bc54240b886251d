"""The whole tuner, real processes and real compiles included, on the card that simulated_card.c pretends to be."""

import pytest
from autotune import simulated_card


@pytest.fixture(scope="session")
def simulated_library(tmp_path_factory):
    return simulated_card.build_library(tmp_path_factory.mktemp("card"))


@pytest.fixture
def records(tmp_path, monkeypatch):
    """The folder of this test's tuning records. Compiled kernels are shared by all tests."""
    monkeypatch.setenv("TILELANG_CUTEDSL_TUNINGS", str(tmp_path / "records"))
    return tmp_path / "records"


@pytest.fixture
def card(simulated_library, records, monkeypatch):
    return simulated_card.plug_in(simulated_library, monkeypatch)
