"""The cube on disk or in an object store."""
