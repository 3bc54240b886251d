"""Runs the compiler: what is compiled, where its kernel comes from, and the stages that build it."""
