"""Reading and checking tables, and writing results safely. The only package that touches Hadoop."""
