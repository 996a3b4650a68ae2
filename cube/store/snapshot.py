"""One revision of a cube. A reader gets that revision's pixels, or stops and is told why."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.storage import Storage
from ..geo.grid import box, tiles_touching
from ..geo.window import Window
from . import format_1
from .files import CubeFiles
from .inventory import Inventory, Seal, content_hash, decode_inventory, inventory_key
from .layout import OVERVIEW_FACTORS, Layout, group_prefix
from .manifest import Manifest
from .metadata import OUTLINE, ROOT, read_manifest
from .records import Part, all_parts, read_records


class CubeChanged(CubeError):
    """Another command wrote to the cube after this one opened it."""


class CubeDamaged(CubeError):
    """A file of the cube is missing, or is not what was written."""


class Snapshot:
    """Cheap to pickle: a worker gets the location and the manifest, and opens the rest itself."""

    def __init__(self, files: CubeFiles | Storage, manifest: Manifest) -> None:
        self.files = files if isinstance(files, CubeFiles) else CubeFiles(files)
        self.manifest = manifest
        self.location = self.files.storage.location
        self._inventories: dict[str, Inventory] = {}
        self._regions: dict[Window, BaseGeometry] = {}
        self._is_known_visible = True

    def __getstate__(self) -> tuple[CubeFiles, Manifest]:
        return self.files, self.manifest

    def __setstate__(self, state: tuple[CubeFiles, Manifest]) -> None:
        self.__init__(*state)
        self._is_known_visible = False

    @property
    def storage(self) -> Storage:
        """For writing. A worker that cannot see the cube would write to a disk of its own."""
        if not self._is_known_visible and self.files.get(ROOT) is None:
            self._current_manifest()
        self._is_known_visible = True
        return self.files.storage

    @cached_property
    def outline(self) -> BaseGeometry:
        """The region, in (column, row) coordinates."""
        try:
            return shapely.from_wkb(self.outline_wkb)
        except shapely.errors.ShapelyError:
            raise self.fault(OUTLINE) from None

    @cached_property
    def outline_wkb(self) -> bytes:
        content = self.files.get(OUTLINE)
        if content is None:
            raise self.fault(OUTLINE, problem="missing")
        if self.manifest.outline_hash not in (None, content_hash(content)):
            raise self.fault(OUTLINE)
        return content

    def tiles(self, side: int | None = None) -> list[Window]:
        """The tiles that touch the region; by default those of the shards."""
        return tiles_touching(self.outline, self.manifest.shape, side or self.manifest.tile)

    def region_in(self, tile: Window) -> BaseGeometry:
        """The part of the outline that lies in a tile, fit to measure but perhaps not valid."""
        if tile not in self._regions:
            shapely.prepare(self.outline)
            region = box(tile)
            if not self.outline.contains_properly(region):
                region = shapely.clip_by_rect(self.outline, *region.bounds)
            self._regions[tile] = region
        return self._regions[tile]

    def parts(self) -> list[Part]:
        return all_parts(self.manifest, self.tiles())

    def inventory(self, layout: Layout) -> Inventory:
        """The shards that an array and its overviews must have."""
        inventory = self._inventories.get(layout.name)
        if inventory is None:
            inventory = self._read_inventory(layout)
            self._inventories[layout.name] = inventory
        return inventory

    def forget_inventory(self, layout: Layout) -> None:
        self._inventories.pop(layout.name, None)

    def shard_sizes(self, layout: Layout) -> dict[str, int]:
        """The shards of an array and its overviews that are there now."""
        sizes = {}
        for factor in (1, *OVERVIEW_FACTORS):
            sizes |= self.files.sizes(f"{group_prefix(factor)}{layout.name}/c")
        return sizes

    def require_unchanged(self, layout: Layout | None = None) -> None:
        """Raise if an array, or by default the imagery, is no longer the one that was opened."""
        if _version(self._current_manifest(), layout) != _version(self.manifest, layout):
            raise self._changed()

    def fault(self, key: str, layout: Layout | None = None, problem: str = "damaged") -> CubeError:
        """The error for a file that is not what the manifest promised."""
        self.require_unchanged(layout)
        if self.files.draft and not CubeFiles.of(self.storage).draft:
            # The draft that it was opened through has gone, and another may lie in its place.
            return self._changed()
        return CubeDamaged(f"{self.location}/{key} is {problem}. {self.remedy(layout)}")

    def remedy(self, layout: Layout | None = None) -> str:
        """How to repair an array, or by default the imagery and the cube's own files."""
        kind, _, name = (layout.name if layout else "").partition("_")
        if kind == "labels":
            return f"To repair it, add the labels '{name}' again with `cube labels`."
        if kind == "split":
            return f"To repair it, make the split '{name}' again with `cube split`."
        command = self.manifest.resume
        if not command.startswith("cube "):
            command = "cube import FILES --out CUBE"
        return f"To repair it: {command} --repair"

    def _read_inventory(self, layout: Layout) -> Inventory:
        expected = self.manifest.inventories.get(layout.name)
        if expected is None:
            inventory = self._found_inventory(layout)
            self.require_unchanged(layout)
            return inventory
        key = inventory_key(layout)
        content = self.files.get(key)
        if content is None or content_hash(content) != expected:
            raise self.fault(key, layout, "missing" if content is None else "damaged")
        return decode_inventory(content)

    def _found_inventory(self, layout: Layout) -> Inventory:
        """Format 1 has no inventories, but its records tell which composites had pixels."""
        manifest = self.manifest
        sizes = self.shard_sizes(layout)
        inventory = {key: Seal(size, None) for key, size in sizes.items()}
        if not (manifest.complete and layout.name in manifest.without_checksums):
            return inventory
        if not layout.times:
            self._require_every_class_shard(layout, sizes)
            return inventory
        absent = {}
        for part in self.parts():
            levels = part.shard_keys(manifest)
            keys = [key for key in levels if levels[key].name == layout.name and key not in sizes]
            if keys:
                absent[part] = keys
        records = read_records(self.files, absent)
        for part, keys in absent.items():
            expected = format_1.shards_of(part, records.get(part), manifest, sizes)
            inventory |= {key: expected[key] for key in keys if key in expected}
        return inventory

    def _require_every_class_shard(self, layout: Layout, sizes: Mapping[str, int]) -> None:
        """Labels and splits have no records. But none is empty, and an overview has its tile."""
        own = [key for key in sizes if key.startswith(layout.name)]
        implied = [key[key.index(layout.name) :] for key in sizes]
        missing = sorted(set(implied) - set(own))
        if missing or not own:
            raise self.fault(missing[0] if missing else f"{layout.name}/c", layout, "missing")

    def _current_manifest(self) -> Manifest:
        manifest = read_manifest(CubeFiles.of(self.files.storage))
        if manifest is None:
            raise CubeChanged(
                f"The cube {self.location} was removed, or a worker cannot see it. Keep the cube "
                "in an object store, or on a disk that every worker has at the same path."
            )
        return manifest

    def _changed(self) -> CubeError:
        return CubeChanged(
            f"The cube {self.location} changed while it was being read. "
            "Run the command again, or open the cube again."
        )


def _version(manifest: Manifest, layout: Layout | None) -> Any:
    """What changes whenever an array's pixels do."""
    if layout and layout.name in manifest.inventories:
        return manifest.inventories[layout.name]
    kind, _, name = (layout.name if layout else "").partition("_")
    classes = {"labels": manifest.labels, "split": manifest.splits}.get(kind)
    if classes is None:
        return manifest.revision, manifest.outline_hash
    return manifest.transform, classes[name].fingerprint if name in classes else None
