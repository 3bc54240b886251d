"""Rewrites of a plain tensor-core kernel, made while it still has tiles and `T.gemm`."""
