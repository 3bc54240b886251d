"""Marks for tests of what only some releases of TileLang have."""

import pytest

from tilelang_cutedsl.compat import versions


def is_before(release):
    return versions.numbers(versions.installed(versions.TILELANG)) < versions.numbers(release)


def since(release, feature):
    return pytest.mark.skipif(is_before(release), reason=f"TileLang has {feature} from {release} on")


def before(release, feature):
    return pytest.mark.skipif(not is_before(release), reason=f"TileLang has {feature} only before {release}")


def line(pattern):
    """The part of an error's pattern that matches a statement's source. TileLang 0.1.12 keeps no lines for those."""
    return "" if is_before("0.1.13") else pattern
