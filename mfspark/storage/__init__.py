"""Putting models, stores and results in place, and finding them again. Only `locations/hadoop.py` needs Spark."""
