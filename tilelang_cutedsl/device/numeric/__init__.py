"""Conversions, maths, bit tricks and random numbers."""
