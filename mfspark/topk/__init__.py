"""The exact top k of many queries' scores."""
