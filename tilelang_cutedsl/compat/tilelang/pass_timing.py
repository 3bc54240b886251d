"""The tools that time TileLang's passes, where a pass config or a variable asks for that."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from tilelang_cutedsl.compat.tilelang import package


@contextlib.contextmanager
def instruments(kernel: str, configs: Mapping[str, Any]) -> Iterator[list[Any]]:
    """For the PassContext. The times are reported at the end."""
    if package.is_before("0.1.13"):
        yield []
    elif package.is_before("0.1.14"):
        from tilelang.env import env, resolve_pass_profile_threshold_ms
        from tilelang.utils.pass_timing import build_pass_instruments, report_pass_timing_on_exit

        threshold = None
        if configs.get("tl.pass_profile") or env.is_pass_profile_enabled():
            default = env.get_pass_profile_threshold_ms
            threshold = resolve_pass_profile_threshold_ms(configs, "tl.pass_profile_threshold_ms", default)
        built, timing = build_pass_instruments([], threshold)
        with report_pass_timing_on_exit(timing, f"kernel={kernel}"):
            yield built
    else:
        from tilelang.instrumentation import compile_pass_instrumentation, create_pass_instruments
        from tilelang.tools.pass_timing import create_pass_timing_tool

        timing = create_pass_timing_tool(configs)
        with compile_pass_instrumentation(kernel, tools=[timing] if timing else [], reuse_existing=not timing):
            yield create_pass_instruments(context=f"kernel={kernel}")
