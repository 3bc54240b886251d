"""Which releases are admitted, and what a user is told to install."""

import importlib.metadata
import re
import warnings
from pathlib import Path

import pytest

from tilelang_cutedsl import BackendWarning, SetupError
from tilelang_cutedsl.compat import advice, contract, versions
from tilelang_cutedsl.compat.versions import DSL, TILELANG

ROOT = Path(__file__).parents[2]
SERVER = ["tilelang==0.1.12", "nvidia-cutlass-dsl[cu13]==4.8.0", "apache-tvm-ffi==0.1.11"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Nothing else seems to be installed."""
    found = []
    monkeypatch.setattr(importlib.metadata, "distributions", lambda: found)

    def install(name, *requirements):
        folder = tmp_path / f"{name}-1.0.dist-info"
        folder.mkdir()
        lines = [f"Name: {name}", "Version: 1.0", *(f"Requires-Dist: {each}" for each in requirements)]
        (folder / "METADATA").write_text("\n".join(lines))
        found.append(importlib.metadata.PathDistribution(folder))

    return install


@pytest.mark.parametrize("found", ["0.1.12", "0.1.14.post1", "0.1.16+cuda.git1a2b3c"])
def test_a_tested_release_is_admitted_in_silence(found):
    versions.require(TILELANG, found)
    assert not versions.is_untested(TILELANG, found)


@pytest.mark.parametrize(
    ("distribution", "found", "command"),
    [
        (TILELANG, "0.1.9", "pip install tilelang==0.1.16"),
        (DSL, "4.7.1", "pip install 'nvidia-cutlass-dsl[cu13]==4.9.1'"),
    ],
)
def test_an_older_release_is_refused_with_what_to_install(install, distribution, found, command):
    with pytest.raises(SetupError, match=f"{found} is installed. Run: {re.escape(command)}$"):
        versions.require(distribution, found)


def test_advice_keeps_a_servers_pins(install):
    install("server", *SERVER, "not a requirement!")
    assert versions.how_to_get(TILELANG) == "Run: pip install tilelang==0.1.12 apache-tvm-ffi==0.1.11"
    assert versions.how_to_get(DSL) == "Run: pip install 'nvidia-cutlass-dsl[cu13]==4.8.0'"


def test_advice_that_would_break_a_package_is_not_given(install):
    install("mamba", "tilelang==0.1.8")
    said = versions.how_to_get(TILELANG)
    assert "mamba 1.0 requires tilelang==0.1.8" in said and "pip install" not in said


def test_the_pins_of_an_extra_count_once_a_package_asks_for_it(install):
    install("toolkit", 'nvidia-cuda-nvrtc==13.9; extra == "nvrtc"')
    assert advice.how_to_install("nvidia-cuda-nvrtc<13.5") == "Run: pip install 'nvidia-cuda-nvrtc<13.5'"
    install("torch", "toolkit[nvrtc]")
    assert "toolkit 1.0 requires nvidia-cuda-nvrtc==13.9" in advice.how_to_install("nvidia-cuda-nvrtc<13.5")


@pytest.fixture
def newer_tilelang(monkeypatch):
    import tilelang

    monkeypatch.setitem(versions.TESTED, TILELANG, ("0.1.0",))
    monkeypatch.setattr(versions, "_warned_of", set())
    contract.check_if_untested.cache_clear()
    yield tilelang
    contract.check_if_untested.cache_clear()


def test_a_newer_release_gets_one_warning(newer_tilelang):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        contract.admit_tilelang()
        contract.admit_tilelang()
    (warning,) = (each for each in caught if each.category is BackendWarning)
    assert f"tilelang {newer_tilelang.__version__} is newer than 0.1.0" in str(warning.message)


def test_a_newer_release_that_lacks_a_name_is_refused(newer_tilelang, monkeypatch):
    monkeypatch.delattr(newer_tilelang.transform, "LowerDeviceKernelLaunch")
    with pytest.raises(SetupError, match=r"tilelang\.transform\.LowerDeviceKernelLaunch is missing"):
        contract.admit_tilelang()


def test_the_package_requires_the_oldest_tested_releases():
    declared = (ROOT / "pyproject.toml").read_text()
    for distribution, tested in versions.TESTED.items():
        assert re.search(rf'"{distribution}(\[cu13\])?>={tested[0]}"', declared)
