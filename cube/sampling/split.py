"""`cube split`: a named division of a cube into spatial blocks, which never changes."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from rich.console import RenderableType

from ..common.console import Report, table
from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.runner import Runner
from ..geo.grid import outside
from ..geo.window import Window
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL
from ..store.manifest import CHUNK, Split
from ..store.schema import SUBSETS
from ..store.store import Store, checked_name
from .blocks import Blocks, Tally, deal_by_hash, deal_by_quota

DEFAULT_SPLIT = "default"
DEFAULT_SEED = 42
_LARGEST_BLOCK = {"quota": 4096, "hash": 8192}
_SMALLEST_BLOCK = 8
_MOST_BLOCKS_A_SIDE = 1024
_ENOUGH_BLOCKS = 20

Method = Literal["quota", "hash"]


class SplitReport(Split, Report):
    name: str

    def lines(self) -> Iterator[RenderableType]:
        shrunk = ", shrunk to suit a small region" if 0 < self.buffer < CHUNK else ""
        yield f"Split '{self.name}': blocks of {self.block} px, buffer {self.buffer} px{shrunk}"
        if len(self.labels) > 1:
            yield f"The pixels are those of the fused labels {', '.join(self.labels)}."
        classes = list(self.pixels["train"])
        rows = [(name, *(self.pixels[subset][name] for subset in SUBSETS)) for name in classes]
        yield table(("Pixels", *SUBSETS), [*rows, ("(blocks)", *self.blocks.values())])
        if unscored := [name for name in classes if not self.pixels["test"][name]]:
            yield f"No test pixels, so no test score: {', '.join(unscored)}."


def split(
    cube: str | Path,
    /,
    *,
    name: str = DEFAULT_SPLIT,
    labels: str | Sequence[str] | None = None,
    method: Method | None = None,
    block: int | None = None,
    buffer: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> SplitReport:
    """Divide a cube into training, validation and test blocks, 60:20:20.

    Parameters
    ----------
    cube
        The cube's path or s3:// URL.
    name
        What to call the split. Once made, it never changes.
    labels
        The label sources whose classes to balance. By default, all.
    method
        quota (the default), or the papers' hash, which has no buffer and no balance.
    block
        The side of a block in pixels. By default, it suits the region.
    buffer
        Pixels left out between subsets. By default 256, or an eighth of a smaller block.
    seed
        42 by default.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    name, store = checked_name(name, "split"), Store.open(cube)
    if existing := store.manifest.splits.get(name):
        names = labels and LabelStack.chosen(store, labels).names
        asked = {"labels": names, "method": method, "block": block, "buffer": buffer, "seed": seed}
        if any(value not in (None, getattr(existing, key)) for key, value in asked.items()):
            raise CubeError(
                f"The split '{name}' exists with other settings, and a split never changes. "
                "Choose another --name."
            )
    else:
        with Runner(workers, scheduler) as runner, Store.edit(cube) as store:
            stack = LabelStack.chosen(store, labels or tuple(store.manifest.labels))
            existing = make_split(stack, name, runner, method or "quota", block, buffer, seed)
    return SplitReport(name=name, **existing.model_dump())


