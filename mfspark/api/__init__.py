"""The Python interface: fitting, loading, and the models with their methods."""
