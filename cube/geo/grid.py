"""The grid that covers a region, and which of its pixels are inside."""

import math
import warnings
from functools import lru_cache

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize as gdal_rasterize
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from .projection import LON_LAT, moved, reprojected
from .window import Window

METRES = 10
DEGREES = math.degrees(METRES / 6378137)  # Earth Engine's ten metres.
MAX_SIDE = 400_000


@lru_cache
def crs_name(crs: str) -> str:
    """One spelling for each CRS: its EPSG code where it has one, or else its WKT."""
    parsed = CRS.from_user_input(crs)
    code = parsed.to_epsg(min_confidence=90)
    return f"EPSG:{code}" if code else parsed.to_wkt()


def grid_for(outline: BaseGeometry, crs: str | None = None) -> GeoBox:
    """The 10 m pixels whose centres cover `outline`; by default in the UTM zone of its centre."""
    if crs is None:
        centre = outline.centroid
        crs = f"EPSG:{(32601 if centre.y >= 0 else 32701) + int((centre.x + 180) // 6) % 60}"
    try:
        parsed = CRS.from_user_input(crs)
    except CRSError:
        raise CubeError(f"Unknown CRS '{crs}'. Write it as EPSG:32651.") from None
    size = DEGREES if parsed.is_geographic else METRES / parsed.axis_info[0].unit_conversion_factor
    bounds = np.array(reprojected(outline, LON_LAT, crs_name(crs)).bounds) / size
    if not np.isfinite(bounds).all():
        raise CubeError(f"The region does not fit {crs}. Choose a smaller one, or another --crs.")
    west, south, east, north = (round(edge) for edge in bounds.tolist())
    transform = Affine(size, 0, west * size, 0, -size, north * size)
    return checked(GeoBox((north - south, east - west), transform, crs_name(crs)))


def checked(grid: GeoBox) -> GeoBox:
    if min(grid.shape) < 1:
        raise CubeError("The region is narrower than one 10 m pixel. Choose a larger one.")
    if max(grid.shape) > MAX_SIDE:
        raise CubeError(
            f"The grid would be {grid.width:,} by {grid.height:,} pixels; the limit is "
            f"{MAX_SIDE:,} a side. Build the region in parts."
        )
    return grid


def in_pixels(shape: BaseGeometry, crs: str, grid: GeoBox) -> BaseGeometry:
    """`shape` in the grid's (column, row) coordinates."""
    return shapely.make_valid(moved(reprojected(shape, crs, str(grid.crs)), ~grid.transform))


def in_lon_lat(shape: BaseGeometry, grid: GeoBox) -> BaseGeometry:
    """The inverse of `in_pixels`, to longitude and latitude."""
    return shapely.make_valid(reprojected(moved(shape, grid.transform), str(grid.crs), LON_LAT))


def box(window: Window) -> BaseGeometry:
    return shapely.box(window.left, window.top, window.right, window.bottom)


# rasterio hides this warning about its own scratch dataset, but not in a way that holds on threads.
warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio.features")


def rasterize(shapes: list[tuple[BaseGeometry, int]], window: Window, fill: int = 0) -> np.ndarray:
    """Rasterise (shape in pixel coordinates, value) pairs by pixel centre. Later ones win."""
    result = np.full(window.shape, fill, np.int32)
    if shapes:
        gdal_rasterize(shapes, out=result, transform=Affine.translation(window.left, window.top))
    return result


def outside(outline: BaseGeometry, window: Window) -> np.ndarray | None:
    """True for pixels whose centres lie outside `outline`; None if there are none."""
    if outline.contains(box(window).buffer(-0.49)):
        return None
    near = shapely.get_parts(outline.intersection(box(window.padded(1))))
    return rasterize([(part, 1) for part in near if part.area], window) == 0


def tiles_touching(outline: BaseGeometry, shape: tuple[int, int], side: int) -> list[Window]:
    tiles = Window.whole(shape).tiles(side)
    shapely.prepare(outline)
    touched = shapely.intersects(outline, [box(tile).buffer(-0.49) for tile in tiles])
    return [tile for tile, touches in zip(tiles, touched, strict=True) if touches]
