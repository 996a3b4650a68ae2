"""Studies of the dense networks on a cube."""

from .command import study

__all__ = ["study"]
