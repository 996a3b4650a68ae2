"""Using a trained model: maps, scores, areas and decisions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import parcels
    from .areas.area import area
    from .areas.change import change
    from .areas.sample import sample
    from .describe import info, verify
    from .prediction.predict import predict
    from .registers.fields import fields
    from .scoring.evaluate import evaluate

__all__ = ["area", "change", "evaluate", "fields", "info", "parcels", "predict", "sample", "verify"]

_MODULES = {
    "area": ".areas.area",
    "change": ".areas.change",
    "evaluate": ".scoring.evaluate",
    "fields": ".registers.fields",
    "info": ".describe",
    "predict": ".prediction.predict",
    "sample": ".areas.sample",
    "verify": ".describe",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that scoring a map does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _MODULES:
        return getattr(import_module(_MODULES[name], __name__), name)
    return import_module(f".{name}", __name__)
