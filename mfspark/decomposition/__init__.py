"""Gram matrices, PCA and SVD."""
