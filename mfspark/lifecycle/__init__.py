"""Versions, gates and scheduled retraining."""
