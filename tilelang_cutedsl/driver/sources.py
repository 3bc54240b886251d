"""Where a kernel comes from: an edited module, a bundle, the cache or a compile."""

from __future__ import annotations

import hashlib
import logging
from pathlib import Path

from tilelang_cutedsl import bundle, cache, options
from tilelang_cutedsl.artifact import Artifact
from tilelang_cutedsl.driver import scheduling, stages
from tilelang_cutedsl.driver.program import Program
from tilelang_cutedsl.support import container

# Under TileLang's logger, so that `tilelang.set_log_level` applies.
_log = logging.getLogger("tilelang.cutedsl")


def obtain(program: Program) -> Artifact:
    """The kernel for a program that the user will run. It joins the bundle being recorded, if there is one."""
    edit_path = _edit_path(program)
    if edit_path is not None and edit_path.exists():
        artifact = _edited(program, edit_path)
    else:
        artifact = lookup_or_compile(program)
        if edit_path is not None:
            container.write_atomically(edit_path, artifact.source.encode())
    if options.record_folder() is not None:
        bundle.note_kernel(bundle.Item(program.key, program.signature(), artifact), program.to_json())
    return artifact


def lookup_or_compile(program: Program) -> Artifact:
    """The kernel from a bundle, the cache or the compiler. Safe from any thread."""
    if bundled := bundle.find_kernel(program.key, program.options.arch):
        return bundled
    if options.strict():
        bundle.require_compiling_allowed(f"the kernel {program.signature()}")
    return cache.get_or_build(program.key, lambda: scheduling.compile(program))


def _edit_path(program: Program) -> Path | None:
    folder = options.edit_folder()
    return folder and folder / f"{container.file_stem(program.name, program.key)}.py"


def _edited(program: Program, path: Path) -> Artifact:
    source = path.read_text(encoding="utf-8-sig")
    _log.info("Kernel `%s` is built from %s", program.name, path)
    identity = f"{program.key}+{hashlib.sha256(source.encode()).hexdigest()}"
    return cache.get_or_build(
        identity, lambda: stages.compile_program(program.func, program.options, program.out_idx, source)
    )
