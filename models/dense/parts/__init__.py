"""What the dense networks are built from."""
