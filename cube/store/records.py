"""Completion records: one per tile, period and sensor, cleared before a write and set after it."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ..common.http import CONNECTIONS
from ..geo.window import Window
from ..periods import Period
from . import schema
from .files import CubeFiles
from .inventory import Inventory
from .layout import Layout, reduced_window
from .manifest import Manifest

_FOLDER = "provenance/tiles"


class Part(NamedTuple):
    """One composite: the unit in which a cube is built, updated and repaired."""

    sensor: str
    period: Period
    tile: Window

    @property
    def record_key(self) -> str:
        return f"{_FOLDER}/{self.sensor}_{self.period}_{self.tile.top}_{self.tile.left}.json"

    def shard_keys(self, manifest: Manifest) -> dict[str, Layout]:
        """Every shard that it may have, with the array or overview that each belongs to."""
        time = manifest.periods.index(self.period.name)
        keys = {}
        for layout in schema.imagery(manifest, self.sensor):
            for level in layout.levels():
                keys[level.key(reduced_window(self.tile, level.factor), time)] = level
        return keys


class Record(BaseModel):
    hash: str
    """Of its inputs."""
    scenes: list[str]
    skipped: list[str] = []
    pixels: int
    """Inside the region."""
    observed: int
    last_day: date | None = None
    shards: Inventory | None = None
    """None in format 1."""


def all_parts(manifest: Manifest, tiles: Sequence[Window]) -> list[Part]:
    """Neighbouring tiles follow one another, so that they can share downloaded blocks."""
    parts = []
    for period in manifest.stored_periods:
        for sensor in manifest.sensors:
            parts += [Part(sensor, period, tile) for tile in tiles]
    return parts


def read_records(files: CubeFiles, parts: Iterable[Part]) -> dict[Part, Record]:
    """Those that are there and can be read."""
    present = files.sizes(_FOLDER)
    recorded = [part for part in parts if part.record_key in present]

    def read(part: Part) -> Record | None:
        try:
            return Record.model_validate_json(files.get(part.record_key) or b"")
        except ValidationError:
            return None

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        records = zip(recorded, pool.map(read, recorded), strict=True)
        return {part: record for part, record in records if record}


def inputs_key(sensor: str, period: Period | str) -> str:
    """The list of the scenes or files from which a period was made."""
    return f"provenance/scenes/{sensor}_{period}.json"
