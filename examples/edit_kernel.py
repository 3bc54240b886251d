"""Take a kernel's CuTeDSL module, edit it, and run the edit in its place. Works without a GPU.

By hand, that is: run your program once with TILELANG_CUTEDSL_EDIT=folder, change the file that appears there, and run
it again. This script makes the change itself.
"""

import os
import tempfile
from pathlib import Path

import tilelang.language as T
import torch

import tilelang_cutedsl

SIZE = 1024


@T.prim_func
def triple(x: T.Tensor((SIZE,), "float32"), y: T.Tensor((SIZE,), "float32")):
    with T.Kernel(1, threads=128):
        for i in T.Parallel(SIZE):
            y[i] = x[i] * 3.0


def main():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TILELANG_CUTEDSL_EDIT"] = folder
        generated = tilelang_cutedsl.compile(triple, out_idx=-1)

        (module,) = Path(folder).glob("triple-*.py")
        module.write_text(module.read_text().replace("3.0", "5.0"))
        edited = tilelang_cutedsl.compile(triple, out_idx=-1)

    print(edited.source)
    assert edited.ptx != generated.ptx
    if torch.cuda.is_available():
        x = torch.randn(SIZE, device="cuda")
        assert torch.equal(generated(x), x * 3)
        assert torch.equal(edited(x), x * 5)
        print("The generated kernel multiplies by 3, and the edited one by 5.")
    else:
        print("Both kernels compiled. There is no GPU here, so nothing was launched.")


if __name__ == "__main__":
    main()
