"""Networks and saved models."""

from .dense.network import DenseNetwork, Outputs
from .dense.run import DenseRun, load
from .registry import NAMES, create, default_options, register

__all__ = [
    "NAMES",
    "DenseNetwork",
    "DenseRun",
    "Outputs",
    "create",
    "default_options",
    "load",
    "register",
]
