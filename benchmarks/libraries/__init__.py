"""Plain tensor-core kernels beside the CUDA backend and NVIDIA's libraries."""
