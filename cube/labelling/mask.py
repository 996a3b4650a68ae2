"""A cropland mask, from a raster or from polygons."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ..common.errors import CubeError
from ..common.file_options import WHOLE_FILE, FileOptions
from ..common.files import file_fingerprint, fingerprint
from ..geo.projection import moved
from ..geo.rasters import is_raster, open_raster
from ..geo.vectors import read_vectors
from ..geo.warp import Lattice
from ..geo.window import Window
from .rasters import RasterLabels
from .shapes import ShapeLabels

# A GIS writes these beside a raster that it has only shown.
_STATISTICS_AND_OVERVIEWS = (".aux.xml", ".ovr")


@dataclass(frozen=True)
class CroplandMask:
    source: RasterLabels | ShapeLabels
    grid: GeoBox
    fingerprint: str
    """Of the file's contents, whatever its name or time."""

    def near(self, window: Window) -> CroplandMask:
        """The part that a worker needs for one window."""
        return replace(self, source=self.source.near(self.grid, window))

    def read(self, window: Window) -> np.ndarray:
        """True for cropland."""
        lattice = Lattice(str(self.grid.crs), self.grid.transform)
        runs = self.source.near(self.grid, window).read(lattice, window)
        return (runs.codes > 0).repeat(runs.lengths).reshape(window.shape)


def open_mask(mask: str | Path, grid: GeoBox, options: FileOptions = WHOLE_FILE) -> CroplandMask:
    """Cropland on `grid`: a raster's values above zero, or all the polygons of a vector file."""
    path = Path(mask).expanduser().resolve()
    if not path.exists():
        raise CubeError(f"There is no file {mask}. Give a raster or vector file as --mask.")
    if is_raster(path):
        return CroplandMask(RasterLabels.open(path), grid, _raster_fingerprint(path))
    shapes = read_vectors(path, str(grid.crs), options).geometry.to_numpy()
    shapes = shapes[shapely.area(shapes) > 0]
    if not len(shapes):
        raise CubeError(f"{mask} has no polygons. Give --mask the outlines of the cropland.")
    digest = hashlib.sha256()
    for shape in shapes:
        digest.update(shape.wkb)
    source = ShapeLabels(moved(shapes, ~grid.transform), np.ones(len(shapes), np.int32), {})
    return CroplandMask(source, grid, fingerprint(digest.hexdigest()))


def _raster_fingerprint(path: Path) -> str:
    with open_raster(path) as raster:
        files = {
            Path(name) for name in raster.files if not name.endswith(_STATISTICS_AND_OVERVIEWS)
        }
        place = (raster.crs.to_wkt(), tuple(raster.transform), raster.nodata)
    contents = sorted(file_fingerprint(file) for file in files | {path} if file.is_file())
    return fingerprint(contents, place)
