"""The grid that covers a region, and which of its pixels are inside."""

import math
import warnings
from functools import lru_cache

import numpy as np
import shapely
from affine import Affine
from odc.geo.geobox import GeoBox
from pyproj import CRS, Geod
from pyproj.exceptions import CRSError
from rasterio.errors import NotGeoreferencedWarning
from rasterio.features import rasterize as gdal_rasterize
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from .date_line import cut_at_date_line, joined_at_date_line
from .projection import LON_LAT, apply, moved, reprojected, transformer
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


def utm_zone(lon: float, lat: float) -> str:
    """The CRS of the UTM zone that holds a place."""
    first_zone = 32601 if lat >= 0 else 32701
    return f"EPSG:{first_zone + int((lon + 180) // 6) % 60}"


def grid_for(outline: BaseGeometry, crs: str | None = None, resolution: float = METRES) -> GeoBox:
    """The pixels whose centres cover an outline that is given in longitude and latitude.

    The default CRS is the UTM zone of its centre. `resolution` is in metres, and pixel edges lie
    on its multiples.
    """
    if not (math.isfinite(resolution) and resolution > 0):
        raise CubeError(f"The resolution must be a positive number of metres, not {resolution}.")
    outline = joined_at_date_line(outline)
    if crs is None:
        crs = utm_zone(outline.centroid.x, outline.centroid.y)
    try:
        parsed = CRS.from_user_input(crs)
    except CRSError:
        raise CubeError(f"Unknown CRS '{crs}'. Write it as EPSG:32651.") from None
    size = _in_units(resolution, parsed)
    bounds = np.array(reprojected(outline, LON_LAT, crs_name(crs)).bounds) / size
    if not np.isfinite(bounds).all():
        raise CubeError(f"The region does not fit {crs}. Choose a smaller one, or another --crs.")
    west, south, east, north = (round(edge) for edge in bounds.tolist())
    transform = Affine(size, 0, west * size, 0, -size, north * size)
    return checked(GeoBox((north - south, east - west), transform, crs_name(crs)))


def checked(grid: GeoBox) -> GeoBox:
    """The grid, unless it is empty or past the size limit."""
    if min(grid.shape) < 1:
        raise CubeError("The region is narrower than one pixel. Choose a larger one.")
    if max(grid.shape) > MAX_SIDE:
        raise CubeError(
            f"The grid would be {grid.width:,} by {grid.height:,} pixels; the limit is "
            f"{MAX_SIDE:,} a side. Build the region in parts."
        )
    return grid


def nominal_resolution(grid: GeoBox) -> float:
    """The `resolution` in metres that `grid_for` would be given to make pixels of this size."""
    size = math.sqrt(abs(grid.transform.determinant))
    return round(size / _in_units(1, CRS.from_user_input(str(grid.crs))), 3)


def ground_pixel_size(grid: GeoBox) -> tuple[float, float]:
    """The true width and height on the ground, in metres, of the pixel at the grid's centre."""
    columns = grid.width / 2 + np.array([0, 1, 0])
    rows = grid.height / 2 + np.array([0, 0, 1])
    to_lon_lat = transformer(str(grid.crs), LON_LAT)
    lon, lat = to_lon_lat.transform(*apply(grid.transform, columns, rows))
    _, _, distances = Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])
    return float(distances[0]), float(distances[1])


def _in_units(metres: float, crs: CRS) -> float:
    if crs.is_geographic:
        return DEGREES * (metres / METRES)
    return metres / crs.axis_info[0].unit_conversion_factor


def in_pixels(shape: BaseGeometry, crs: str, grid: GeoBox) -> BaseGeometry:
    """`shape` in the grid's (column, row) coordinates."""
    if crs == LON_LAT:
        shape = joined_at_date_line(shape)
    return shapely.make_valid(moved(reprojected(shape, crs, str(grid.crs)), ~grid.transform))


def in_lon_lat(shape: BaseGeometry, grid: GeoBox) -> BaseGeometry:
    """The inverse of `in_pixels`, to longitude and latitude, cut at the date line."""
    return cut_at_date_line(reprojected(moved(shape, grid.transform), str(grid.crs), LON_LAT))


def box(window: Window) -> BaseGeometry:
    """A window as a polygon in (column, row) coordinates."""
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
    # Threads may share the outline, and a test on a prepared geometry is not safe for that.
    near = shapely.get_parts(outline.intersection(box(window.padded(1))))
    if shapely.contains(near, box(window).buffer(-0.49)).any():
        return None
    return rasterize([(part, 1) for part in near if part.area], window) == 0


def tiles_touching(outline: BaseGeometry, shape: tuple[int, int], side: int) -> list[Window]:
    """The tiles of a grid in which an outline, in pixel coordinates, may hold a pixel's centre."""
    tiles = Window.whole(shape).tiles(side)
    shapely.prepare(outline)
    top, left, bottom, right = np.array(tiles).T
    centres = shapely.box(left + 0.49, top + 0.49, right - 0.49, bottom - 0.49)
    touched = shapely.intersects(outline, centres)
    return [tile for tile, touches in zip(tiles, touched, strict=True) if touches]
