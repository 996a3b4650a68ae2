"""Writing one composite: one tile, period and sensor. This is what a worker does."""

from dataclasses import dataclass
from datetime import date
from typing import Any, Protocol

import numpy as np

from ..geo.grid import outside
from ..sensors import NODATA, SENSORS
from ..store import schema
from ..store.records import Part, Record
from ..store.store import Store


@dataclass
class PartPixels:
    values: np.ndarray
    observation_count: np.ndarray
    last_day: date | None
    skipped: tuple[str, ...] = ()


class Source(Protocol):
    """The scenes or files of one part."""

    @property
    def names(self) -> list[str]: ...

    @property
    def hash(self) -> str: ...

    def made(self, record: Record) -> bool:
        """Whether the recorded composite came from just these inputs."""
        ...

    def composite(self, context: Any, store: Store, part: Part) -> PartPixels: ...


def effort(job: tuple[Part, Source]) -> float:
    """For the progress bar."""
    part, source = job
    return part.tile.pixels * len(SENSORS[part.sensor].bands) * (0.1 + len(source.names))


def write_part(shared: tuple[Store, Any], job: tuple[Part, Source]) -> Record:
    """Composite a part, and store it under its record."""
    store, context = shared
    part, source = job
    storage = store.storage
    result = source.composite(context, store, part)
    pixels = part.tile.pixels
    beyond = outside(store.outline, part.tile)
    if beyond is not None:
        np.copyto(result.values, NODATA, where=beyond)
        np.copyto(result.observation_count, 0, where=beyond)
        pixels -= np.count_nonzero(beyond)

    measurements, observations = schema.imagery(store.manifest, part.sensor)
    time = store.time_index(part.period)
    storage.delete(part.record_key)
    shards = store.array(measurements).write(part.tile, result.values, time)
    shards |= store.array(observations).write(part.tile, result.observation_count, time)
    record = Record(
        hash=source.hash,
        scenes=[name for name in source.names if name not in result.skipped],
        skipped=list(result.skipped),
        pixels=int(pixels),
        observed=int(np.count_nonzero(result.observation_count)),
        last_day=result.last_day,
        shards=shards,
    )
    storage.put(part.record_key, record.model_dump_json().encode())
    return record
