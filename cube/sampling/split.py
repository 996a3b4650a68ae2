"""`cube split`: a named division of a cube into spatial blocks, which never changes."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Literal, cast

import numpy as np
from rich.console import RenderableType

from ..common.console import Report, note, table
from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.runner import Runner
from ..geo.grid import outside
from ..geo.window import Window
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL
from ..store import schema
from ..store.checks import damaged_shards
from ..store.classes import write_split
from ..store.manifest import CHUNK, Split
from ..store.schema import SUBSETS
from ..store.store import CubeLike, Store, checked_name
from .blocks import Blocks, ZoneCounts, assign_by_hash, assign_by_quota
from .overlap import OtherSplit

DEFAULT_SPLIT = "default"
DEFAULT_SEED = 42
_LARGEST_BLOCK = {"quota": 4096, "hash": 8192}
_SMALLEST_BLOCK = 8
_MOST_BLOCKS_A_SIDE = 1024
_ENOUGH_BLOCKS = 20

Method = Literal["quota", "hash"]


class TooFewBlocks(CubeError):
    """The labels cannot fill all three subsets."""


class SplitReport(Split, Report):
    name: str

    def lines(self) -> Iterator[RenderableType]:
        heading = f"Split '{self.name}': blocks of {self.block} px, buffer {self.buffer} px"
        if 0 < self.buffer < CHUNK:
            heading += ", shrunk to suit a small region"
        yield heading
        if len(self.labels) > 1:
            yield f"The pixels are those of the fused labels {', '.join(self.labels)}."
        classes = list(self.pixels["train"])
        rows = [(name, *(self.pixels[subset][name] for subset in SUBSETS)) for name in classes]
        yield table(("Pixels", *SUBSETS), [*rows, ("(blocks)", *self.blocks.values())])
        unscored = [name for name in classes if not self.pixels["test"][name]]
        if unscored:
            yield f"No test pixels, so no test score: {', '.join(unscored)}."


def split(
    cube: CubeLike,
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
    """
    name = checked_name(name, "split")
    store = Store.open(cube)
    existing = store.manifest.splits.get(name)
    if existing:
        names = labels and LabelStack.chosen(store, labels).names
        asked = {"labels": names, "method": method, "block": block, "buffer": buffer, "seed": seed}
        if any(value not in (None, getattr(existing, key)) for key, value in asked.items()):
            raise CubeError(
                f"The split '{name}' exists with other settings, and a split never changes. "
                "Choose another --name."
            )
        if damaged_shards(store, schema.split(store.manifest, name)):
            with Runner(workers, scheduler) as runner, Store.edit(cube) as store:
                _repair(store, name, runner)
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
    like: OtherSplit | None = None,
) -> Split:
    """Add a split to a cube that the caller holds for writing.

    Where it overlaps the cube of `like`, its blocks follow that split, if no subset ends up empty.
    """
    store = stack.store
    if name not in store.manifest.splits:
        made, blocks, assigned = _drawn(stack, runner, method, block, buffer, seed, like)
        write_split(store, name, made, runner, _paint, (store, blocks, assigned))
    return store.manifest.splits[name]


def _repair(store: Store, name: str, runner: Runner) -> None:
    """Write a damaged split again, if its labels and settings still give the same blocks."""
    old = store.manifest.splits[name]
    stack = LabelStack.chosen(store, old.labels)
    method = cast(Method, old.method)
    new, blocks, assigned = _drawn(stack, runner, method, old.block, old.buffer, old.seed)
    if new.fingerprint != old.fingerprint:
        raise CubeError(
            f"The split '{name}' is damaged, and today's labels do not give the same blocks. "
            "Restore the cube from a copy, or make a split of another --name and train again."
        )
    write_split(store, name, old, runner, _paint, (store, blocks, assigned))
    note(f"Repaired the split '{name}'.")


