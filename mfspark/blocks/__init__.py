"""Tables to cached blocks, and moving factors between them. The only package that touches RDDs and broadcasts."""
