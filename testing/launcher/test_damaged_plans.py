"""Plans come from caches and bundles, so a damaged one must be an error and never a crash."""

import dataclasses
import json
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from launcher import programs as P

from tilelang_cutedsl.runtime import Kernel

HERE = Path(__file__).parent


def with_plan(**changes):
    artifact = P.artifact(P.affine)
    return dataclasses.replace(artifact, plan={**artifact.plan, **changes})


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(ValueError, match="format version 2, and this launcher reads version 1"):
        Kernel(with_plan(version=2))


def test_endless_nesting_is_refused():
    expression, statement = ["add", 1], ["while", 1]
    expression.append(expression)
    statement.append([statement])
    for body in ([["let", 0, expression]], [statement]):
        with pytest.raises(ValueError, match="damaged launch plan: expected less nesting"):
            Kernel(with_plan(body=body))


def cases():
    f32, i32, bf16, f16 = "float32", "int32", "bfloat16", "float16"
    for program, out_idx, args in [
        (P.linear, [2], [[(70, 128), bf16], [(64, 128), bf16]]),
        (P.convolution, [2], [[(2, 16, 8, 64), f16], [(576, 64), f16]]),
        (P.derived_sizes, [0, 4, 5], [[(11,), i32], [(2, 3), i32], 7]),
        (P.optional_inputs, [2], [None, None]),
        (P.scalars, [0], [1] * 12),
        (P.host_control, [], [[(64,), i32], 3]),
        (P.halving, [], [[(64,), i32], 9]),
        (P.through_workspace, [1], [[(9,), f32]]),
        (P.cooperative, [1], [[(9,), i32]]),
        (P.persisting, [1], [[(9,), f32]]),
        (P.clustered, [0], []),
        (P.pointers, [], [4096, 8192, 3]),
    ]:
        artifact = P.artifact(program, out_idx=out_idx)
        yield {"plan": artifact.plan, "cubin": artifact.binary.cubin.decode(), "args": args}


def compiler_library(name):
    return subprocess.run(
        ["c++", f"-print-file-name={name}"], capture_output=True, text=True, check=True
    ).stdout.strip()


def test_mutated_plans_under_asan_and_ubsan(stand_in_library, tmp_path):
    preload = [compiler_library("libasan.so"), compiler_library("libstdc++.so")]
    if not all(map(os.path.isabs, preload)):
        pytest.skip("needs GCC's sanitizer libraries")
    source, launcher, plans = tmp_path / "all.cc", tmp_path / "_launcher.so", tmp_path / "plans.json"
    source.write_text("".join(f'#include "{path}"\n' for path in sorted((HERE.parents[1] / "src").glob("*.cc"))))
    flags = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]
    include = sysconfig.get_path("include")
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", *flags, "-I", include, source, "-o", launcher], check=True)
    plans.write_text(json.dumps(list(cases())))
    result = subprocess.run(
        [sys.executable, HERE / "mutate_plans.py", launcher, stand_in_library, plans, "3000"],
        env={**os.environ, "LD_PRELOAD": " ".join(preload), "ASAN_OPTIONS": "detect_leaks=0"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-4000:]
    outcomes = json.loads(result.stdout)
    assert min(outcomes["refused"], outcomes["raised"], outcomes["ran"]) > 100, outcomes
