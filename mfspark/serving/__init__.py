"""From factors to predictions, recommendations and neighbours."""
