import pytest
from launcher import programs, stand_in

from tilelang_cutedsl.runtime import Kernel, hooks


@pytest.fixture(scope="session")
def stand_in_library(tmp_path_factory):
    return stand_in.build_library(tmp_path_factory.mktemp("stand_in"))


@pytest.fixture
def driver(stand_in_library):
    return stand_in.StandIn(stand_in_library)


@pytest.fixture
def fast():
    """Whether torch has DLPack's exchange API. Tests override it to cover both ways of reading tensors."""
    return True


@pytest.fixture
def build(driver, fast, monkeypatch):
    """Makes a Kernel that launches on `driver`."""
    monkeypatch.setattr(hooks, "connect", driver.connector(fast))
    monkeypatch.setitem(hooks.DEVICE_TYPES, "cpu", hooks.DEVICE_TYPES["cuda"])  # For fake tensors.
    return lambda *args, **options: Kernel(programs.artifact(*args, **options))
