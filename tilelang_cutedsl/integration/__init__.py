"""This backend as TileLang's compile path sees it."""

# First, so that the start-up hook never finds a module of this package half imported.
import tilelang_cutedsl.compat.tilelang  # noqa: F401
