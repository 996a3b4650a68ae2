"""Label maps, warped onto the cube's grid by GDAL, by nearest neighbour."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import rasterio
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from rasterio.errors import RasterioError
from rasterio.vrt import WarpedVRT
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from ..common.http import redacted
from ..common.stored_files import StoredFile
from ..geo.grid import box, in_lon_lat
from ..geo.rasters import class_names, open_raster, place_of, unreadable
from ..geo.warp import Lattice, Warp
from ..geo.window import Window
from ..sources.scenes.reader import Reader
from .code_runs import UNKNOWN, UNLABELLED, CodeRuns
from .values import spelled

# One warp reads at most this many source pixels a side, however fine they are.
_SOURCE_SIDE = 4096
_TARGET_SIDE = 2048
_TOLERANCE_PIXELS = 1e-3
# A centre that falls on an edge goes to the next pixel, whatever the rounding.
_NUDGE = Affine.translation(1e-6, 1e-6)
_LARGEST_EXACT_CODE = 2**53
_SAMPLE_SIDE = 2048


@dataclass
class RasterLabels:
    """Local files of any format that GDAL reads, or GeoTIFFs by URL. Earlier ones win."""

    hrefs: list[str]
    dtype: np.dtype
    nodata: float | None
    names: dict[int, str] = field(default_factory=dict)
    """The names that the map itself gives its codes."""
    reader: Reader | None = None
    """For a catalog's files."""
    footprints: list[BaseGeometry] = field(default_factory=list)

    @classmethod
    def open(cls, path: StoredFile) -> RasterLabels:
        """A local map, which must have a CRS and one band."""
        with open_raster(path) as raster:
            place_of(raster)
            if raster.count != 1:
                raise CubeError(
                    f"{path} has {raster.count} bands. Give a map with one band of classes."
                )
            dtype = np.dtype(raster.dtypes[0])
            return cls([str(path)], dtype, raster.nodata, class_names(raster.tags(1)))

    @property
    def is_local(self) -> bool:
        """Whether its files are on this computer."""
        return any("://" not in href for href in self.hrefs)

    def near(self, grid: GeoBox, tile: Window) -> RasterLabels:
        """The part of the source that a worker needs for one tile."""
        if not self.footprints:
            return self
        ground = in_lon_lat(box(tile.padded(256)), grid)
        touching = shapely.intersects(ground, self.footprints)
        hrefs = [href for href, touches in zip(self.hrefs, touching, strict=True) if touches]
        return replace(self, hrefs=hrefs, footprints=[], names={})

    def read(self, target: Lattice, tile: Window, outside: np.ndarray | None = None) -> CodeRuns:
        """The codes under the pixels' centres. Those `outside` are UNKNOWN."""
        pixels = np.full(tile.shape, self._beyond)
        filled = Window(0, 0, 0, 0)
        for href in self.hrefs:
            for part, warped in self._warped_parts(href, target, tile):
                earlier = pixels[part.within(tile)]
                if (part & filled).pixels:
                    is_free = (earlier == self._beyond) | self._is_nodata(earlier)
                    np.copyto(earlier, warped, where=is_free & (warped != self._beyond))
                else:
                    earlier[:] = warped
                filled = Window.around([filled, part])
        if outside is not None:
            np.copyto(pixels, self._beyond, where=outside)
        if pixels.dtype.kind == "f":
            np.copyto(pixels, np.inf, where=self._is_nodata(pixels))  # NaN makes no runs.
        runs = CodeRuns.of(pixels)
        return CodeRuns(self._as_codes(runs.codes), runs.lengths)

    def spellings(self, code: int) -> tuple[str, ...]:
        """What `--codes` may call a code."""
        return str(code), spelled(self.names.get(code, code))

    def known_values(self) -> set[str]:
        """The map's own legend and nodata, and the codes at evenly spaced pixels of all of it."""
        values = {*self.names, *self.names.values(), self.nodata} - {None}
        if not self.reader:
            with _reading(self.hrefs[0]), open_raster(self.hrefs[0]) as raster:
                shape = tuple(min(side, _SAMPLE_SIDE) for side in raster.shape)
                sample = raster.read(1, out_shape=shape)
            values.update(np.unique(sample).tolist())
        return set(map(spelled, values))

    @property
    def _beyond(self) -> np.generic:
        """Marks the land beyond the map, in the narrowest type that also holds its codes."""
        if self.dtype.itemsize == 1:
            return np.int16(np.iinfo(np.int16).min)
        if self.dtype.itemsize == 2:
            return np.float32(-(2.0**62))
        return np.float64(-(2.0**62))

    def _is_nodata(self, values: np.ndarray) -> np.ndarray:
        nodata = np.nan if self.nodata is None else self.nodata
        if self.dtype.kind == "f":
            nodata = self.dtype.type(nodata)
        return ~np.isfinite(values) | (values == nodata)

    def _as_codes(self, values: np.ndarray) -> np.ndarray:
        is_beyond = values == self._beyond
        is_nodata = self._is_nodata(values) | (values.astype(np.float64) <= UNKNOWN)
        values = np.where(is_nodata, 0, values)
        name = redacted(self.hrefs[0]) if self.hrefs else ""
        if values.dtype.kind == "f" and (values != np.rint(values)).any():
            raise CubeError(f"{name} holds fractions, not classes. Give a class map.")
        if float(values.max()) >= _LARGEST_EXACT_CODE:
            raise CubeError(
                f"{name} holds the value {values.max():.17g}, which is too long for a code. "
                "If it marks missing pixels, set it as the map's nodata value."
            )
        codes = values.astype(np.int64)
        codes[is_nodata] = UNLABELLED
        codes[is_beyond] = UNKNOWN
        return codes

    def _warped_parts(
        self, href: str, target: Lattice, tile: Window
    ) -> Iterator[tuple[Window, np.ndarray]]:
        if self.reader:
            (remote,) = self.reader.open([href])
            for part, needed in _parts(remote.lattice, remote.window, target, tile):
                (pixels,) = self.reader.windows([(remote, needed)])
                with _in_memory(pixels, remote.lattice, needed) as raster:
                    yield part, self._warp(raster, raster.transform, target, part)
        else:
            with _reading(href), open_raster(href) as raster:
                crs = place_of(raster)[0].crs
                for placement in _placements(raster):
                    for part, _ in _parts(*Lattice.of(crs, placement, raster.shape), target, tile):
                        yield part, self._warp(raster, placement, target, part)

    def _warp(
        self, raster: rasterio.DatasetReader, placement: Affine, target: Lattice, part: Window
    ) -> np.ndarray:
        with WarpedVRT(
            raster,
            src_transform=placement,
            crs=target.crs,
            transform=target.transform @ Affine.translation(part.left, part.top) @ _NUDGE,
            height=part.shape[0],
            width=part.shape[1],
            tolerance=_TOLERANCE_PIXELS,
            src_nodata=None,  # The file's own nodata must stay apart from the land beyond it.
            nodata=self._beyond.item(),
            dtype=self._beyond.dtype.name,
        ) as warped:
            return warped.read(1)


