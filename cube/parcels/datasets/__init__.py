"""Readers of the public parcel benchmarks."""
