"""Making a trained model, and the whole job from a catalog to a map."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .dense.train import train
    from .mapping.command import map

__all__ = ["map", "train"]

_HOMES = {"map": ".mapping.command", "train": ".dense.train"}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that a job with nothing left to do does not wait for torch."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
