"""Patches read lazily from a cube, or from several."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from ..common.errors import CubeError, unknown
from ..common.runner import Runner
from ..features import FeatureSet
from ..geo.window import Window
from ..labelling.fusion import fuse, hard_labels
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL
from ..periods import Months
from ..sensors import NODATA, Bands
from ..store.manifest import CHUNK
from ..store.schema import SUBSETS
from ..store.store import CubeLike, Store
from .index import observed, patch_index
from .labelled import LabelledCube
from .split import DEFAULT_SPLIT

LARGEST_PATCH = 1024
_CHUNK_IMAGES_KEPT = 256  # About 300 MB.

type Patch = dict[str, np.ndarray]
type _Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Optical counts, radar counts and label sources."""


@dataclass
class Patches:
    """A map-style dataset for PyTorch's DataLoader.

    A patch holds int16 `optical` and `sar` counts (or float32 `features`) and uint8 `labels`; with
    several label sources, `weights` and `soft` too. Labels of other subsets are masked, and so is
    the imagery of held-out subsets that come later: training never sees a test pixel. With no
    subset, nothing is masked.
    """

    cubes: Sequence[LabelledCube]
    subset: int | None
    side: int
    places: np.ndarray = field(repr=False)
    """Each patch's cube number, top and left."""
    labelled: np.ndarray = field(repr=False)
    """Each patch's labelled pixels."""
    features: bool = False

    @classmethod
    def at(
        cls,
        cubes: Sequence[LabelledCube],
        subset: int | None,
        side: int,
        found: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> Patches:
        """From what `PatchIndex.patches` found in each cube."""
        places = [np.insert(corners, 0, number, 1) for number, (corners, _) in enumerate(found)]
        labelled = [pixels for _, pixels in found]
        return cls(cubes, subset, side, np.concatenate(places), np.concatenate(labelled))

    @property
    def corners(self) -> np.ndarray:
        """Each patch's top and left."""
        return self.places[:, 1:]

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Patch:
        return self.read(index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read_chunk"}

    def read(self, index: int, shift: Sequence[int] = (0, 0)) -> Patch:
        """A small patch can be shifted, but stays inside its chunk, so it costs no more to read."""
        number, top, left = self.places[index].tolist()
        cube = self.cubes[number]
        window = Window.square(top, left, self.side)
        chunk = next(window.cells(CHUNK))
        if self.side < CHUNK and window & chunk == window:
            last = np.minimum(chunk[2:], cube.store.manifest.shape) - self.side
            corner = np.add(window[:2], shift).clip(chunk[:2], np.maximum(last, window[:2]))
            part = Window.square(*corner.tolist(), side=self.side).within(chunk)
            arrays = self._read_chunk(number, chunk)
            optical, sar, sources = (array[..., *part].copy() for array in arrays)
        else:
            optical, sar, sources = self._read(number, window)
        patch = {"optical": optical, "sar": sar}
        if self.features:
            patch = {"features": cube.feature_set(optical, sar)}
        if all(len(each.stack.names) == 1 for each in self.cubes):
            return patch | {"labels": sources[0]}
        labels, weights, soft, _ = fuse(sources, len(cube.legend), cube.stack.weights)
        return patch | {"labels": labels, "weights": weights, "soft": soft}

    def read_labels(self, index: int) -> np.ndarray:
        """Without reading imagery, so labels on pixels that were never observed are kept."""
        number, top, left = self.places[index].tolist()
        cube = self.cubes[number]
        window = Window.square(top, left, self.side)
        labels, _ = hard_labels(cube.sources(window), cube.stack.weights)
        if self.subset is not None:
            labels[cube.subsets(window) != self.subset] = NO_LABEL
        return labels

    @cached_property
    def _read_chunk(self) -> Callable[[int, Window], _Arrays]:
        return lru_cache(_CHUNK_IMAGES_KEPT // len(self.cubes[0].periods))(self._read)

    def _read(self, number: int, window: Window) -> _Arrays:
        cube = self.cubes[number]
        optical, sar = cube.read_bands(window)
        sources = cube.sources(window)
        unusable = ~observed(optical, sar)
        if self.subset is not None:
            subsets = cube.subsets(window)
            unusable |= subsets != self.subset
            later = (subsets > self.subset) & (subsets != NO_LABEL)
            if later.any():
                # A minimum is several times faster than assigning through a mask.
                ceiling = np.where(later, np.int16(NODATA), np.int16(32767))
                np.minimum(optical, ceiling, out=optical)
                np.minimum(sar, ceiling, out=sar)
        sources |= unusable.view(np.uint8) * np.uint8(NO_LABEL)
        return optical, sar, sources


def index_cell(side: int) -> int:
    """The index cell that tiles patches of this side."""
    if side % 8 or not 16 <= side <= LARGEST_PATCH:
        raise CubeError(f"A patch's side must be a multiple of 8, from 16 to {LARGEST_PATCH}.")
    return int(np.gcd(side, 32))


def patches(
    cube: CubeLike,
    /,
    *,
    subset: Literal["train", "validation", "test"] = "train",
    patch: int = CHUNK,
    months: Months | None = None,
    bands: Bands | None = None,
    labels: str | Sequence[str] | None = None,
    split: str = DEFAULT_SPLIT,
    features: bool = False,
) -> Patches:
    """The labelled patches of a subset, as a dataset for a training loop of your own."""
    store = Store.open(cube)
    stack = LabelStack.chosen(store, labels)
    if split not in store.manifest.splits:
        raise CubeError(f"The cube has no split '{split}'. Make it with `cube split`.")
    if subset not in SUBSETS:
        raise unknown("subset", subset, SUBSETS)
    labelled = LabelledCube.of(stack, split, store.periods(months))
    if bands:
        labelled = replace(labelled, feature_set=FeatureSet.of(bands))
    with Runner() as runner:
        index = patch_index(labelled, runner, index_cell(patch))
    number = SUBSETS.index(subset)
    found = Patches.at([labelled], number, patch, [index.patches(number, patch)])
    return replace(found, features=features)
