"""The ways of asking for a tuning: TileLang's decorator and class, our function, and TILELANG_CUTEDSL_TUNE."""

# First, so that the start-up hook never finds a module of this package half imported.
import tilelang_cutedsl.compat.tilelang  # noqa: F401
