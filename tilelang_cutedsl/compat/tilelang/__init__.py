"""TileLang's frontend, JIT, backend registry and tuner. Importing any part of this loads TileLang.

The start-up hook runs inside that import and needs these modules whole. So it happens here, before any of them begins,
and they take TVM directly: `compat.tvm` may be the module that is importing TileLang.
"""

import tilelang  # noqa: F401
