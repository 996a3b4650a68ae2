"""The scenes that a cube was made from, and which of them a catalog no longer lists."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import shapely

from ..common.console import note
from ..common.errors import CubeError
from ..common.http import redacted
from ..periods import Period, PeriodLength
from ..sensors import SENSORS
from ..sources.checking import OFFSET_OPTION
from ..sources.scenes.scene import SAME_ACQUISITION, Scene
from ..store.records import Part, inputs_key
from .writer import CubeWriter

type Entry = dict[str, Any]
"""A scene, as the cube's provenance lists it."""

_SAME_GROUND = 0.98
_SCENES_NAMED = 3


def by_period(
    scenes: Iterable[Scene], length: PeriodLength
) -> defaultdict[tuple[str, Period], list[Scene]]:
    groups = defaultdict(list)
    for scene in scenes:
        groups[scene.sensor, Period.containing(scene.day, length)].append(scene)
    return groups


def scene_lists(
    writer: CubeWriter, scenes: Sequence[Scene], kept: Collection[Part]
) -> dict[str, list[Entry]]:
    """The provenance of each period, by its key. The scenes of `kept` parts stay listed."""
    groups = by_period(scenes, writer.store.manifest.period)
    entries = {group: {scene.id: _entry(scene) for scene in groups[group]} for group in groups}
    for (sensor, period), names in _stored_names(writer, kept).items():
        stored = _stored_entries(writer, sensor, period)
        still_used = {name: stored.get(name, {"id": name}) for name in sorted(names)}
        entries[sensor, period] = entries.get((sensor, period), {}) | still_used
    return {inputs_key(*group): list(own.values()) for group, own in entries.items() if own}


def with_earlier_offsets(writer: CubeWriter, scenes: Sequence[Scene]) -> list[Scene]:
    """A scene keeps the offset that `--offset` once gave it, until the option gives another."""
    given = {}
    for sensor, period in by_period(scenes, writer.store.manifest.period):
        for name, entry in _stored_entries(writer, sensor, period).items():
            if entry.get("offset_from") == OFFSET_OPTION and "offset" in entry:
                given[name] = {"offset": entry["offset"], "offset_from": OFFSET_OPTION}
    return [
        scene if scene.offset_from == OFFSET_OPTION else replace(scene, **given.get(scene.id, {}))
        for scene in scenes
    ]


def parts_to_keep(
    writer: CubeWriter, scenes: Sequence[Scene], asked: Collection[Period]
) -> set[Part]:
    """The stored composites that would lose a scene if they were made again."""
    lost = _lost_scenes(writer, scenes)
    listed_months = {(scene.sensor, Period.containing(scene.day).month) for scene in scenes}
    kept = set()
    for part in writer.parts:
        names = lost.get((part.sensor, part.period))
        record = writer.holdings.records.get(part)
        if not names or (record and names.isdisjoint(record.scenes)):
            continue
        title = SENSORS[part.sensor].title
        if part.period in asked and (part.sensor, part.period.month) not in listed_months:
            raise CubeError(
                f"The catalog no longer lists any {title} scenes for {part.period.month}, which "
                "the cube holds. Nothing was changed. Try again later, leave that month out of "
                "--months to keep it, or empty it with --drop-missing."
            )
        if not writer.holdings.sound(part):
            raise CubeError(
                f"{title} in {part.period} is damaged, and the catalog no longer lists "
                f"{_some(names)}, from which it was made. Nothing was changed. Restore the cube "
                "from a copy, or repair it without those scenes with --drop-missing."
            )
        kept.add(part)
    if kept:
        names = set().union(*lost.values())
        note(
            f"Warning: the catalog no longer lists {_some(names)}. The composites made from them "
            f"({len(kept)}) stay as they are, and get no new scenes. To make them again from what "
            "is listed now, add --drop-missing."
        )
    return kept


def _lost_scenes(writer: CubeWriter, scenes: Sequence[Scene]) -> dict[tuple[str, Period], set[str]]:
    if writer.old is None:
        return {}
    listed = by_period(scenes, writer.store.manifest.period)
    stored_names = _stored_names(writer, writer.holdings.records)
    # In a finished cube, a part has lost its record by damage. Any of the scenes may be in it.
    unrecorded = {
        (part.sensor, part.period)
        for part in writer.parts
        if writer.old.manifest.complete and part not in writer.holdings.records
    }
    lost = {}
    for group in stored_names.keys() | unrecorded:
        entries = _stored_entries(writer, *group)
        names = stored_names.get(group, set())
        if group in unrecorded:
            names = names | entries.keys()
        unlisted = names - {scene.id for scene in listed[group]}
        lost[group] = {
            name for name in unlisted if not _is_replaced(entries.get(name), listed[group], names)
        }
    return lost


def _is_replaced(entry: Entry | None, listed: Sequence[Scene], stored: Collection[str]) -> bool:
    """Whether the same acquisition of the same ground is listed under another id."""
    if entry is None or "time" not in entry:
        return False
    time = datetime.fromisoformat(entry["time"])
    versions = [scene for scene in listed if abs(scene.time - time) < SAME_ACQUISITION]
    if "bounds" not in entry:  # Format 1.
        return any(scene.id not in stored for scene in versions)
    ground = shapely.box(*entry["bounds"])
    covered = shapely.union_all([scene.footprint.envelope for scene in versions])
    return covered.intersection(ground).area >= _SAME_GROUND * ground.area


def _stored_names(writer: CubeWriter, parts: Iterable[Part]) -> dict[tuple[str, Period], set[str]]:
    names = defaultdict(set)
    for part in parts:
        names[part.sensor, part.period].update(writer.holdings.records[part].scenes)
    return names


def _stored_entries(writer: CubeWriter, sensor: str, period: Period) -> dict[str, Entry]:
    entries = writer.old.files.get_json(inputs_key(sensor, period)) if writer.old else None
    return {entry.get("id"): entry for entry in entries or ()}


def _entry(scene: Scene) -> Entry:
    return {
        "id": scene.id,
        "collection": scene.collection,
        "time": scene.time.isoformat(),
        "bounds": scene.footprint.bounds,
        "pass": scene.acquisition_id,
        "offset": scene.offset,
        "offset_from": scene.offset_from,
        "assets": {band: redacted(asset.href) for band, asset in scene.assets.items()},
    }


def _some(names: Collection[str]) -> str:
    named = ", ".join(sorted(names)[:_SCENES_NAMED])
    others = len(names) - _SCENES_NAMED
    return f"{named} and {others} more" if others > 0 else named
