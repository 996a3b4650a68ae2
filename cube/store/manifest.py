"""What a cube says about itself, in the attributes of its root group."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from ..legend import Legend
from ..periods import Period, PeriodLength
from ..sensors import SENSORS

FORMAT_VERSION = 1
CHUNK = 256


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Coverage(_Frozen):
    sensor: str
    month: str
    period: str
    """The period's name: the same as `month` in a monthly cube."""
    scenes: int
    observed: float
    """The share of the region's pixels seen at least once."""
    skipped: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _monthly(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"period": fields["month"]} | fields


class LabelSource(_Frozen):
    classes: tuple[str, ...]
    pixels: tuple[int, ...]
    source: str
    codes: dict[int, int]
    """The position in `classes` of each of the source's own values."""
    fingerprint: str

    @property
    def legend(self) -> Legend:
        return Legend(self.classes)


class Split(_Frozen):
    fingerprint: str
    labels: tuple[str, ...]
    method: str
    seed: int
    block: int
    buffer: int
    blocks: dict[str, int]
    """Labelled blocks in each subset."""
    pixels: dict[str, dict[str, int]]
    """Labelled pixels by subset and class."""


class Manifest(_Frozen):
    format_version: int = FORMAT_VERSION
    crs: str
    transform: tuple[float, ...]
    shape: tuple[int, int]
    tile: int
    period: PeriodLength = "month"
    months: tuple[str, ...]
    """In stored order: months added later go to the end, so nothing stored has to move."""
    sensors: tuple[str, ...]
    bands: dict[str, tuple[str, ...]] = {}
    """For each sensor that the cube holds."""
    sar_convention: str | None
    settings: dict[str, Any]
    complete: bool = False
    resume: str = ""
    """The command that finishes the cube."""
    revision: str = ""
    """A hash of every completion record."""
    coverage: tuple[Coverage, ...] = ()
    labels: dict[str, LabelSource] = {}
    splits: dict[str, Split] = {}

    @model_validator(mode="before")
    @classmethod
    def _default_bands(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {"bands": {name: SENSORS[name].bands for name in fields["sensors"]}} | fields

    @property
    def stored_periods(self) -> tuple[Period, ...]:
        return tuple(Period.named(name, self.period) for name in self.months)

    def changed(self, **fields: Any) -> "Manifest":
        return self.model_copy(update=fields)
