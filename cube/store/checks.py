"""Finding damage in a cube's shards."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from ..common.console import progress_bar
from ..common.storage import LocalStorage
from . import schema
from .inventory import Inventory, inventory_key
from .layout import Layout
from .snapshot import CubeDamaged
from .store import Store

_LOCAL_READERS = 4
_REMOTE_READERS = 16


def damaged_shards(store: Store, layout: Layout) -> dict[str, str]:
    """What is wrong with an array and its overviews, by file. It reads every chunk."""
    try:
        inventory = store.inventory(layout)
    except CubeDamaged:
        has_inventory = layout.name in store.manifest.inventories
        return {inventory_key(layout) if has_inventory else layout.name: "damaged"}
    sizes = store.shard_sizes(layout)
    problems = check_shards(store, layout, inventory, sizes, chunks=True)
    if not store.files.draft:
        problems |= dict.fromkeys(sizes.keys() - inventory.keys(), "not of this cube")
    return problems


def require_every_shard(store: Store) -> None:
    """Raise if a shard of the imagery is missing or has another size. It reads none."""
    for sensor in store.manifest.sensors:
        for layout in schema.imagery(store.manifest, sensor):
            inventory = store.inventory(layout)
            sizes = store.shard_sizes(layout)
            for key, seal in inventory.items():
                if sizes.get(key) != seal.size:
                    raise store.fault(key, layout, "damaged" if key in sizes else "missing")


def check_shards(
    store: Store, layout: Layout, inventory: Inventory, sizes: Mapping[str, int], *, chunks: bool
) -> dict[str, str]:
    """The shards of `inventory` that are missing or damaged. `sizes` lists those that are there.

    Without `chunks`, this finds files that were cut short or lost, but not a flipped bit.
    """
    pyramid = store.array(layout)
    levels = {level.folder: pyramid.level(level.factor) for level in layout.levels()}
    problems = {key: "missing" for key in inventory if key not in sizes}
    to_read = []
    for key in inventory.keys() & sizes.keys():
        if sizes[key] != inventory[key].size:
            problems[key] = "damaged"
        elif chunks or inventory[key].digest is None:
            to_read.append(key)

    def is_sound(key: str) -> bool:
        try:
            levels[key.rpartition("/c/")[0]].check(key, inventory[key], chunks=chunks)
        except CubeDamaged:
            return False
        return True

    readers = _LOCAL_READERS if isinstance(store.storage, LocalStorage) else _REMOTE_READERS
    with (
        ThreadPoolExecutor(readers) as pool,
        progress_bar(f"Checking {layout.name}", len(to_read)) as advance,
    ):
        for key, sound in zip(to_read, pool.map(is_sound, to_read), strict=True):
            advance(1)
            if not sound:
                problems[key] = "damaged"
    return problems
