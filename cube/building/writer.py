"""Making a cube or bringing one up to date: the steps that `cube build` and `cube import` share.

A new cube is written in place, and marked complete at the end. A finished one stays whole while the
composites that change are written into a draft, which is then published.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date, timedelta
from functools import cached_property
from typing import Any

import shapely
from shapely.geometry.base import BaseGeometry

from ..common.console import note
from ..common.errors import CubeError
from ..common.outputs import Claim, Draft
from ..common.runner import Runner
from ..common.storage import Storage
from ..periods import Period
from ..sensors import SENSORS
from ..store import schema
from ..store.inventory import Inventory, content_hash, encode_inventory, inventory_key
from ..store.layout import OVERVIEWS, Layout
from ..store.manifest import Coverage, Manifest
from ..store.metadata import (
    OUTLINE,
    PROVENANCE,
    ROOT,
    damaged_metadata,
    member_names,
    write_metadata,
)
from ..store.records import Part, Record
from ..store.snapshot import CubeDamaged
from ..store.store import Store
from .holdings import Holdings
from .parts import Source, effort, write_part
from .settings import continued, identity

STORED_SHARE = 0.7
"""A generous guess at compressed over raw size, for checking free space."""
_PUBLISHING_DELAY = timedelta(days=2)


class CubeWriter:
    """The way from the cube that is at a location, if any, to the one that is wanted."""

    def __init__(
        self,
        storage: Storage,
        wanted: Manifest,
        outline: BaseGeometry,
        *,
        overwrite: bool,
        repair: bool = False,
    ) -> None:
        self._found = Store.find(storage)
        self._repair = repair
        self.old = self._found
        """The cube whose composites may be kept."""
        if overwrite and not self._is_first_attempt_at(wanted, outline):
            self.old = None
        self.store = Store(storage, continued(self.old, wanted, outline) if self.old else wanted)
        """The cube as it will be."""
        self.store.outline_wkb = shapely.to_wkb(outline)
        if self.old:
            with suppress(CubeDamaged):
                self.store.outline_wkb = self.old.outline_wkb
        outline_hash = content_hash(self.store.outline_wkb)
        self.store.adopt(self.store.manifest.changed(outline_hash=outline_hash))

    @cached_property
    def parts(self) -> list[Part]:
        return self.store.parts()

    @cached_property
    def holdings(self) -> Holdings:
        if self.old is None:
            return Holdings()
        return Holdings.of(self.old, self.parts, read_chunks=self._repair)

    def outdated(self, sources: Mapping[Part, Source]) -> list[Part]:
        """The parts that are not built, are damaged, or were built from other inputs."""
        return _outdated(self.holdings, sources)

    def bytes_to_store(self, sources: Mapping[Part, Source], parts: Collection[Part]) -> float:
        filled = [part for part in parts if sources[part].names]
        bands = self.store.manifest.bands
        values = [self.store.region_in(part.tile).area * len(bands[part.sensor]) for part in filled]
        return 2 * sum(values) * STORED_SHARE

    def write(
        self,
        claim: Claim,
        sources: Mapping[Part, Source],
        provenance: Mapping[str, Any],
        context: Any,
        runner: Runner,
        *,
        may_lose: bool = False,
    ) -> None:
        """Composite what is outdated, and publish the cube. Parts without a source are kept.

        `provenance` has the JSON files that list the inputs, by their keys.
        """
        todo = self.outdated(sources)
        refreshed = {part.period for part in sources}
        if not todo and self._is_up_to_date(refreshed, provenance):
            claim.discard("update")
            note("The cube is up to date.")
            return
        draft = self._draft(claim)
        manifest = self.store.manifest.changed(complete=False, inventories={})
        work = Store(draft.storage if draft else claim.target, manifest)
        built = self._resumed(work, {part: sources[part] for part in todo}) if draft else {}
        jobs = [(part, sources[part]) for part in todo if part not in built]
        claim.require_space(self.bytes_to_store(sources, [part for part, _ in jobs]))

        self._begin(work, provenance)
        note(f"Building {len(jobs)} of {len(self.parts)} composites.")
        results = runner.map(write_part, (work, context), jobs, title="Building", size=effort)
        built |= {part: record for (part, _), record in results}
        if draft and not may_lose:
            built = self._without_losses(built)
        _require_readable(self.holdings.records | built)
        _read_back(work, built)
        work = self._completed(work, built, refreshed)
        if draft:
            self._publish(draft, work, built, provenance)
        else:
            for key in self._stray_shards(work):
                work.storage.delete(key)
            work.save(work.manifest)
        if self.old is None:
            claim.discard("update")

    def _is_first_attempt_at(self, wanted: Manifest, outline: BaseGeometry) -> bool:
        """Whether the cube here is this same one, begun and never finished."""
        if self._found is None or self._found.manifest.revision or self._found.manifest.complete:
            return False
        try:
            return continued(self._found, wanted, outline).periods == wanted.periods
        except CubeError:
            return False

    def _is_up_to_date(self, refreshed: set[Period], provenance: Mapping[str, Any]) -> bool:
        """Whether the cube's own files need no change either."""
        if self.old is None or not self.old.manifest.complete:
            return False
        files = self.old.files
        try:
            self.old.tiles()
            inventories = self._inventories({})
            if any(self.old.inventory(each) != inventories[each.name] for each in self._layouts):
                return False
        except CubeDamaged:
            return False
        if self.old.manifest.format_version > 1 and not all(map(files.get_json, provenance)):
            return False
        is_open = [row.open for row in self._coverage(self.holdings.records, refreshed)]
        was_open = [row.open for row in self.old.manifest.coverage]
        return is_open == was_open and not damaged_metadata(self.old.manifest, files)

    def _draft(self, claim: Claim) -> Draft | None:
        """None if there is no finished result to protect."""
        if self._found is None or (self.old and not self.old.manifest.complete):
            return None
        manifest = self.store.manifest
        settings = identity(manifest) | {
            "outline": manifest.outline_hash,
            "without_checksums": manifest.without_checksums,
        }
        return claim.draft(settings, overwrite=True, task="update" if self.old else "overwrite")

    def _resumed(self, work: Store, sources: Mapping[Part, Source]) -> dict[Part, Record]:
        """The composites that an earlier attempt left in the draft."""
        if not work.storage.names():
            return {}
        write_metadata(work.manifest, work.storage, work.files)
        drafted = Holdings.of(work, list(sources), read_chunks=self._repair)
        outdated = set(_outdated(drafted, sources))
        return {part: drafted.records[part] for part in sources if part not in outdated}

    def _begin(self, work: Store, provenance: Mapping[str, Any]) -> None:
        """The root goes last, so a cube that exists has its outline."""
        work.storage.put(OUTLINE, self.store.outline_wkb)
        for key, content in provenance.items():
            work.storage.put(key, json.dumps(content, indent=1).encode())
        write_metadata(work.manifest, work.storage, work.files)

    def _without_losses(self, built: dict[Part, Record]) -> dict[Part, Record]:
        """A stored composite stays if one of its scenes has since become unreadable."""
        kept = {}
        unreadable = set()
        for part, record in built.items():
            stored = self.holdings.sound(part)
            lost = set(record.skipped).intersection(stored.scenes if stored else ())
            unreadable |= lost
            if not lost:
                kept[part] = record
        if unreadable:
            note(
                f"Warning: the composites made from {', '.join(sorted(unreadable))} stay as they "
                "are, since those scenes cannot be read now. To go without, add --drop-missing."
            )
        return kept

    def _completed(self, work: Store, built: dict[Part, Record], refreshed: set[Period]) -> Store:
        """`work` with its inventories written, and the manifest of the finished cube."""
        inventories = self._inventories(built)
        hashes = {}
        for layout in self._layouts:
            content = encode_inventory(inventories[layout.name])
            work.storage.put(inventory_key(layout), content)
            hashes[layout.name] = content_hash(content)
        manifest = self.store.manifest.changed(
            complete=True,
            coverage=self._coverage(self.holdings.records | built, refreshed),
            inventories=self.store.manifest.inventories | hashes,
        )
        revision = Store(work.storage, manifest).revision()
        return Store(work.storage, manifest.changed(revision=revision))

    def _publish(
        self, draft: Draft, work: Store, built: dict[Part, Record], provenance: Collection[str]
    ) -> None:
        wanted = {OUTLINE, ROOT, *provenance, *map(inventory_key, self._layouts)}
        for part, record in built.items():
            wanted |= {part.record_key, *(record.shards or ())}
        for left_over in work.files.sizes().keys() - wanted:
            work.storage.delete(left_over)
        if self.old:
            write_metadata(work.manifest, work.storage, self.old.files)
            obsolete = self._stray_shards(work)
        else:
            write_metadata(work.manifest, work.storage, work.files)
            obsolete = [OVERVIEWS, PROVENANCE, *member_names((self._found or work).manifest)]
        draft.publish(last=ROOT, remove=obsolete, withdraw=False)

    @property
    def _layouts(self) -> list[Layout]:
        return [layout for layout in schema.arrays(self.store.manifest) if layout.times]

    def _inventories(self, built: Mapping[Part, Record]) -> dict[str, Inventory]:
        inventories: dict[str, Inventory] = {layout.name: {} for layout in self._layouts}
        for part in self.parts:
            shards = built[part].shards if part in built else self.holdings.shards[part]
            levels = part.shard_keys(self.store.manifest)
            for key, seal in (shards or {}).items():
                inventories[levels[key].name][key] = seal
        return inventories

    def _stray_shards(self, finished: Store) -> list[str]:
        """Those in place that the finished cube does not have."""
        strays = []
        for layout in self._layouts:
            strays += self.store.shard_sizes(layout).keys() - finished.inventory(layout).keys()
        return strays

    def _coverage(
        self, records: Mapping[Part, Record], refreshed: set[Period]
    ) -> tuple[Coverage, ...]:
        groups = defaultdict(list)
        for part, record in records.items():
            groups[part.period, part.sensor].append(record)
        was_open = {row.period for row in self.store.manifest.coverage if row.open}
        rows = []
        for (period, sensor), group in sorted(groups.items()):
            is_open = period.name in was_open
            if period in refreshed:
                is_open = date.today() <= period.end + _PUBLISHING_DELAY
            rows.append(_summary(sensor, period, group, is_open))
        return tuple(rows)


