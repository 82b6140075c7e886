"""What ALS minimises, and how one row is solved. Training and fold-in share this, and it needs no Spark."""
