"""Making a trained model."""
