"""Under NVRTC, TileLang's CuTe and a recent libcu++ clash in two places, which keeps <cute/tensor.hpp> out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

_DECLARE_TUPLES = (
    *(f"cute/container/{name}.hpp" for name in ("array", "array_subbyte", "tuple", "type_list")),
    "cute/numeric/arithmetic_tuple.hpp",
    "cuda/std/__tuple_dir/structured_bindings.h",
)
_CHANGES = {
    # CuTe declares `std::tuple_size` and `std::tuple_element` as variadic, and so does the libcu++ of CUDA 13.0, which
    # comes with vLLM. Later ones declare them as the standard does.
    **dict.fromkeys(_DECLARE_TUPLES, (rb"class\.\.\. (_Tp>\s+struct tuple_\w+;)", rb"class \1")),
    # Both define `get` for an integer sequence, which makes CuTe's calls of its own ambiguous.
    "cuda/std/__utility/integer_sequence.h": (rb"\bget(\(integer_sequence<)", rb"__get_unused\1"),
}


def write(folder: Path, search_path: Sequence[Path]) -> Path:
    """Fill `folder`, which goes before `search_path`, with changed copies of the headers at fault."""
    for name, (pattern, replacement) in _CHANGES.items():
        if original := next((root / name for root in search_path if (root / name).is_file()), None):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(re.sub(pattern, replacement, original.read_bytes()))
    return folder
