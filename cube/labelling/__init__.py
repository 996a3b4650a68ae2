"""Labels on the grid of a cube."""