def _outdated(holdings: Holdings, sources: Mapping[Part, Source]) -> list[Part]:
    outdated = []
    for part, source in sources.items():
        record = holdings.sound(part)
        if record is None or record.skipped or not source.made(record):
            outdated.append(part)
    return outdated


def _require_readable(records: Mapping[Part, Record]) -> None:
    for name, sensor in SENSORS.items():
        own = [record for part, record in records.items() if part.sensor == name]
        skipped = [scene for record in own for scene in record.skipped]
        if skipped and not any(record.scenes for record in own):
            raise CubeError(
                f"None of the {sensor.title} scenes could be read, {skipped[0]} among them. Run "
                "the command without --skip-unreadable to see why."
            )


def _read_back(work: Store, built: Mapping[Part, Record]) -> None:
    sizes = work.files.sizes()
    for record in built.values():
        for key, seal in (record.shards or {}).items():
            if sizes.get(key) != seal.size:
                raise CubeError(
                    f"{work.location}/{key} was written, but is not whole. Check the disk and its "
                    "free space, and run the same command again."
                )


def _summary(sensor: str, period: Period, records: list[Record], is_open: bool) -> Coverage:
    days = [record.last_day for record in records if record.scenes]
    pixels = sum(record.pixels for record in records)
    return Coverage(
        sensor=sensor,
        month=period.month,
        period=period.name,
        scenes=len({name for record in records for name in record.scenes}),
        observed=sum(record.observed for record in records) / max(pixels, 1),
        skipped=tuple(sorted({name for record in records for name in record.skipped})),
        last_day=max(filter(None, days)) if days and all(days) else None,
        open=is_open,
    )
