"""Alternating least squares, from a table of ratings to a model's tables. Start at `fit.py`, then `sweeps.py`."""
