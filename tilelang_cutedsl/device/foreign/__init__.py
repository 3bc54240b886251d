"""Calls into CUDA C and into users' `@cute.jit` functions."""
