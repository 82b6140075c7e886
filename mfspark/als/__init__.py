"""Alternating least squares: settled settings in, plain factors out."""
