"""Options in, report out."""
