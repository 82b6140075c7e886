"""From a model's rows to a user's list. Jobs, evaluation and the gates share this, and it needs no Spark."""
