"""A class map on disk: one band of legend positions, with names, colours and provenance."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from pydantic import BaseModel

from ..cube.common.errors import CubeError
from ..cube.geo.cog import GDAL_CACHE_BYTES
from ..cube.geo.rasters import class_names, open_raster, place_of, read_window
from ..cube.geo.warp import Lattice, Warp
from ..cube.geo.window import Window
from ..cube.legend import NO_LABEL, Legend

PROVENANCE_TAG = "CROPCUBE"
TILE = 2048


class Provenance(BaseModel):
    fingerprint: str
    """Of everything that the map's values depend on."""
    model: str
    months: tuple[str, ...]
    labels: tuple[str, ...]
    split: str
    split_fingerprint: str
    precision: str


@dataclass
class ClassMap:
    raster: rasterio.DatasetReader
    legend: Legend
    provenance: Provenance | None
    lattice: Lattice
    """The map's own pixels start at its origin."""
    _lookup: np.ndarray | None

    @classmethod
    @contextmanager
    def open(cls, path: str | Path) -> Iterator["ClassMap"]:
        with (
            rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
            open_raster(Path(path).expanduser()) as raster,
        ):
            lattice = Lattice(place_of(raster)[0].crs, raster.transform)
            if raster.count != 1 or raster.dtypes[0] != "uint8" or "LAYER" in raster.tags():
                raise CubeError(f"{path} is not a class map. Give the one that --out named.")
            names = class_names(raster.tags(1)) or _codes(raster)
            legend, lookup = Legend.of(names.values()), np.full(256, NO_LABEL, np.uint8)
            lookup[list(names)] = [legend.position(name) for name in names.values()]
            as_stored = list(names) == list(range(len(legend))) and raster.nodata == NO_LABEL
            tag = raster.tags().get(PROVENANCE_TAG)
            provenance = Provenance.model_validate_json(tag) if tag else None
            yield cls(raster, legend, provenance, lattice, None if as_stored else lookup)

    @property
    def grid(self) -> GeoBox:
        return GeoBox(self.raster.shape, self.lattice.transform, self.lattice.crs)

    def tiles(self) -> list[Window]:
        return Window.whole(self.raster.shape).tiles(TILE)

    def read(self, window: Window) -> np.ndarray:
        """Positions in the legend; NO_LABEL where unmapped or beyond the edge."""
        held = window & Window.whole(self.raster.shape)
        pixels = np.full(window.shape, NO_LABEL, np.uint8)
        if held.pixels:
            found = read_window(self.raster, held.slices)
            pixels[held.within(window)] = found if self._lookup is None else self._lookup[found]
        return pixels

    def read_on(self, target: Lattice, window: Window) -> np.ndarray:
        warp = Warp(self.lattice, target, window)
        return np.ascontiguousarray(warp(self.read(warp.source_window)))


def _codes(raster: rasterio.DatasetReader) -> dict[int, str]:
    """A map made elsewhere has only numbers for names."""
    present = np.zeros(256, bool)
    for tile in Window.whole(raster.shape).tiles(TILE):
        present[read_window(raster, tile.slices)] = True
    return {code: str(code) for code in np.flatnonzero(present).tolist() if code != raster.nodata}
