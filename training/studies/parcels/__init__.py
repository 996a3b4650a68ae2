"""Studies of the parcel models on a table."""

from .command import study

__all__ = ["study"]
