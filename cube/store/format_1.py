"""Cubes of format 1: monthly, with the default bands, and without checksums or inventories."""

from collections.abc import Mapping
from datetime import date
from typing import Any

from ..periods import Period
from .files import CubeFiles
from .inventory import Inventory, Seal
from .layout import reduced_window
from .manifest import Manifest
from .records import Part, Record, inputs_key

_BANDS = {"s2": ("B02", "B03", "B04", "B05", "B08", "B11", "B12"), "s1": ("VV", "VH")}
_ARRAYS = ("optical", "optical_count", "sar", "sar_count")


def migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """A manifest's fields, as they are named now."""
    fields = dict(fields)
    fields["periods"] = fields.pop("months")
    fields["bands"] = {sensor: _BANDS[sensor] for sensor in fields.pop("sensors")}
    fields["coverage"] = [row | {"period": row["month"]} for row in fields["coverage"]]
    fields["format_1_revision"] = fields["revision"]
    fields["without_checksums"] = [
        *_ARRAYS,
        *(f"labels_{name}" for name in fields["labels"]),
        *(f"split_{name}" for name in fields["splits"]),
    ]
    return fields


def shards_of(
    part: Part, record: Record | None, manifest: Manifest, sizes: Mapping[str, int]
) -> Inventory:
    """A part's shards that are among `sizes`, and those that its record shows to be missing."""
    inventory = {}
    for key, level in part.shard_keys(manifest).items():
        if record is None:
            must_exist = level.factor == 1
        else:
            # An overview's shard is rightly absent if none of its own pixels was observed.
            passed_over = part.tile.pixels - reduced_window(part.tile, level.factor).pixels
            must_exist = record.observed > passed_over
        if key in sizes or must_exist:
            inventory[key] = Seal(sizes.get(key, 0), None)
    return inventory


def last_day(files: CubeFiles, sensor: str, period: Period) -> date:
    """The day of a period's latest scene. Imports listed none."""
    scenes = files.get_json(inputs_key(sensor, period)) or []
    days = [date.fromisoformat(scene["time"][:10]) for scene in scenes if "time" in scene]
    return max(days, default=period.end)
