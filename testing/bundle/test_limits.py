"""Files that would exhaust the memory or the stack if they were read as bundles."""

import hashlib
import os
import resource
import zlib
from dataclasses import replace

import pytest
from integration.plugin_support import fork, made_up_artifact, wait

import tilelang_cutedsl
from tilelang_cutedsl import SetupError, bundle
from tilelang_cutedsl.support import container

FIRST_LINE = b"tilelang-cutedsl bundle 1\n"


def sparse(start, size):
    def write(path):
        path.write_bytes(start)
        os.truncate(path, size)

    return write


def with_header(make_text):
    def write(path):
        text = make_text()
        body = len(text).to_bytes(8, "little") + text
        path.write_bytes(FIRST_LINE + hashlib.sha256(FIRST_LINE + body).digest() + body)

    return write


def with_kernel(make_data, **changes):
    def write(path):
        data = make_data()
        listing = {"name": "k", "signature": "k()", "arch": "sm_90a", "start": 0, "end": len(data), **changes}
        path.write_bytes(container.pack("bundle", 1, {"toolchain": {}, "records": {}, "kernels": {"k": listing}}, data))

    return write


def four_gigabytes_of_zeros():
    compressor = zlib.compressobj()
    first, block = (compressor.compress(bytes(1 << 20)) + compressor.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + block * 4096


def with_plan(plan):
    return lambda path: bundle.write(path, [bundle.Item("k", "k()", replace(made_up_artifact("k"), plan=plan))], {})


FILES = {
    "weights": (sparse(b"PK", 4 << 30), "is not a bundle"),
    "endless": (lambda path: path.symlink_to("/dev/zero"), "is not a bundle"),
    "folder": (lambda path: path.mkdir(), "cannot be read"),
    "huge": (sparse(FIRST_LINE, 4 << 30), "limit of 1,024 MiB"),
    "over the cap": (sparse(FIRST_LINE, 1000 << 20), "does not fit in this process's memory"),
    "huge header": (with_header(lambda: b" " * (65 << 20)), "header larger than the limit of 64 MiB"),
    "deep": (with_header(lambda: b"[" * 200_000), "nested too deeply"),
    "deep record": (with_header(lambda: b'{"records":' + b"[" * 500 + b"]" * 500 + b"}"), "nested over 100 deep"),
    "inflating": (with_kernel(four_gigabytes_of_zeros), "'k', which is larger than the limit of 256 MiB"),
    "wrong type": (with_kernel(bytes, arch=[]), "wrong type"),
    "wrong plan": (with_plan({"version": 1}), "'k', which is damaged"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_is_refused_by_name_within_700_megabytes(kind, tmp_path, monkeypatch):
    write, complaint = FILES[kind]
    write(tmp_path / "x.bundle")
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")

    def child():
        import psutil

        cap = psutil.Process().memory_info().data + (700 << 20)
        resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
        with pytest.raises(SetupError, match=rf"x\.bundle .*{complaint}"):
            list(tilelang_cutedsl.load(tmp_path / "x.bundle").values())

    assert wait(fork(child)) == 0


def test_a_bundle_that_could_not_be_opened_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(bundle.file, "MAX_BYTES", 1000)
    with pytest.raises(SetupError, match="make several bundles"):
        bundle.write(tmp_path / "x.bundle", [bundle.Item("k", "k()", made_up_artifact("k"))], {})
    assert not list(tmp_path.iterdir())
