"""From a table of ratings to partitioned blocks, and moving factors between those."""
