"""The jobs that use an ALS model: predictions, recommendations and similar items."""
