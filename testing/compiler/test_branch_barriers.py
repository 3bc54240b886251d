"""A barrier for some threads does not stand in for one that all need."""

import re

from support.branch_shapes import mirroring
from support.compiling import emitted


def test_all_threads_meet_between_their_writes_and_a_warpgroup_s_reads():
    steps = re.findall(r"sync_threads\(\)|common\[t\] =|\+ common\[", emitted(mirroring()))
    write, read = steps.index("common[t] ="), steps.index("+ common[")
    assert "sync_threads()" in steps[write:read]
    assert "sync_threads()" in steps[:write] or steps[-1] == "sync_threads()"
