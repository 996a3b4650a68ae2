"""Classifiers of parcel time series."""
