"""What a parcel run records beside its weights."""

from ..bundle import Card
from .blocks import Architecture
from .inputs import Inputs


class ParcelCard(Card):
    kind: str = "parcel"
    architecture: Architecture
    inputs: Inputs
    season: int
    checkpoints: tuple[str, ...]
    merged: tuple[str, ...]
    """Labels too rare to learn, which count as `other`."""
    quality_edges: tuple[tuple[float, ...], ...]
    """At each checkpoint, the training quartiles of the number of usable optical dates."""
    split: str
    validation_macro_f1: tuple[float, ...] = ()
    """At each checkpoint."""