def _drawn(
    stack: LabelStack,
    runner: Runner,
    method: Method,
    block: int | None = None,
    buffer: int | None = None,
    seed: int | None = None,
    like: OtherSplit | None = None,
) -> tuple[Split, Blocks, np.ndarray]:
    """A split's description, its blocks, and the subset of each."""
    store = stack.store
    seed = DEFAULT_SEED if seed is None else seed
    if seed < 0:
        raise CubeError("--seed must be at least 0.")
    if like and not block:
        block = max(like.split.block, _smallest_block(store))
    blocks = _blocks(stack, runner, method, block, buffer)
    zones = _count_labels(stack, blocks, runner)
    height, width = store.manifest.shape
    shape = math.ceil(height / blocks.side), math.ceil(width / blocks.side)
    labelled = np.unique(np.ravel_multi_index((zones.rows // 3, zones.columns // 3), shape))
    classes = len(stack.legend)
    if method == "quota":
        inherited = like and _inherited(like, store, blocks.side, shape)
        assigned = assign_by_quota(blocks, shape, zones, classes, seed, inherited)
    else:
        assigned = assign_by_hash(shape, seed)
    pixels = zones.by_subset(blocks, assigned, classes)
    if not pixels.any(1).all():
        if like:
            return _drawn(stack, runner, method, seed=seed)
        raise TooFewBlocks(
            f"The labels lie in {len(labelled)} blocks of {blocks.side} px, which leaves a subset "
            "empty. Add labels in more places, or make a split with a smaller --block or another "
            "--seed."
        )
    manifest = store.manifest
    grid = manifest.crs, manifest.transform, manifest.shape
    digest = hashlib.sha256(assigned.tobytes()).hexdigest()
    result = Split(
        fingerprint=fingerprint(*grid, blocks.side, blocks.buffer, digest),
        labels=stack.names,
        method=method,
        seed=seed,
        block=blocks.side,
        buffer=blocks.buffer,
        blocks=dict(zip(SUBSETS, np.bincount(assigned.flat[labelled]).tolist(), strict=True)),
        pixels={
            subset: dict(zip(stack.legend.names, counts, strict=True))
            for subset, counts in zip(SUBSETS, pixels.tolist(), strict=True)
        },
    )
    return result, blocks, assigned


def _smallest_block(store: Store) -> int:
    least = max(store.manifest.shape) / _MOST_BLOCKS_A_SIDE
    return max(_SMALLEST_BLOCK, 2 ** math.ceil(math.log2(least)))


def _blocks(
    stack: LabelStack, runner: Runner, method: Method, side: int | None, buffer: int | None
) -> Blocks:
    """Of the asked sizes, or of sizes that suit the labels."""
    smallest = _smallest_block(stack.store)
    if side is None:
        side = _block_side(_count_labels(stack, Blocks(smallest, 0), runner), smallest, method)
    if side < smallest:
        raise CubeError(f"--block must be at least {smallest} here.")
    if buffer is None:
        buffer = min(CHUNK, side // 8) if method == "quota" else 0
    if not 0 <= 2 * buffer < side:
        raise CubeError(f"--buffer must be less than half a block, which is {side} px.")
    return Blocks(side, buffer)


def _block_side(zones: ZoneCounts, smallest: int, method: Method) -> int:
    """The largest that leaves enough labelled blocks to assign."""
    side = _LARGEST_BLOCK[method]
    while side > smallest:
        zones_a_side = 3 * side // smallest
        blocks = zones.rows // zones_a_side << 32 | zones.columns // zones_a_side
        if len(np.unique(blocks)) >= _ENOUGH_BLOCKS:
            break
        side //= 2
    return side


def _inherited(like: OtherSplit, store: Store, side: int, shape: tuple[int, int]) -> np.ndarray:
    """The other split's subset at the middle of each block."""
    corners = np.indices(shape).reshape(2, -1) * side
    ends = np.minimum(corners + side, np.array(store.manifest.shape)[:, None])
    rows, columns = (corners + ends) // 2
    return like.subsets_at(store, rows, columns).reshape(shape)


def _count_labels(stack: LabelStack, blocks: Blocks, runner: Runner) -> ZoneCounts:
    tiles = stack.store.tiles()
    found = dict(runner.map(_count_tile, (stack, blocks), tiles, title="Counting labels"))
    return ZoneCounts(*np.concatenate([found[tile] for tile in tiles], axis=1))


def _count_tile(shared: tuple[LabelStack, Blocks], tile: Window) -> np.ndarray:
    stack, blocks = shared
    labels = stack.labels(tile)
    slots = len(stack.legend) + 1  # The last is for pixels with no label.
    zones, columns = np.unique(blocks.zones(np.arange(tile.left, tile.right)), return_inverse=True)
    rows, starts = np.unique(blocks.zones(np.arange(tile.top, tile.bottom)), return_index=True)
    entries = []
    for row, strip in zip(rows, np.split(labels, starts[1:]), strict=True):
        keys = np.minimum(strip, slots - 1) + columns * slots
        counts = np.bincount(keys.ravel(), minlength=len(zones) * slots).reshape(-1, slots)[:, :-1]
        column, label = counts.nonzero()
        entries.append([np.full_like(label, row), zones[column], label, counts[column, label]])
    return np.concatenate(entries, axis=1)


def _paint(shared: tuple[Store, Blocks, np.ndarray], tile: Window, _: None) -> np.ndarray:
    store, blocks, assigned = shared
    rows, down = np.unique(blocks.zones(np.arange(tile.top, tile.bottom)), return_inverse=True)
    columns, across = np.unique(blocks.zones(np.arange(tile.left, tile.right)), return_inverse=True)
    subsets = blocks.subsets(assigned, rows[:, None], columns)[:, across][down]
    beyond = outside(store.outline, tile)
    if beyond is not None:
        subsets[beyond] = NO_LABEL
    return subsets
