from dataclasses import replace
from pathlib import Path

import pytest
from autotune import simulated_card
from launcher import stand_in

from tilelang_cutedsl.runtime import Kernel, hooks

RELEASES = sorted(each.parent for each in Path(__file__).parent.glob("*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def stored(request):
    """The folder that `make.py` wrote for a release."""
    return request.param


@pytest.fixture(autouse=True)
def fresh_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drivers")
    return stand_in.build_library(folder), simulated_card.build_library(folder)


@pytest.fixture
def driver(libraries, monkeypatch):
    """Records launches. In place of a cubin, it loads a list of that cubin's symbols and parameter sizes."""
    construct = Kernel.__init__

    def with_listing(kernel, artifact):
        lines = (" ".join([info.symbol, *map(str, info.param_sizes)]) + "\n" for info in artifact.binary.kernels)
        construct(kernel, replace(artifact, binary=replace(artifact.binary, cubin="".join(lines).encode())))
        kernel.artifact = artifact

    monkeypatch.setattr(Kernel, "__init__", with_listing)
    recording = stand_in.StandIn(libraries[0])
    monkeypatch.setattr(hooks, "connect", recording.connector())
    return recording


@pytest.fixture
def card(libraries, monkeypatch):
    """Runs every kernel as `Y = X + 1`."""
    return simulated_card.plug_in(libraries[1], monkeypatch)
