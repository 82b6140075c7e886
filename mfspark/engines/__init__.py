"""Where tasks run. Algorithms are written once against `Shards`, and an `Engine` carries them out."""
