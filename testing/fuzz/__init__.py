"""Random kernels, run with the optional passes on and off."""
