"""Using a trained model: maps, metrics and decisions."""
