"""Rewrites. `pipeline.py` lists them in order, and `manager.py` runs them."""
