"""Cases for the libraries that ship TileLang kernels, one folder to a suite. docs/stacks.md describes them."""
