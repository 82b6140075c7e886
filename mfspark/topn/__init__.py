"""The best N of a product of two factor tables."""
