"""Grids and blocks."""
