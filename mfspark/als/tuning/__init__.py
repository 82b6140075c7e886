"""Choosing settings on held-out ratings."""
