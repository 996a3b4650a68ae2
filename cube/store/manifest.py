"""What a cube says about itself, in the attributes of its root group."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from ..legend import Legend

FORMAT_VERSION = 1
CHUNK = 256


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Coverage(_Frozen):
    sensor: str
    month: str
    scenes: int
    observed: float
    """The share of the region's pixels seen at least once."""
    skipped: tuple[str, ...] = ()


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
    months: tuple[str, ...]
    """In stored order: months added later go to the end, so nothing stored has to move."""
    sensors: tuple[str, ...]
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

    def changed(self, **fields: Any) -> "Manifest":
        return self.model_copy(update=fields)
