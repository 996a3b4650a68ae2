"""From a run and a cube to a map."""
