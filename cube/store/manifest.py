"""What a cube says about itself, in the attributes of its root group."""

from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from ..legend import Legend
from ..periods import Period, PeriodLength

FORMAT_VERSION = 2
CHUNK = 256


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Coverage(_Frozen):
    """What one sensor saw in one period."""

    sensor: str
    month: str
    period: str
    """The period's name: the same as `month` in a monthly cube."""
    scenes: int
    observed: float
    """The share of the region's pixels seen at least once."""
    skipped: tuple[str, ...] = ()
    last_day: date | None = None
    """Of the latest scene. Format 1 did not record it here."""
    open: bool = False
    """Whether more scenes were still to come when it was built."""


class LabelSource(_Frozen):
    classes: tuple[str, ...]
    pixels: tuple[int, ...]
    source: str
    codes: dict[int, int]
    """The position in `classes` of each of the source's own values."""
    fingerprint: str
    geometry: Literal["raster", "polygons", "points"] | None = None
    """Format 1 did not record it."""
    features: int | None = None
    """The labelled points or fields in the region. None where all the land is labelled."""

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
    periods: tuple[str, ...]
    """Names in stored order: periods added later go to the end, so nothing stored has to move."""
    bands: dict[str, tuple[str, ...]]
    """For each sensor that the cube holds."""
    sar_convention: str | None = None
    settings: dict[str, Any] = {}
    complete: bool = False
    resume: str = ""
    """The command that finishes, updates or repairs the cube."""
    coverage: tuple[Coverage, ...] = ()
    labels: dict[str, LabelSource] = {}
    splits: dict[str, Split] = {}
    outline_hash: str | None = None
    inventories: dict[str, str] = {}
    """The hash of each array's list of shards. An array without one is taken as it is found."""
    without_checksums: tuple[str, ...] = ()
    """The arrays that began in format 1, whose codecs have no checksum."""
    revision: str = ""
    """`Store.revision()` when the imagery was last written."""
    format_1_revision: str = ""
    """Stands for the contents of shards that were written in format 1."""

    @property
    def sensors(self) -> tuple[str, ...]:
        return tuple(self.bands)

    @property
    def orbit(self) -> str | None:
        """The radar's direction: ascending, descending or both. Imported files do not tell."""
        return self.settings.get("orbit")

    @property
    def stored_periods(self) -> tuple[Period, ...]:
        return tuple(Period.named(name, self.period) for name in self.periods)

    def changed(self, **fields: Any) -> Manifest:
        return self.model_copy(update=fields)
