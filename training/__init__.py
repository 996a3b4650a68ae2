"""Making a trained model."""

from .dense.train import train

__all__ = ["train"]
