import numpy as np
import pytest


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def run(request):
    """Runs a program on numbers and on numpy arrays, which it changes."""
    import torch
    from support import lockstep
    from support.compiling import compilation

    from tilelang_cutedsl.runtime import Kernel

    def run(func, *arguments):
        compiled = compilation(func)
        artifact = compiled.artifact()
        if request.param == "cpu":
            lockstep.run(compiled.module, arguments)
            return
        moved = [torch.from_numpy(each).cuda() if isinstance(each, np.ndarray) else each for each in arguments]
        Kernel(artifact)(*moved)
        for given, tensor in zip(arguments, moved, strict=True):
            if isinstance(given, np.ndarray):
                given[...] = tensor.cpu().numpy()

    return run
