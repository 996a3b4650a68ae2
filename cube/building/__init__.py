"""Making a cube's monthly composites."""
