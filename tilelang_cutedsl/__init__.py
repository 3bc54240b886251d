"""Compile TileLang kernels through CuTeDSL."""
