import sys

from tilelang_cutedsl.cli import main

sys.exit(main())
