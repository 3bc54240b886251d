"""What can be asked of any TileLang, before its version is known to suit."""

from __future__ import annotations

import tilelang

from tilelang_cutedsl.compat import versions


def version() -> str | None:
    return getattr(tilelang, "__version__", None)


def is_before(release: str) -> bool:
    return versions.numbers(version() or "") < versions.numbers(release)


def is_light_import() -> bool:
    """TileLang's own command-line tools import it without its compiler."""
    return bool(tilelang.env.is_light_import())
