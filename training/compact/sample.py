"""Samples of a cube's labels whose size, and the reading that they need, do not grow with it."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...cube.common.console import progress_bar
from ...cube.common.errors import CubeError
from ...cube.common.object_stores import is_object_url
from ...cube.legend import NO_LABEL
from ...cube.sampling.patches import Patch, Patches
from ...cube.sensors import NODATA
from ...cube.store.manifest import CHUNK
from ...cube.store.schema import TRAIN, VALIDATION
from ...models.dense.card import DenseCard
from ...models.dense.run import DenseRun
from ..dense.data import TrainingData
from .squares import Squares

TILE = 32
_MOST_BYTES = 128e6
"""Of pixels, and again of tiles."""
_FEWEST_PIXELS = 50_000
_FEWEST_TILES = 150
_TILES_A_CLASS = 12
_CHUNK_IMAGES_READ = 12_000
_FEWEST_CHUNKS = 400
_TEACHER_PIXELS = 200 * CHUNK**2
_LOCAL_THREADS = 2
_REMOTE_THREADS = 16
_COUNTS = ("optical", "sar")
_TARGETS = ("weights", "soft", "teacher")


@dataclass(frozen=True)
class Sampler:
    data: TrainingData
    card: DenseCard
    teacher: DenseRun | None = None

    def training(
        self, pixels: int, tiles: int = 0, most_patches: int = 3000
    ) -> tuple[Squares, Squares | None]:
        """About this many pixels and tiles, at most, of the training blocks.

        Classes get shares by the square root of their size, from places all over the region.
        """
        patches = self.data.patches(TRAIN, self._side)
        random = np.random.default_rng([self.card.seed, 0])
        pixels = min(pixels, max(_FEWEST_PIXELS, int(_MOST_BYTES / self._pixel_bytes)))
        tiles = min(tiles, max(_FEWEST_TILES, int(_MOST_BYTES / self._pixel_bytes / TILE**2)))
        chosen, counts = self._spread(patches, most_patches, random)
        rates = np.zeros(NO_LABEL + 1)
        rates[: len(counts)] = _quotas(counts, pixels) / np.maximum(counts, 1)
        chooser = TileChooser(counts, random)
        # With more patches than tiles, some of them give one tile each.
        edges = np.linspace(0, tiles, len(chosen) + 1).round().astype(int)
        tile_counts = random.permutation(np.diff(edges))

        kept_pixels = []
        kept_tiles = []
        for count, (place, patch) in zip(tile_counts, self._read(patches, chosen), strict=True):
            labels = patch["labels"]
            drawn = np.argwhere(random.random(labels.shape, np.float32) < rates[labels])
            kept_pixels.append(self._cut(patch, place, drawn, 1))
            if tiles:
                corners = chooser.corners(labels, count)
                kept_tiles.append(self._cut(patch, place, corners, TILE))
        sample = _nonempty(Squares.joined(kept_pixels), "training")
        tile_sample = Squares.joined(kept_tiles) if kept_tiles else None
        return sample, tile_sample if tile_sample and len(tile_sample) else None

    def validation(self, side: int, count: int) -> Squares:
        """Up to this many tiles of the validation blocks, drawn whatever their classes."""
        patches = self.data.patches(VALIDATION, side)
        count = min(count, max(1, int(2 * _MOST_BYTES / self._pixel_bytes / side**2)))
        chosen = np.random.default_rng(0).permutation(len(patches))[:count]
        corner = np.zeros((1, 2), int)
        found = replace(self, teacher=None)._read(patches, np.sort(chosen))
        tiles = [self._cut(patch, place, corner, side) for place, patch in found]
        return _nonempty(Squares.joined(tiles), "validation")

    def everything(self) -> Squares:
        """Every labelled pixel. If memory allows, each is the middle of a square of three."""
        patches = self.data.patches(None, CHUNK)
        margin = int(9 * patches.labelled.sum() * self._pixel_bytes <= _MOST_BYTES)
        parts = []
        for place, patch in self._read(patches, np.arange(len(patches))):
            corners = np.argwhere(patch["labels"] != NO_LABEL) - margin
            parts.append(self._cut(patch, place, corners, 2 * margin + 1))
        squares = Squares.joined(parts)
        only_middles = F.pad(squares.middles.labels, [margin] * 4, value=NO_LABEL)
        return _nonempty(replace(squares, labels=only_middles), "labelled")

    @property
    def _side(self) -> int:
        window = self.teacher.network.window if self.teacher else None
        return window or CHUNK

    @property
    def _pixel_bytes(self) -> int:
        card = self.card
        fused = any(len(cube.stack.names) > 1 for cube in self.data.cubes)
        by_class = (fused + (self.teacher is not None)) * len(card.classes)
        return 2 * (len(card.periods) * len(card.channels) + by_class)

    def _spread(
        self, patches: Patches, most: int, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the patches to read, and the pixels of each class in them."""
        classes = len(self.card.classes)

        def count(number: int) -> np.ndarray:
            return np.bincount(patches.read_labels(number).ravel(), minlength=classes)[:classes]

        numbers = np.arange(len(patches))
        counts = np.array(list(read_ahead(count, patches, numbers, "Counting labels")))
        most = min(most, max(_FEWEST_CHUNKS, _CHUNK_IMAGES_READ // len(patches.cubes[0].periods)))
        if self.teacher:
            most = min(most, _TEACHER_PIXELS // patches.side**2)
        weights = counts @ np.maximum(counts.sum(0), 1) ** -0.5
        drawn = _weighted_draw(weights, most, random)
        chosen = np.union1d(drawn, counts.argmax(0))  # So that no class is missed.
        return chosen, counts[chosen].sum(0)

    def _read(self, patches: Patches, numbers: np.ndarray) -> Iterator[tuple[np.ndarray, Patch]]:
        """Each patch with its place, and with the teacher's logits if there is one."""
        found = read_ahead(patches.read, patches, numbers, "Reading labelled pixels")
        for place, patch in zip(patches.places[numbers], found, strict=True):
            if self.teacher:
                device = self.teacher.standardise.mean.device
                batch = {name: torch.from_numpy(patch[name][None]).to(device) for name in _COUNTS}
                with torch.no_grad():
                    logits = self.teacher.network(self.data.inputs(self.teacher, batch))
                patch["teacher"] = logits[0].float().cpu().numpy()
            yield place, patch

    def _cut(self, patch: Patch, place: np.ndarray, corners: np.ndarray, side: int) -> Squares:
        """Squares of a patch. What lies beyond its edge is a gap with no label."""
        rows = corners[:, :1, None] + np.arange(side)[:, None]
        columns = corners[:, 1:, None] + np.arange(side)
        last = len(patch["labels"]) - 1
        beyond = (rows < 0) | (rows > last) | (columns < 0) | (columns > last)
        positions = rows.clip(0, last) * (last + 1) + columns.clip(0, last)

        def squares(name: str, fill: float) -> np.ndarray:
            """Shaped (..., square, pixel)."""
            layers = patch[name].reshape(*patch[name].shape[:-2], -1)
            values = layers.take(positions.reshape(-1, side**2), -1)
            values[..., beyond.reshape(-1, side**2)] = fill
            return values

        def by_square(values: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(values).movedim(-2, 0).unflatten(-1, (side, side))
            return (tensor.half() if tensor.is_floating_point() else tensor).contiguous()

        times = list(self.data.times[self.card.periods])
        features = self.card.feature_set(*(squares(name, NODATA)[times] for name in _COUNTS))
        features[np.array(self.card.deviation) == 0] = math.nan  # As the run will be fed.
        targets = {name: by_square(squares(name, 0)) for name in _TARGETS if name in patch}
        places = place + np.insert(corners + side // 2, 0, 0, 1)
        labels = by_square(squares("labels", NO_LABEL))
        return Squares(by_square(features), labels, torch.from_numpy(places), **targets)


class TileChooser:
    """Draws tiles by the rarity of their pixels, patch by patch.

    A class with too few tiles gets more: the network would forget one that its tiles lack.
    """

    def __init__(self, class_pixels: np.ndarray, random: np.random.Generator) -> None:
        self.rarity = np.maximum(class_pixels, 1) ** -0.5
        self.random = random
        self.tiles_of_class = np.zeros(len(class_pixels), int)

    def corners(self, labels: np.ndarray, count: int) -> np.ndarray:
        classes = len(self.rarity)
        cells = np.arange(len(labels)) // TILE
        across = cells[-1] + 1
        keys = (cells[:, None] * across + cells) * classes + labels
        counts = np.bincount(keys[labels != NO_LABEL], minlength=across**2 * classes)
        counts = counts.reshape(-1, classes)
        drawn = _weighted_draw(counts @ self.rarity, count, self.random).tolist()
        for label in np.flatnonzero(self.tiles_of_class < _TILES_A_CLASS):
            richest = np.argsort(-counts[:, label], kind="stable")[: _TILES_A_CLASS // 4]
            drawn += [tile for tile in richest if counts[tile, label] and tile not in drawn]
        chosen = np.array(drawn, int)
        self.tiles_of_class += np.count_nonzero(counts[chosen], axis=0)
        return np.column_stack(np.divmod(chosen, across)) * TILE


def read_ahead[Result](
    read: Callable[[int], Result], patches: Patches, numbers: Sequence[int] | np.ndarray, title: str
) -> Iterator[Result]:
    """`read` of each patch in order, on threads that stay only a few patches ahead."""
    remote = any(is_object_url(cube.store.location) for cube in patches.cubes)
    threads = _REMOTE_THREADS if remote else _LOCAL_THREADS
    with ThreadPoolExecutor(threads) as pool, progress_bar(title, len(numbers)) as advance:
        begun = deque(pool.submit(read, int(number)) for number in numbers[:threads])
        for position in range(len(numbers)):
            if position + threads < len(numbers):
                begun.append(pool.submit(read, int(numbers[position + threads])))
            yield begun.popleft().result()
            advance(1)


def _quotas(counts: np.ndarray, total: int) -> np.ndarray:
    """Shares of a total by the square root of each count. What a class cannot fill goes unused."""
    if counts.sum() <= total:
        return counts
    return np.minimum(counts, total * np.sqrt(counts) / np.sqrt(counts).sum())


def _weighted_draw(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Up to `count` positions, without replacement."""
    count = min(count, int(np.count_nonzero(weights)))
    if not count:
        return np.zeros(0, int)
    return random.choice(len(weights), count, replace=False, p=weights / weights.sum())


def _nonempty(examples: Squares, kind: str) -> Squares:
    if not (examples.labels != NO_LABEL).any():
        raise CubeError(
            f"None of the {kind} pixels has imagery in these months. Choose other --months, "
            "or update the cube with `cube build`."
        )
    return examples
