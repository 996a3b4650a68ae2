"""Patches read lazily from a cube."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ..common.errors import CubeError, unknown
from ..common.options import parse_months
from ..common.runner import Runner
from ..features import features as derive_features
from ..geo.window import Window
from ..labelling.fusion import fuse
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL
from ..sensors import NODATA
from ..store.manifest import CHUNK
from ..store.schema import SUBSETS
from ..store.store import Store
from .index import observed, patch_index
from .split import DEFAULT_SPLIT

LARGEST_PATCH = 1024
_CHUNK_MONTHS_KEPT = 256  # About 300 MB.

Patch = dict[str, np.ndarray]


@dataclass
class Patches:
    """A map-style dataset for PyTorch's DataLoader.

    A patch holds int16 `optical` and `sar` counts (or float32 `features`) and uint8 `labels`; with
    several label sources, `weights` and `soft` too. Labels of other subsets are masked, and so is
    the imagery of held-out subsets that come later: training never sees a test pixel.
    """

    stack: LabelStack
    split: str
    subset: int
    months: Sequence[str]
    side: int
    corners: np.ndarray = field(repr=False)
    features: bool = False

    def __len__(self) -> int:
        return len(self.corners)

    def __getitem__(self, index: int) -> Patch:
        return self.read(index)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chunk"}

    def read(self, index: int, shift: Sequence[int] = (0, 0)) -> Patch:
        """A small patch can be shifted, but stays inside its chunk, so it costs no more to read."""
        window = Window.square(*self.corners[index].tolist(), side=self.side)
        chunk = next(window.cells(CHUNK))
        if self.side < CHUNK and window & chunk == window:
            last = np.minimum(chunk[2:], self.stack.store.manifest.shape) - self.side
            corner = np.add(window[:2], shift).clip(chunk[:2], np.maximum(last, window[:2]))
            part = Window.square(*corner.tolist(), side=self.side).within(chunk)
            optical, sar, sources = (array[..., *part].copy() for array in self._chunk(chunk))
        else:
            optical, sar, sources = self._read(window)
        patch = {"optical": optical, "sar": sar}
        if self.features:
            patch = {"features": derive_features(optical, sar)}
        if len(sources) == 1:
            return patch | {"labels": sources[0]}
        labels, weights, soft, _ = fuse(sources, len(self.stack.legend), self.stack.weights)
        return patch | {"labels": labels, "weights": weights, "soft": soft}

    @cached_property
    def _chunk(self) -> Any:
        return lru_cache(_CHUNK_MONTHS_KEPT // len(self.months))(self._read)

    def _read(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        store = self.stack.store
        optical, sar = store.counts(window, self.months)
        subsets, sources = store.split(self.split).read(window), self.stack.sources(window)
        if (later := (subsets > self.subset) & (subsets != NO_LABEL)).any():
            ceiling = np.where(later, np.int16(NODATA), np.int16(32767))
            np.minimum(optical, ceiling, out=optical)
            np.minimum(sar, ceiling, out=sar)
        unusable = (subsets != self.subset) | ~observed(optical, sar)
        sources |= unusable.view(np.uint8) * np.uint8(NO_LABEL)
        return optical, sar, sources


def index_cell(side: int) -> int:
    """The index cell that tiles patches of this side."""
    if side % 8 or not 16 <= side <= LARGEST_PATCH:
        raise CubeError(f"A patch's side must be a multiple of 8, from 16 to {LARGEST_PATCH}.")
    return int(np.gcd(side, 32))


def patches(
    cube: str | Path,
    /,
    *,
    subset: Literal["train", "validation", "test"] = "train",
    patch: int = CHUNK,
    months: str | int | Sequence[int] | None = None,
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
    with Runner() as runner:
        index = patch_index(stack, split, runner, index_cell(patch))
    number, chosen = SUBSETS.index(subset), store.months(parse_months(months) if months else None)
    return Patches(stack, split, number, chosen, patch, index.patches(number, patch)[0], features)
