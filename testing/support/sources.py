"""TileLang programs from text."""

import linecache

import tilelang.language as T


def prim_func(source, name):
    path, namespace = f"<{name} {hash(source):x}>", {"T": T}
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)  # TileLang reads the source
    exec(compile(source, path, "exec"), namespace)
    return T.prim_func(namespace[name])
