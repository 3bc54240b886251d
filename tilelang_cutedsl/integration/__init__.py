"""Every touch of TileLang's JIT, cache and backend internals."""

# First, so that the start-up hook never finds a module of this package half imported.
import tilelang  # noqa: F401
