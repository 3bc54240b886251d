"""The benchmarks are not installed with the package, so their tests find them in the checkout."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[2]))
