"""Completion records: one per tile, month and sensor, cleared before a write and set after it."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from ..common.http import CONNECTIONS
from ..geo.window import Window
from .store import PROVENANCE, Store

_FOLDER = f"{PROVENANCE}/tiles"


class Part(NamedTuple):
    sensor: str
    month: str
    tile: Window

    @property
    def name(self) -> str:
        return f"{self.sensor}_{self.month}_{self.tile.top}_{self.tile.left}.json"


class Record(BaseModel):
    hash: str
    scenes: list[str]
    skipped: list[str] = []
    pixels: int
    """Inside the region."""
    observed: int


def parts(store: Store) -> list[Part]:
    """Neighbouring tiles follow one another, so that they can share downloaded blocks."""
    tiles, manifest = store.tiles(), store.manifest
    return [Part(s, m, tile) for m in manifest.months for s in manifest.sensors for tile in tiles]


def read_records(store: Store) -> dict[Part, Record]:
    present = set(store.storage.names(_FOLDER))
    recorded = [part for part in parts(store) if part.name in present]

    def read(part: Part) -> Record | None:
        try:
            return Record.model_validate_json(store.storage.get(f"{_FOLDER}/{part.name}") or b"")
        except ValidationError:
            return None

    with ThreadPoolExecutor(CONNECTIONS) as pool:
        return {p: r for p, r in zip(recorded, pool.map(read, recorded), strict=True) if r}


def clear_record(store: Store, part: Part) -> None:
    store.storage.delete(f"{_FOLDER}/{part.name}")


def set_record(store: Store, part: Part, record: Record) -> None:
    store.storage.put(f"{_FOLDER}/{part.name}", record.model_dump_json().encode())
