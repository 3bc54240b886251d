"""Rewrites the results of file tests with what the passes give now. Read the diff before you commit it."""

import argparse

from filetests.cases import PASSES, every_case

parser = argparse.ArgumentParser("python -m filetests", description=__doc__)
parser.add_argument("passes", nargs="*", metavar="PASS", help="all of them, if none is given")
chosen = parser.parse_args().passes
if unknown := [name for name in chosen if name not in PASSES]:
    parser.error(f"there is no pass {unknown[0]!r}; the passes are {', '.join(PASSES)}")
broken = []
for case in every_case():
    if chosen and case.path.parent.name not in chosen:
        continue
    did, result = case.run()
    if did != case.claim:
        broken.append(f"{case}: left as it is, since the pass now {did}:\n{result}")
    elif result != case.expected:
        case.rewrite(result)
        print(f"rewrote {case}")
raise SystemExit("\n".join(broken) or 0)
