"""Networks and saved models."""
