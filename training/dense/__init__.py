"""Training the dense networks."""
