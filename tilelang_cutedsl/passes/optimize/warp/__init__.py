"""Branches and exchanges within a warp."""
