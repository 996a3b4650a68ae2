"""Data: catalogs, composites, the store, labels, splits and patches."""
