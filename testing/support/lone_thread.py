"""Barriers and `cp.async` on the CPU, for kernels in which no thread reads what another has put in shared memory.

A copy lands as soon as it is issued. That shows a pipeline that overwrites a tile too early or reads the wrong stage.
"""

from unittest import mock

from support.compiling import run_on_cpu

NO_TMA = {"tl.disable_warp_specialized": True, "tl.disable_tma_lower": True}


def run_alone(func, *arguments, pass_configs=None):
    from tilelang_cutedsl import device

    def nothing(*_):
        pass

    stand_ins = dict.fromkeys(("sync_threads", "cp_async_commit", "cp_async_wait"), nothing)
    with mock.patch.multiple(device, cp_async=_copy_now, **stand_ins):
        run_on_cpu(func, *arguments, pass_configs=pass_configs)


def _copy_now(target, source, size, condition=True, readable=None):
    from tilelang_cutedsl.device import boolean, i32, select, u8
    from tilelang_cutedsl.device.core.control import For

    if condition is True:
        target.view(u8).store(0, source.view(u8).load(0, size))
        return
    present = select(boolean(condition), i32(size if readable is None else readable), 0)
    for count, byte_at in ((size, lambda at: 0), (present, lambda at: source.view(u8)[at])):
        loop = For(count)
        target.view(u8)[loop.index] = byte_at(loop.index)
        loop.end()
