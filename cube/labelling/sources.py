"""The mask as `predict` still opens it."""

from pathlib import Path

import numpy as np

from ..geo.rasters import is_raster
from ..geo.window import Window
from ..store.store import Store
from .mask import open_mask

__all__ = ["from_polygons", "from_raster", "is_raster"]


class _Mask:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.mask = None

    def near(self, store: Store, window: Window) -> "_Mask":
        self.mask = self.mask or open_mask(self.path, store.grid)
        return self

    def read(self, lattice: object, window: Window) -> np.ndarray:
        assert self.mask
        return self.mask.read(window)


def from_raster(path: Path) -> _Mask:
    return _Mask(path)


def from_polygons(path: Path, store: Store) -> _Mask:
    return _Mask(path)
