"""Parcel time series: extracting them, and reading their table."""
