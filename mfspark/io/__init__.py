"""Reading and checking users' tables. Start at `sources.py`."""
