"""Shorter instruction sequences."""
