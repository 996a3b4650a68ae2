"""Regions, grids, windows and warping."""
