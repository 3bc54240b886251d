"""Pipelined, warp-specialised kernels."""
