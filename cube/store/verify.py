"""`cube verify`: whether every file of a cube is there, and is what was written."""

from collections.abc import Iterator

import numpy as np
from pydantic import BaseModel
from rich.console import RenderableType

from ..common.console import Report
from ..legend import NO_LABEL
from . import schema
from .checks import damaged_shards
from .layout import Layout
from .metadata import OUTLINE, damaged_metadata
from .records import inputs_key, read_records
from .snapshot import CubeDamaged
from .store import CubeLike, Store

_FILES_NAMED = 20


class Damage(BaseModel):
    file: str
    problem: str
    remedy: str


class CubeCheck(Report):
    cube: str
    sound: bool
    shards: int
    shards_without_checksums: int
    """Written in format 1. They are decoded, but a changed value may pass."""
    damage: tuple[Damage, ...]

    def lines(self) -> Iterator[RenderableType]:
        if self.sound:
            yield f"{self.cube} is sound: {self.shards:,} shards were read."
        else:
            yield f"{self.cube} is damaged:"
        for each in self.damage[:_FILES_NAMED]:
            yield f"  {each.file} is {each.problem}"
        if len(self.damage) > _FILES_NAMED:
            yield f"  and {len(self.damage) - _FILES_NAMED:,} more files"
        yield from dict.fromkeys(each.remedy for each in self.damage)
        if self.shards_without_checksums:
            yield (
                f"{self.shards_without_checksums:,} shards are of format 1, which has no "
                "checksums. They could be read, but a changed value may have gone unnoticed."
            )


def verify_cube(cube: CubeLike, /) -> CubeCheck:
    """Read all of a cube, and name each file that is missing or damaged. It changes nothing."""
    store = Store.open(cube)
    damage = [
        Damage(file=key, problem=_problem(store, key), remedy=store.remedy())
        for key in (*damaged_metadata(store.manifest, store.files), *_damaged_provenance(store))
    ]
    seals = []
    for layout in schema.arrays(store.manifest):
        problems = damaged_shards(store, layout)
        if not problems:
            seals += store.inventory(layout).values()
            problems = _miscounted_labels(store, layout)
        store.require_unchanged(layout)
        damage += [
            Damage(file=key, problem=problem, remedy=store.remedy(layout))
            for key, problem in sorted(problems.items())
        ]
    return CubeCheck(
        cube=store.location,
        sound=not damage,
        shards=len(seals),
        shards_without_checksums=sum(seal.digest is None for seal in seals),
        damage=tuple(damage),
    )


def _problem(store: Store, key: str) -> str:
    return "missing" if store.files.get(key) is None else "damaged"


def _damaged_provenance(store: Store) -> list[str]:
    try:
        parts = store.parts()
    except CubeDamaged:
        return [OUTLINE]
    records = read_records(store.files, parts)
    damaged = [part.record_key for part in parts if part not in records]
    # Imports of format 1 did not list their files.
    listed = {
        inputs_key(part.sensor, part.period)
        for part, record in records.items()
        if record.scenes and record.shards is not None
    }
    return damaged + [key for key in sorted(listed) if store.files.get_json(key) is None]


def _miscounted_labels(store: Store, layout: Layout) -> dict[str, str]:
    """Format 1 has no inventory of its labels, but it counted their pixels."""
    source = store.manifest.labels.get(layout.name.removeprefix("labels_"))
    has_inventory = layout.name in store.manifest.inventories
    if has_inventory or source is None or not layout.name.startswith("labels_"):
        return {}
    counted = np.zeros(NO_LABEL + 1, int)
    for tile in store.tiles():
        counted += np.bincount(store.array(layout).read(tile).ravel(), minlength=len(counted))
    is_whole = tuple(counted[: len(source.pixels)]) == source.pixels
    return {} if is_whole else {layout.name: "damaged"}
