"""Bringing a cube up to date: the steps that `cube build` and `cube import` share."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from shapely.geometry.base import BaseGeometry

from ..common.console import note
from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.lock import writing
from ..common.runner import Runner
from ..common.storage import Storage
from ..geo.grid import box, outside
from ..sensors import NODATA, SENSORS
from ..store import overviews, schema
from ..store.manifest import CHUNK, Coverage, Manifest
from ..store.records import Part, Record, clear_record, read_records, set_record
from ..store.store import PROVENANCE, ROOT, Store, read_manifest

LARGEST_TILE = 4096
STORED_SHARE = 0.7
"""A generous guess at compressed over raw size, for checking free space."""


@dataclass
class Composite:
    values: np.ndarray
    counts: np.ndarray
    skipped: tuple[str, ...] = ()


class Source(Protocol):
    """The inputs of one tile, month and sensor."""

    @property
    def names(self) -> list[str]: ...

    @property
    def hash(self) -> str: ...

    def composite(self, context: Any, store: Store, part: Part) -> Composite: ...


def tile_side(shape: tuple[int, int], asked: int | None) -> int:
    """By default, the fewest equal tiles: every cut through a source block decodes it twice."""
    if asked is None:
        across = math.ceil(max(shape) / LARGEST_TILE)
        return math.ceil(max(shape) / across / CHUNK) * CHUNK
    if asked % CHUNK or not CHUNK <= asked <= LARGEST_TILE:
        raise CubeError(f"--tile must be a multiple of {CHUNK}, up to {LARGEST_TILE}.")
    return asked


def existing_manifest(storage: Storage, overwrite: bool) -> Manifest | None:
    """The cube to resume, if any. What is not a cube is never replaced, even when asked."""
    manifest = read_manifest(storage)
    # A first write that was killed leaves our lock or outline, but no root yet.
    ours = {"writer.lock", "outline.wkb"} & set(storage.names(PROVENANCE))
    holds_files = set(storage.names()) - {PROVENANCE} or Path(storage.location).is_file()
    if manifest is None and not ours and (holds_files or storage.names(PROVENANCE)):
        raise CubeError(
            f"{storage.location} holds something that is not a cube. Choose another --out."
        )
    return None if overwrite else manifest


def merged(existing: Manifest | None, wanted: Manifest, location: str) -> Manifest:
    """The existing cube with any new months; or an error if `wanted` is another cube."""
    if existing is None:
        return wanted

    def identity(manifest: Manifest) -> dict[str, Any]:
        keys = {"crs", "transform", "shape", "tile", "sensors", "sar_convention"}
        return manifest.settings | manifest.model_dump(include=keys)

    old, new = identity(existing), identity(wanted)
    if conflicts := [key for key in new if old.get(key) != new[key]]:
        key = conflicts[0]
        had, asked = (",".join(v) if key == "sensors" else v for v in (old.get(key, ""), new[key]))
        detail = "another region" if key == "outline" else f"{key} {had}, not {asked}"
        raise CubeError(
            f"{location} was made with {detail}. "
            "Choose another --out, or replace it with --overwrite."
        )
    months = tuple(dict.fromkeys(existing.months + wanted.months))
    if len({month[5:] for month in months}) < len(months):
        raise CubeError(
            "A cube holds each calendar month once. Build these months in another --out."
        )
    return existing.changed(months=months, resume=wanted.resume)


@contextmanager
def claimed(
    storage: Storage, wanted: Manifest, outline: BaseGeometry, overwrite: bool
) -> Iterator[Store]:
    """The cube at `storage`, created or extended to `wanted`, and held against other writers."""
    existing_manifest(storage, overwrite)
    with writing(storage):
        existing = existing_manifest(storage, overwrite)
        store = Store(storage, existing or wanted)
        if existing is None:
            _erase(storage)
            store.create(outline)
        elif (extended := merged(existing, wanted, storage.location)).months != existing.months:
            store.save(extended.changed(complete=False))
        yield store


def _erase(storage: Storage) -> None:
    storage.delete(ROOT)
    sensors = SENSORS.values()
    ours = {"x", "y", "time", "spatial_ref", overviews.FOLDER}
    ours |= {name for s in sensors for name in (s.variable, s.count_variable, s.dimension)}
    for name in storage.names():
        if name in ours or name.startswith(("labels_", "split_")):
            storage.delete_folder(name)
    for folder in ("tiles", "scenes", "cache"):
        storage.delete_folder(f"{PROVENANCE}/{folder}")


def stored_bytes(outline: BaseGeometry, parts: list[Part]) -> float:
    areas = {tile: outline.intersection(box(tile)).area for tile in {part.tile for part in parts}}
    return sum(areas[p.tile] * 2 * len(SENSORS[p.sensor].bands) * STORED_SHARE for p in parts)


def require_space(storage: Storage, needed: float) -> None:
    if needed > (free := storage.free_bytes()):
        raise CubeError(
            f"The cube needs about {needed / 1e9:.2f} GB more, and {storage.location} has "
            f"{free / 1e9:.2f} GB free. Free some space, or choose another --out."
        )


def outdated(records: Mapping[Part, Record], sources: Mapping[Part, Source]) -> list[Part]:
    return [
        part
        for part, source in sources.items()
        if part not in records or records[part].hash != source.hash or records[part].skipped
    ]


def update(store: Store, sources: Mapping[Part, Source], context: Any, runner: Runner) -> None:
    """Composite the parts whose sources changed, and mark the cube complete."""
    records = read_records(store)
    todo = outdated(records, sources)
    if store.manifest.complete and not todo:
        note("The cube is up to date.")
        return
    note(f"Building {len(todo)} of {len(sources)} tile-months.")
    store.save(store.manifest.changed(complete=False))
    jobs = [(part, sources[part]) for part in todo]
    for (part, _), record in runner.map(
        _write_part, (store, context), jobs, title="Building", size=_effort
    ):
        records[part] = record
    revision = fingerprint(sorted((p.name, r.hash, r.skipped) for p, r in records.items()))
    store.save(
        store.manifest.changed(complete=True, revision=revision, coverage=_coverage(records))
    )


def _effort(job: tuple[Part, Source]) -> float:
    part, source = job
    return part.tile.pixels * len(SENSORS[part.sensor].bands) * (1 + len(source.names))


def _write_part(shared: tuple[Store, Any], job: tuple[Part, Source]) -> Record:
    (store, context), (part, source) = shared, job
    sensor, time = SENSORS[part.sensor], store.manifest.months.index(part.month)
    result = source.composite(context, store, part)
    pixels = part.tile.pixels
    if (beyond := outside(store.outline, part.tile)) is not None:
        np.copyto(result.values, NODATA, where=beyond)
        np.copyto(result.counts, 0, where=beyond)
        pixels -= np.count_nonzero(beyond)
    clear_record(store, part)
    store.array(schema.measurements(store.manifest, sensor)).write(part.tile, result.values, time)
    store.array(schema.observations(store.manifest, sensor)).write(part.tile, result.counts, time)
    record = Record(
        hash=source.hash,
        scenes=[name for name in source.names if name not in result.skipped],
        skipped=list(result.skipped),
        pixels=int(pixels),
        observed=int(np.count_nonzero(result.counts)),
    )
    set_record(store, part, record)
    return record


def _coverage(records: Mapping[Part, Record]) -> tuple[Coverage, ...]:
    groups = defaultdict(list)
    for part, record in records.items():
        groups[part.month, part.sensor].append(record)
    return tuple(
        Coverage(
            sensor=sensor,
            month=month,
            period=month,
            scenes=len({name for record in group for name in record.scenes}),
            observed=sum(r.observed for r in group) / max(sum(r.pixels for r in group), 1),
            skipped=tuple(sorted({name for record in group for name in record.skipped})),
        )
        for (month, sensor), group in sorted(groups.items())
    )
