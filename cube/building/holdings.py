"""What a cube, or a draft of one, holds already: its finished composites, and their damage."""

from dataclasses import dataclass, field

from ..common.storage import LocalStorage
from ..store import format_1, schema
from ..store.checks import check_shards
from ..store.inventory import Inventory
from ..store.records import Part, Record, read_records
from ..store.store import Store

# Up to here, reading every chunk takes about a second, so it needs no --repair.
ALWAYS_CHECKED_BYTES = 1e9


@dataclass
class Holdings:
    records: dict[Part, Record] = field(default_factory=dict)
    shards: dict[Part, Inventory] = field(default_factory=dict)
    damaged: set[Part] = field(default_factory=set)
    """Those among `records` that have a shard missing or damaged."""

    @classmethod
    def of(cls, store: Store, parts: list[Part], *, read_chunks: bool = False) -> Holdings:
        """Lost and shortened shards are always found. A large cube's chunks are read on request."""
        manifest = store.manifest
        parts = [part for part in parts if part.period.name in manifest.periods]
        holdings = cls(read_records(store.files, parts))
        layouts = [layout for layout in schema.arrays(manifest) if layout.times]
        sizes = {}
        for layout in layouts:
            sizes |= store.shard_sizes(layout)
        is_local = isinstance(store.storage, LocalStorage)
        read_chunks = read_chunks or (is_local and sum(sizes.values()) < ALWAYS_CHECKED_BYTES)

        by_array: dict[str, Inventory] = {layout.name: {} for layout in layouts}
        owners = {}
        for part, record in holdings.records.items():
            shards = record.shards
            if shards is None:
                shards = format_1.shards_of(part, record, manifest, sizes)
            holdings.shards[part] = shards
            levels = part.shard_keys(manifest)
            if shards.keys() != levels.keys() & sizes.keys():
                holdings.damaged.add(part)
                continue
            for key, seal in shards.items():
                by_array[levels[key].name][key] = seal
                owners[key] = part
        for layout in layouts:
            problems = check_shards(store, layout, by_array[layout.name], sizes, chunks=read_chunks)
            holdings.damaged.update(owners[key] for key in problems)
        return holdings

    def sound(self, part: Part) -> Record | None:
        """A part's record, if its shards are as that says."""
        return None if part in self.damaged else self.records.get(part)
