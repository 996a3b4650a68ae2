"""A map against labels."""
