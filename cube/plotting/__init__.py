"""Looking at cubes and raw scenes in a notebook."""