def make_split(
    stack: LabelStack,
    name: str,
    runner: Runner,
    method: Method = "quota",
    block: int | None = None,
    buffer: int | None = None,
    seed: int | None = None,
) -> Split:
    """Add a split to a cube that the caller holds for writing."""
    store, classes, seed = stack.store, len(stack.legend), DEFAULT_SEED if seed is None else seed
    if name in store.manifest.splits:
        return store.manifest.splits[name]
    least = max(store.manifest.shape) / _MOST_BLOCKS_A_SIDE
    smallest = max(_SMALLEST_BLOCK, 2 ** math.ceil(math.log2(least)))
    if seed < 0 or (block is not None and block < smallest):
        raise CubeError(f"--block must be at least {smallest} here, and --seed at least 0.")
    side = block or _block_side(_tally(stack, Blocks(smallest, 0), runner), smallest, method)
    if buffer is None:
        buffer = min(CHUNK, side // 8) if method == "quota" else 0
    if not 0 <= 2 * buffer < side:
        raise CubeError(f"--buffer must be less than half a block, which is {side} px.")

    blocks = Blocks(side, buffer)
    tally = _tally(stack, blocks, runner)
    shape = -(-store.manifest.shape[0] // side), -(-store.manifest.shape[1] // side)
    if method == "quota":
        dealt = deal_by_quota(blocks, shape, tally, classes, seed)
    else:
        dealt = deal_by_hash(shape, seed)
    pixels = tally.by_subset(blocks, dealt, classes)
    labelled = np.unique(np.ravel_multi_index((tally.rows // 3, tally.columns // 3), shape))
    if not pixels.any(1).all():
        raise CubeError(
            f"The labels lie in {len(labelled)} blocks of {side} px, which leaves a subset empty. "
            "Add labels in more places, or make a split with a smaller --block or another --seed."
        )
    for _ in runner.map(_write, (store, name, blocks, dealt), store.tiles(), title="Splitting"):
        pass
    manifest = store.manifest
    digest = hashlib.sha256(dealt.tobytes()).hexdigest()
    result = Split(
        fingerprint=fingerprint(
            manifest.crs, manifest.transform, manifest.shape, side, buffer, digest
        ),
        labels=stack.names,
        method=method,
        seed=seed,
        block=side,
        buffer=buffer,
        blocks=dict(zip(SUBSETS, np.bincount(dealt.flat[labelled]).tolist(), strict=True)),
        pixels={
            subset: dict(zip(stack.legend.names, counts, strict=True))
            for subset, counts in zip(SUBSETS, pixels.tolist(), strict=True)
        },
    )
    store.save(manifest.changed(splits=manifest.splits | {name: result}))
    return result


def _block_side(tally: Tally, smallest: int, method: Method) -> int:
    """The largest that leaves enough labelled blocks to deal."""
    side = _LARGEST_BLOCK[method]
    while side > smallest:
        zones = 3 * side // smallest
        if len(np.unique(tally.rows // zones << 32 | tally.columns // zones)) >= _ENOUGH_BLOCKS:
            break
        side //= 2
    return side


def _tally(stack: LabelStack, blocks: Blocks, runner: Runner) -> Tally:
    tiles = stack.store.tiles()
    found = dict(runner.map(_tally_tile, (stack, blocks), tiles, title="Counting labels"))
    return Tally(*np.concatenate([found[tile] for tile in tiles], axis=1))


def _tally_tile(shared: tuple[LabelStack, Blocks], tile: Window) -> np.ndarray:
    stack, blocks = shared
    labels, slots = stack.labels(tile), len(stack.legend) + 1
    zones, columns = np.unique(blocks.zones(np.arange(tile.left, tile.right)), return_inverse=True)
    rows, starts = np.unique(blocks.zones(np.arange(tile.top, tile.bottom)), return_index=True)
    entries = []
    for row, strip in zip(rows, np.split(labels, starts[1:]), strict=True):
        keys = np.minimum(strip, slots - 1) + columns * slots
        counts = np.bincount(keys.ravel(), minlength=len(zones) * slots).reshape(-1, slots)[:, :-1]
        column, label = counts.nonzero()
        entries.append([np.full_like(label, row), zones[column], label, counts[column, label]])
    return np.concatenate(entries, axis=1)


def _write(shared: tuple[Store, str, Blocks, np.ndarray], tile: Window) -> None:
    store, name, blocks, dealt = shared
    rows, down = np.unique(blocks.zones(np.arange(tile.top, tile.bottom)), return_inverse=True)
    columns, across = np.unique(blocks.zones(np.arange(tile.left, tile.right)), return_inverse=True)
    subsets = blocks.subsets(dealt, rows[:, None], columns)[:, across][down]
    if (beyond := outside(store.outline, tile)) is not None:
        subsets[beyond] = NO_LABEL
    store.split(name).write(tile, subsets)
