"""Splits, and the patches drawn from them."""
