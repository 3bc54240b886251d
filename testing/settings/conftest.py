import os

import pytest


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("TILELANG_CUTEDSL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TILELANG_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def write(tmp_path):
    """Writes files, given by their names inside the working folder."""

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write
