"""Adding a label source or a split to a cube, or replacing one, whole or not at all."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..common.runner import Runner
from ..geo.window import Window
from . import schema
from .checks import damaged_shards
from .inventory import Inventory, content_hash, encode_inventory, inventory_key
from .layout import Layout
from .manifest import LabelSource, Manifest, Split
from .metadata import ROOT, write_metadata
from .overviews import Pyramid
from .store import Store

type Paint = Callable[[Any, Window, Any], np.ndarray]
"""`paint(shared, tile, job)` runs on a worker, and returns the tile's classes as uint8."""

_TASK = "classes"


def write_labels(
    store: Store,
    name: str,
    source: LabelSource,
    runner: Runner,
    paint: Paint,
    shared: Any,
    jobs: Mapping[Window, Any] | None = None,
) -> None:
    """Store labels in a cube from `Store.edit`, in place of any of that name.

    `jobs` has what `paint` needs for each tile, if anything. Pixels that have the same fingerprint
    are written again only if they are damaged. Afterwards `store` reads the new labels.
    """
    manifest = store.manifest.changed(labels=store.manifest.labels | {name: source})
    layout = schema.labels(manifest, name)
    is_same = _same(store.manifest.labels.get(name), source)
    _write(store, manifest, layout, is_same, runner, (paint, shared), jobs, "Writing labels")


def write_split(
    store: Store,
    name: str,
    split: Split,
    runner: Runner,
    paint: Paint,
    shared: Any,
    jobs: Mapping[Window, Any] | None = None,
) -> None:
    """As `write_labels`, for a split."""
    manifest = store.manifest.changed(splits=store.manifest.splits | {name: split})
    layout = schema.split(manifest, name)
    is_same = _same(store.manifest.splits.get(name), split)
    _write(store, manifest, layout, is_same, runner, (paint, shared), jobs, "Splitting")


def _same(old: LabelSource | Split | None, new: LabelSource | Split) -> bool:
    return old is not None and old.fingerprint == new.fingerprint


def _is_whole(store: Store, layout: Layout) -> bool:
    # Without an inventory, a missing shard cannot be told from one that has no labels.
    is_known = layout.name in store.manifest.inventories
    return is_known and not damaged_shards(store, layout)


def _write(
    store: Store,
    manifest: Manifest,
    layout: Layout,
    is_same: bool,
    runner: Runner,
    painter: tuple[Paint, Any],
    jobs: Mapping[Window, Any] | None,
    title: str,
) -> None:
    assert store.claim, "Open the cube with Store.edit."
    if is_same and _is_whole(store, layout):
        store.save(manifest)
        return
    unchecked = tuple(name for name in manifest.without_checksums if name != layout.name)
    manifest = manifest.changed(without_checksums=unchecked)
    layout = replace(layout, checksums=True)
    store.claim.discard(_TASK)
    draft = store.claim.draft({}, overwrite=True, task=_TASK)
    try:
        draft.storage.put(ROOT, b"{}")  # Shows each worker that it sees the draft.
        array = Store(draft.storage, manifest).array(layout)
        tiles = list((jobs or dict.fromkeys(store.tiles())).items())
        inventory: Inventory = {}
        for _, seals in runner.map(_write_tile, (array, *painter), tiles, title=title):
            inventory |= seals
        content = encode_inventory(inventory)
        draft.storage.put(inventory_key(layout), content)
        inventories = manifest.inventories | {layout.name: content_hash(content)}
        manifest = manifest.changed(inventories=inventories)
        write_metadata(manifest, draft.storage, store.files)
    except BaseException:
        store.claim.discard(_TASK)
        raise
    old_shards = [f"{level.folder}/c" for level in layout.levels()]
    draft.publish(last=ROOT, remove=old_shards, withdraw=False)
    store.adopt(manifest)


def _write_tile(shared: tuple[Pyramid, Paint, Any], job: tuple[Window, Any]) -> Inventory:
    array, paint, paint_shared = shared
    tile, paint_job = job
    return array.write(tile, paint(paint_shared, tile, paint_job))
