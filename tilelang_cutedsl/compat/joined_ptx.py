"""One PTX module from two, for want of a linker that reads CuTeDSL's output."""

from __future__ import annotations

import re

_NAME = r"[\w$]+"
_HEADER = re.compile(r"^\.(?:version|target|address_size) .*$", re.MULTILINE)
_FUNCTION = rf"\.func\s+(?:\.attribute\(.*?\)\s*)?(?:\([^)]*\)\s*)?({_NAME})"
_VARIABLE = rf"\.(?:global|const|shared)\s+(?:\.align\s+\d+\s+)?\.\w+\s+({_NAME})"
_DECLARATION = re.compile(rf"^\.extern\s+(?:{_FUNCTION}|{_VARIABLE})[^;]*;", re.MULTILINE)
_DEFINITION = re.compile(
    rf"^\.visible \.func ({_NAME})\([^)]*\)\s*\{{$(.*?)^\}}$(?=\n\n|\n*\Z|\n\.|\n\s*//)", re.M | re.S
)
_CALL = re.compile(rf"\{{ // callseq[^\n]*\n([^{{}}]*?)call\.uni ({_NAME}), \([^)]*\);\s*\}} // callseq")


def joined(own: str, library: str) -> str:
    """`own` calls functions of `library`. The result has no header."""
    private = re.findall(rf"^(?:{_FUNCTION}|{_VARIABLE})", library, re.MULTILINE)
    # Both compilers number their constants alike, and bring their own copies of libdevice's functions.
    clashes = {name for pair in private for name in pair} & set(re.findall(_NAME, own))
    library = re.sub(_NAME, lambda word: word[0] + "$imported" * (word[0] in clashes), _HEADER.sub("", library))
    known = {*re.findall(rf"^\.visible\s+{_FUNCTION}", library, re.MULTILINE)}
    known |= {found[1] or found[2] for found in _DECLARATION.finditer(library)}
    rest = _DECLARATION.sub(lambda found: "" if (found[1] or found[2]) in known else found[0], _HEADER.sub("", own))
    bodies = dict(_DEFINITION.findall(library))
    rest = _CALL.sub(lambda call: _inlined(call, bodies), rest)
    return re.sub(r"^\.visible\s+\.func", ".func", library, flags=re.MULTILINE) + rest


def _inlined(call: re.Match[str], bodies: dict[str, str]) -> str:
    """ptxas would leave it a call, with its arguments on the stack. They are all pointers, and there is no result."""
    setup, name = call.groups()
    body = bodies.get(name)
    if body is None or re.search(r"^\s*\.shared\b", body, re.MULTILINE):  # each copy would have its own
        return call[0]
    for prefix in re.findall(r"^\s*\.reg \.\w+\s+%([a-zA-Z]+)(?:<\d+>)?;", body, re.MULTILINE):
        body = re.sub(rf"%({prefix}(?:\d+|<\d+>|))(?![\w.<])", r"%imported_\1", body)
    for number, value in re.findall(r"st\.param\.b64\s+\[param(\d+)\], (\S+);", setup):
        parameter = "_".join((name, "param", number))
        body = re.sub(rf"ld\.param\.[bu]64\s+(\S+), \[{parameter}\];", rf"mov.b64 \1, {value};", body)
    return "{" + re.sub(r"\bret;", "bra $imported_end;", body) + "$imported_end:\n} // callseq"
