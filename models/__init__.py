"""Networks and saved models."""

from .dense.network import DenseNetwork, Outputs
from .registry import NAMES, create, default_options

__all__ = ["NAMES", "DenseNetwork", "Outputs", "create", "default_options"]
