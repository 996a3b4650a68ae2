"""What a dense run says about itself: what it takes, and what it learned from."""

from typing import Any, Literal, NamedTuple

from pydantic import computed_field, model_validator

from ...cube.features import FeatureSet, SarRatio
from ...cube.legend import Legend
from ...cube.periods import PeriodLength, SeasonDay
from ...cube.physics import Radiometry
from ..bundle import Card
from . import format_1
from .layout import InputLayout, months_of

Fill = Literal["mean", "raw-zero", "nan"]
"""What a gap becomes: zero after standardising, zero before it, or NaN."""


class Ground(NamedTuple):
    """A season and a place whose labels trained a run."""

    year: int
    bounds: tuple[float, float, float, float]
    """West, south, east and north, in degrees."""


class DenseCard(Card):
    kind: str = "dense"

    period: PeriodLength
    periods: tuple[SeasonDay, ...]
    any_months: bool
    """Trained with periods left out, so it serves any subset of them."""
    learned_gaps: bool = False
    """Trained with observations hidden at random."""

    channels: tuple[str, ...]
    bands: dict[str, tuple[str, ...]]
    """By sensor, those of the counts that the run standardises: the training cube's."""
    sensors: tuple[str, ...]
    """Those that the run relies on."""
    units: dict[str, str]
    pixel_metres: tuple[float | None, float]
    """The true width and height of a pixel on the ground."""
    sar_convention: str | None
    orbits: tuple[str, ...] = ()
    """The radar's orbit direction in each training cube that says so."""
    radiometry: Radiometry = Radiometry()
    sar_ratio: SarRatio
    fill: Fill
    mean: list[list[float]]
    """By period and channel, as is `deviation`."""
    deviation: list[list[float]]
    """The standard deviation. Zero where training saw no value; the network then never gets one."""

    labels: tuple[str, ...]
    grounds: tuple[Ground, ...] = ()
    """Those of its teacher and of the run that it began from too."""
    training_years: tuple[int, ...] = ()
    """The season of each training cube."""
    label_fingerprints: tuple[str, ...] = ()
    """Of every label source that trained the run, its teacher or the run that it began from."""
    split: str
    split_fingerprint: str
    """Of the first training cube."""
    test_splits: tuple[str, ...] = ()
    """The fingerprints of the splits whose test labels none of that training has seen."""
    recipe: dict[str, Any]
    epoch: int = 0
    validation_macro_f1: float = 0
    cross_validated: bool = False
    """Every label trained the run, and its score comes from spatial cross-validation."""

    @model_validator(mode="before")
    @classmethod
    def _in_current_format(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if "periods" not in fields:
            fields = format_1.upgraded(fields)
        return {name: value for name, value in fields.items() if name != "months"}

    @model_validator(mode="after")
    def _check_statistics(self) -> DenseCard:
        for rows in (self.mean, self.deviation):
            if [len(row) for row in rows] != [len(self.channels)] * len(self.periods):
                raise ValueError("its statistics do not fit its periods and channels")
        return self

    @computed_field
    @property
    def months(self) -> tuple[int, ...]:
        """Calendar months, in the order of the season."""
        return months_of(self.periods)

    @property
    def legend(self) -> Legend:
        return Legend(self.classes)

    @property
    def layout(self) -> InputLayout:
        return InputLayout.for_periods(self.periods, self.period, self.channels)

    @property
    def feature_set(self) -> FeatureSet:
        return FeatureSet.of(self.bands, self.channels, self.sar_ratio)
