"""Every operation at every type and vector width, and 512 random programs, beside the CUDA backend."""

import warnings

import ml_dtypes
import numpy as np
import pytest
import tilelang
import torch
from support.operations import HALVES, INTEGERS, OPERATIONS, applying, cases, describe, differing, operands
from support.random_programs import differences, seeded_batch

pytestmark = pytest.mark.gpu

# These bring in a header that changes what the CUDA backend makes of other 16-bit functions, such as `tanh`.
NEED_THE_HEADER = ("__exp", "__log", "__sin", "__cos", "clamp_symmetric")
SHORT = [o for o in OPERATIONS if o.name in NEED_THE_HEADER or not (o.is_long or o.name.startswith("ieee"))]
GROUPS = {"all": OPERATIONS, "short": SHORT, "long": [o for o in OPERATIONS if o not in SHORT]}
SWEEPS = [
    *(((dtype,), group, is_fast) for dtype in HALVES for group in ("short", "long") for is_fast in (False, True)),
    (("float32",), "all", False),
    (("float32",), "all", True),
    (("float64",), "all", False),
    *((INTEGERS[first : first + 2], "all", False) for first in range(0, len(INTEGERS), 2)),
]
# The CUDA backend cannot compile these for vectors of 16-bit floats.
ONLY_SCALAR = ("tan", "sinh", "cosh", "pow")
# CUDA 13.0 and CuTeDSL's newer libdevice have other polynomials for these. Each is within 2 ulp of the exact value.
REWRITTEN = ("erf", "expm1f")
# Under fast maths the CUDA backend's result for these depends on the width; ours is always its scalar one.
DEPEND_ON_WIDTH = ("select", "if_then_else", "1 / sqrt(a)")
# With a NaN, the CUDA backend's 16-bit `!=` is false.
WITH_NANS = {"ne": lambda a, b: a != b, "isfinite": lambda a, _: np.isfinite(a)}


def on_gpu(array):
    return torch.from_numpy(array.view(np.uint8)).cuda().view(getattr(torch, array.dtype.name))


def launched(func, target, arrays, **options):
    """Copies of the arrays, after the kernel has run on them."""
    tensors = [on_gpu(array) for array in arrays]
    tilelang.compile(func, target=target, **options)(*tensors)
    return [t.view(torch.uint8).cpu().numpy().view(a.dtype) for t, a in zip(tensors, arrays, strict=True)]


@pytest.fixture(autouse=True)
def cuda_means_cuda(monkeypatch):
    monkeypatch.delenv("TILELANG_CUTEDSL_FORCE", raising=False)


def sweep(dtype, group, is_fast):
    """The cases, their operands, our results and the CUDA backend's. The 16-bit types get every value."""
    pairs, size = cases(dtype, GROUPS[group]), 2**16 + 512 if dtype in HALVES else 2**13
    theirs = [(o, 1 if dtype in HALVES and o.name in ONLY_SCALAR else width) for o, width in pairs]
    rows, configs = operands(dtype, size), {"tl.enable_fast_math": is_fast}
    arrays = np.tile(rows, (len(pairs), 1, 1)), np.zeros((len(pairs), size), rows.dtype)
    _, ours = launched(applying(pairs, dtype, size), "cutedsl", arrays, pass_configs=configs)
    _, cuda = launched(applying(theirs, dtype, size), "cuda", arrays, pass_configs=configs)
    return pairs, rows, ours, cuda


def disagreement(name, rows, ours, cuda):
    if name in WITH_NANS:
        cuda = np.where((rows[:2] != rows[:2]).any(0), WITH_NANS[name](*rows[:2]).astype(cuda.dtype), cuda)
    wrong = differing(ours, cuda)
    if name in REWRITTEN and ours.itemsize < 8:
        info, (x, y) = ml_dtypes.finfo(ours.dtype), (ours.astype(np.float64), cuda.astype(np.float64))
        ulp = float(info.eps) * 2 ** np.floor(np.log2(np.maximum(np.maximum(abs(x), abs(y)), float(info.tiny))))
        wrong &= ~(abs(x - y) <= ulp * (4 if ours.itemsize == 4 else 1))
    return wrong


@pytest.mark.parametrize(("dtypes", "group", "is_fast"), SWEEPS, ids=lambda x: x[0] if isinstance(x, tuple) else None)
def test_operations(dtypes, group, is_fast):
    report = []
    for dtype in dtypes:
        pairs, rows, ours, cuda = sweep(dtype, group, is_fast)
        for case, (operation, width) in enumerate(pairs):
            with np.errstate(all="ignore"):
                wrong = disagreement(operation.name, rows, ours[case], cuda[case])
            scalars = cuda[pairs.index((operation, 1))]
            if is_fast and operation.name in DEPEND_ON_WIDTH:
                wrong = differing(ours[case], scalars)
            if wrong.any():
                values = {"ours": ours[case], "cuda": cuda[case], "cuda as scalars": scalars}
                label = f"{operation.name}, {dtype} x{width}"
                report.append(describe(label, wrong, a=rows[0], b=rows[1], c=rows[2], **values))
    if report:
        pytest.fail("\n".join(report), pytrace=False)


@pytest.mark.parametrize("seed", range(16))
def test_random_programs(seed):
    """Ours must equal the model. Without contraction, which C leaves to the compiler, that fixes every bit."""
    batch = seeded_batch(seed, 32)
    ours, cuda = (
        batch.results(launched(batch.func, target, batch.arguments(), compile_flags=["--fmad=false"]))
        for target in ("cutedsl", "cuda")
    )
    model, is_defined = batch.model()
    assert is_defined.mean() > 0.8
    if report := batch.report(differences(ours, model, is_defined), ours=ours, cuda=cuda, model=model):
        pytest.fail(report, pytrace=False)
    if report := batch.report(differences(ours, cuda, is_defined), ours=ours, cuda=cuda, model=model):
        if not seed % 2:
            pytest.fail(report, pytrace=False)
        warnings.warn(f"with floats, the CUDA backend differs from us and from the model:\n{report}", stacklevel=1)
