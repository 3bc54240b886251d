import os
import random
from pathlib import Path

import pytest
from integration.plugin_kernels import scale
from integration.plugin_support import made_up_artifact, mutate

import tilelang_cutedsl
from tilelang_cutedsl import SetupError, bundle, cache
from tilelang_cutedsl.cli import main
from tilelang_cutedsl.driver import stages
from tilelang_cutedsl.support import container

RELEASED = Path(__file__).parents[1] / "released"


@pytest.fixture(autouse=True)
def hopper(monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    """A bundle of two variants of `scale`, one kernel with a name of its own, and a tuning record."""
    with monkeypatch.context() as recording:
        recording.setenv("TILELANG_CUTEDSL_RECORD", str(tmp_path / "used"))
        tilelang_cutedsl.compile(scale(2.0), out_idx=-1)
        tilelang_cutedsl.compile(scale(2.0, 512), out_idx=-1)
        tilelang_cutedsl.compile(scale(3.0).with_attr("global_symbol", "triple"), out_idx=-1)
        bundle.note_record("tuned/gate é", {"threads": 128})
    assert main(["bundle", "pack", "-o", str(tmp_path / "a.bundle"), str(tmp_path / "used")]) == 0
    return tmp_path / "a.bundle"


def test_a_bundle_serves_without_compiler_or_cache(recorded, tmp_path, monkeypatch):
    expected = tilelang_cutedsl.compile(scale(2.0), out_idx=-1).cubin
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(recorded))
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "empty"))
    monkeypatch.setattr(stages, "compile_program", lambda *_, **__: pytest.fail("compiled"))
    assert tilelang_cutedsl.compile(scale(2.0), out_idx=-1).cubin == expected
    assert cache.entries() == []
    assert bundle.find_record("tuned/gate é") == {"threads": 128}
    assert bundle.find_record("another") is None


def test_a_miss_compiles_unless_strict(recorded, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(recorded))
    assert tilelang_cutedsl.compile(scale(2.0)).cubin
    monkeypatch.setenv("TILELANG_CUTEDSL_STRICT", "1")
    assert tilelang_cutedsl.compile(scale(2.0), out_idx=-1).cubin
    with pytest.raises(SetupError, match=r"scale\(x: float32\[256\].* is not in the bundle .*a\.bundle"):
        tilelang_cutedsl.compile(scale(2.0))


def test_load_names_kernels_and_tells_variants_apart(recorded):
    kernels = tilelang_cutedsl.load(recorded)
    assert sorted(label.partition("-")[0] for label in kernels) == ["scale", "scale", "triple"]
    assert kernels["triple"] is kernels["triple"]
    with pytest.raises(KeyError, match=r"'scale-\w+': scale\(x: float32\[512\]"):
        kernels["scale"]


def test_a_wrong_architecture_is_refused(recorded, monkeypatch):
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_80")
    with pytest.raises(SetupError, match=r"a\.bundle was built for sm_90a, not sm_80"):
        tilelang_cutedsl.load(recorded)
    monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", str(recorded))
    with pytest.raises(SetupError, match=r"a\.bundle was built for sm_90a, not sm_80"):
        tilelang_cutedsl.compile(scale())


def test_bundles_combine(tmp_path, monkeypatch):
    paths = [tmp_path / "sm_80", tmp_path / "sm_90a"]
    for path in paths:
        bundle.write(path, [bundle.Item(path.name, "k()", made_up_artifact("k", arch=path.name))], {})
    assert main(["bundle", "pack", "-o", str(tmp_path / "both"), *map(str, paths)]) == 0
    for setting in (os.pathsep.join(map(str, paths)), str(tmp_path / "both")):
        monkeypatch.setenv("TILELANG_CUTEDSL_BUNDLE", setting)
        for arch in ("sm_80", "sm_90a"):
            assert list(bundle.find_kernels(arch, arch)) == [made_up_artifact("k", arch=arch)]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "cannot be read"),
        (b"", "is damaged, or is not a bundle"),
        (made_up_artifact("k").to_bytes("key"), "is damaged, or is not a bundle"),
        (container.pack("bundle", 2, {}, b""), "has format version 2, newer than version 1"),
        (container.pack("bundle", 1, [], b""), "is damaged"),
    ],
    ids=["missing", "empty", "cache entry", "newer", "bad header"],
)
def test_unusable_files_are_refused_by_name(tmp_path, content, complaint):
    if content is not None:
        (tmp_path / "x.bundle").write_bytes(content)
    with pytest.raises(SetupError, match=rf"x\.bundle {complaint}"):
        tilelang_cutedsl.load(tmp_path / "x.bundle")


def test_500_mutations_are_each_refused(tmp_path):
    content = (RELEASED / "version1" / "scale.bundle").read_bytes()
    rng = random.Random(0)
    for _ in range(500):
        (tmp_path / "x.bundle").write_bytes(mutate(content, rng))
        with pytest.raises(SetupError, match=r"x\.bundle (is damaged|has format version)"):
            tilelang_cutedsl.load(tmp_path / "x.bundle")
