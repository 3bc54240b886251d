"""Runs outside pytest suites under a chosen backend, on every core, surviving whatever a case does."""
