"""Turns the suite runner's results into a comparison of backends."""
