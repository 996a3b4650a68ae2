"""What a parcel run records beside its weights."""

from pydantic import model_validator

from ...cube.physics import Radiometry
from ..bundle import Card
from . import format_1
from .blocks import Architecture
from .inputs import Inputs


class ParcelCard(Card):
    kind: str = "parcel"
    members: tuple[str, ...] | None = None
    """The models whose probabilities are averaged. By default, those that `model` names."""
    architecture: Architecture
    inputs: Inputs
    radiometry: Radiometry | None = None
    season: int
    """The latest of `seasons`."""
    seasons: tuple[int, ...]
    checkpoints: tuple[str, ...]
    merged: tuple[str, ...]
    """Labels too rare to learn, which count as `other`."""
    quality_edges: tuple[tuple[float, ...], ...]
    """At each checkpoint, the training quartiles of the number of usable optical dates."""
    split: str
    validation_macro_f1: tuple[float, ...] = ()
    """At each checkpoint."""
    cross_validation_folds: int = 0
    """Not zero if every label trained the model, and the scores are from cross-validation."""

    _upgraded = model_validator(mode="before")(format_1.upgraded)
