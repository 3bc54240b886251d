"""Puts the launcher and the tuner on the card that simulated_card.c pretends to be."""

import dataclasses
import subprocess
from pathlib import Path

import torch
from launcher.stand_in import package_dir

from tilelang_cutedsl.autotune.measure import card as cards
from tilelang_cutedsl.autotune.measure.driver import Device, Driver
from tilelang_cutedsl.runtime import _launcher, hooks


def build_library(folder):
    library = Path(folder) / "libsimulated.so"
    includes = [package_dir("tilelang") / "src/cuda/stubs/vendor", package_dir("tvm_ffi") / "include"]
    source = Path(__file__).with_suffix(".c")
    subprocess.run(["cc", "-shared", "-fPIC", *(f"-I{path}" for path in includes), source, "-o", library], check=True)
    return str(library)


def plug_in(library, monkeypatch):
    def describe(value):
        description = hooks.describe(value)
        return description and (description[0], 2, 1, *description[3:])

    launching = dataclasses.replace(
        hooks.torch_hooks(),
        driver=library,
        exchange_api=None,
        describe=describe,
        current_stream=lambda _: 0,
        current_device=lambda: 1,
        empty=lambda shape, dtype, _: torch.empty(shape, dtype=dtype),
        empty_on_current_device=None,
    )
    platform = _launcher.open_platform(launching)
    simulated = cards.Card(Device(Driver(library), 1), torch.device("cpu"))
    monkeypatch.setenv("TILELANG_CUTEDSL_ARCH", "sm_90a")
    monkeypatch.setenv("TILELANG_CUTEDSL_WORKERS", "2")
    monkeypatch.setattr(hooks, "connect", lambda: platform)
    monkeypatch.setitem(hooks.DEVICE_TYPES, "cpu", hooks.DEVICE_TYPES["cuda"])  # For fake tensors.
    monkeypatch.setattr(cards, "find", lambda index=None: simulated)
    monkeypatch.setattr("tilelang.utils.device.get_current_device", lambda: "cpu")
    return simulated
