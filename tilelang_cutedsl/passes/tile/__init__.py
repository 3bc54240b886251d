"""Passes on the program as it was written, while its tiles, copies, pipelines and `T.gemm` still exist."""
