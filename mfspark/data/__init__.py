"""The in-memory forms of ids, ratings and factors. Nothing here knows about Spark."""
