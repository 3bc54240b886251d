"""Where a kernel comes from: an edited module, a bundle, the cache or a compile."""

from __future__ import annotations

import hashlib
import logging
import os
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tilelang_cutedsl import bundle, cache, options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.driver import edited_build, edits, ledger, naming, scheduling
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.errors import BackendWarning, Error
from tilelang_cutedsl.support import file_digests, includes

# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


class Found(NamedTuple):
    key: str
    """The one that the kernel goes by."""
    artifact: Artifact
    origin: str
    seconds: float = 0


def obtain(program: Program) -> Artifact:
    """The kernel for a program that the user will run. It joins the bundle being recorded, if there is one."""
    options.warn_of_misspelt_variables()
    started = time.monotonic()
    try:
        path = _existing_edit(program)
        found = Found(program.key, _edited(program, path), "edit") if path else _lookup_or_compile(program)
    except Error as error:
        if error.is_refusal:
            _report(program, "refused", time.monotonic() - started)
        raise
    return adopt(program, found._replace(seconds=time.monotonic() - started))


def lookup_or_compile(program: Program) -> Found:
    """The kernel from a bundle, the cache or the compiler. Safe from any thread."""
    started = time.monotonic()
    return _lookup_or_compile(program)._replace(seconds=time.monotonic() - started)


def adopt(program: Program, found: Found) -> Artifact:
    """Note that the user will run this kernel."""
    _report(program, found.origin, found.seconds)
    if found.origin != "edit" and (path := edits.path_for(program, found.key)):
        edits.write(path, found.artifact.source)
    if options.record_folder() is not None:
        bundle.note_kernel(bundle.Item(found.key, program.signature(), found.artifact), program.to_json())
    return found.artifact


def changed_headers(artifact: Artifact) -> list[str]:
    """The user's headers that differ from those it was built with, though its key is the same.

    A machine that only runs kernels need not have the system's headers, or those that no key covers.
    """
    files = (each for each in artifact.binary.headers or () if not includes.is_system(each.path))
    return [now.path for now in file_digests.changed(files) if now.digest]


def _report(program: Program, origin: str, seconds: float) -> None:
    if ledger.is_kept():
        name = naming.of_kernel(program.func)[0]
        ledger.note(ledger.Entry(name, program.signature(), program.key[:12], "cutedsl", origin, seconds))


def _lookup_or_compile(program: Program) -> Found:
    missing, is_unchecked = f"the kernel {program.signature()}" if options.strict() else "", False
    for artifact in bundle.find_kernels(program.key, program.options.arch):
        if not (changed := changed_headers(artifact)):
            return Found(program.key, artifact, "bundle")
        missing += f", as {changed[0]} now has it,"
    for former in program.identity.former_keys() if options.bundle_paths() else ():
        for artifact in bundle.find_kernels(former.key, program.options.arch):
            if artifact.binary.headers is not None:
                continue  # This release made it, so its key means another program.
            if program.identity.newly_covered and "CudaSource" in artifact.source:
                is_unchecked = True
                continue
            if former.lacks_asserts:
                _warn(f"the bundle's kernel `{program.name}` was recorded without its T.device_assert; record it again")
            return Found(former.key, artifact, "bundle")
    if is_unchecked:
        _warn(
            f"the bundle does not say which version of {program.identity.newly_covered[0]} its kernel "
            f"`{program.name}` was built with, so that is compiled anew, even in strict mode; record it again"
        )
    else:
        bundle.require_compiling_allowed(missing)
    origin = "cache"

    def build() -> Artifact:
        nonlocal origin
        origin = "compile"
        return _trimmed(program, scheduling.compile(program))

    return Found(program.key, cache.get_or_build(program.key, build), origin)


def _trimmed(program: Program, artifact: Artifact) -> Artifact:
    """Without the headers that the key vouches for, wherever they lie. One that changed during the compile stays."""
    covered, read = program.identity.covered, artifact.binary.headers or ()
    rest = tuple(each for each in read if (os.path.realpath(each.path), each.digest) not in covered)
    return replace(artifact, binary=replace(artifact.binary, headers=rest))


def _existing_edit(program: Program) -> Path | None:
    if options.edit_folder() is None:
        return None
    if edits.exists(path := edits.path_for(program, program.key)):
        return path
    for former in program.identity.former_keys():
        if edits.exists(path := edits.path_for(program, former.key)):
            if former.lacks_asserts:
                _warn(f"{path} was made from `{program.name}` without its T.device_assert; delete it to get that")
            return path
    return None


def _edited(program: Program, path: Path) -> Artifact:
    module = edits.EditedModule(path)
    _log.info("Kernel `%s` is built from %s", program.name, path)

    def build() -> Artifact:
        with module.blamed():
            return _trimmed(program, edited_build.build(program, module.source))

    if module.imports_other_code():
        return build()
    return cache.get_or_build(f"{program.key}+{hashlib.sha256(module.source.encode()).hexdigest()}", build)


def _warn(message: str) -> None:
    warnings.warn(message, BackendWarning, stacklevel=1)