def _placements(raster: rasterio.DatasetReader) -> list[Affine]:
    """The map's transform, and the same a full turn away if it runs past the date line."""
    turns = [0]
    if raster.crs.is_geographic and raster.bounds.right > 180:
        turns.append(-360)
    if raster.crs.is_geographic and raster.bounds.left < -180:
        turns.append(360)
    return [Affine.translation(turn, 0) @ raster.transform for turn in turns]


def _parts(
    source: Lattice, extent: Window, target: Lattice, tile: Window
) -> Iterator[tuple[Window, Window]]:
    """The parts of a tile that the map reaches, each with the window of the map that it needs."""
    sample = Window.square(tile.top, tile.left, 128)
    fineness = min(Warp(source, target, sample).source_window.shape) / 128
    side = 2 ** math.floor(math.log2(np.clip(_SOURCE_SIDE / fineness, 1, _TARGET_SIDE)))
    for part in tile.tiles(side):
        needed = Warp(source, target, part).source_window.padded(1) & extent
        if needed.pixels:
            yield part, needed


@contextmanager
def _in_memory(
    pixels: np.ndarray, lattice: Lattice, window: Window
) -> Iterator[rasterio.DatasetReader]:
    transform = lattice.transform @ Affine.translation(window.left, window.top)
    height, width = window.shape
    with rasterio.MemoryFile() as file:
        with file.open("GTiff", width, height, 1, lattice.crs, transform, pixels.dtype) as raster:
            raster.write(pixels, 1)
        with file.open() as raster:
            yield raster


@contextmanager
def _reading(href: str) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        raise unreadable(f"Cannot read {href}: it is damaged ({error}).") from None
