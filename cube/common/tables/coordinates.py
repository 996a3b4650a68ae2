"""The places of a table's rows: longitude and latitude, WKT, or Earth Engine's `.geo`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import shapely

from ..errors import CubeError
from .cells import CellReader, pc, trimmed
from .headers import find_column, without_unit

# In order of preference. X and Y come last, because they are often projected.
LONGITUDE_NAMES = (
    *("lon", "longitude", "long", "lng", "经度", "东经", "經度", "longitud", "längengrad"),
    *("lon_dd", "long_dd", "gps_lon", "gps_long", "gps_longitude", "decimallongitude"),
    *("point_x", "xcoord", "x_coord", "x坐标", "x"),
)
LATITUDE_NAMES = (
    *("lat", "latitude", "纬度", "北纬", "緯度", "latitud", "breitengrad"),
    *("lat_dd", "gps_lat", "gps_latitude", "decimallatitude"),
    *("point_y", "ycoord", "y_coord", "y坐标", "y"),
)
GEOMETRY_NAMES = (".geo", "wkt", "geometry", "geom", "the_geom", "wkt_geom")
PLACE_NAMES = (*LONGITUDE_NAMES, *LATITUDE_NAMES, *GEOMETRY_NAMES)

_PART = r"\d+(?:[.,]\d+)?"
_ANGLE = re.compile(
    rf"(?P<before>[-+\u2212NSEW]?)\s*(?P<degrees>{_PART})\s*[°º度]?"
    rf"(?:(?<=[°º度])\s*(?P<minutes>{_PART})\s*['\u2032\u2019分]"
    rf"(?:\s*(?P<seconds>{_PART})\s*(?:[\"\u2033\u201d秒]|'')?)?)?\s*(?P<after>[NSEW]?)"
)


def coordinate_columns(path: Path, header: Sequence[str]) -> tuple[int, int] | None:
    """The positions of longitude and latitude."""
    names = [without_unit(name) for name in header]
    lon = find_column(path, names, LONGITUDE_NAMES)
    lat = find_column(path, names, LATITUDE_NAMES)
    return None if lon is None or lat is None else (lon, lat)


def read_degrees(reader: CellReader, cells: pa.Array, name: str) -> pa.Array:
    """Decimal degrees, or degrees, minutes and seconds. A comma can only mark decimals."""
    if not pa.types.is_string(cells.type):
        return reader.read(cells, name, "number")
    text = trimmed(cells, "number")
    if pc.any(pc.match_substring_regex(text, "[°º度NSW]|^E|E$")).as_py():
        angles = [cell and _angle(reader, cell, name) for cell in text.to_pylist()]
        return pa.array(angles, pa.float64())
    return reader.numbers(text, name, has_thousands=False)


def _angle(reader: CellReader, text: str, name: str) -> float:
    parts = _ANGLE.fullmatch(text)
    if not parts:
        raise reader.error(name, text, "is not in degrees", "Write degrees like 125.3075")
    degrees, minutes, seconds = (
        float((parts[unit] or "0").replace(",", ".")) for unit in ("degrees", "minutes", "seconds")
    )
    is_negative = {parts["before"], parts["after"]} & {"-", "\u2212", "S", "W"}
    angle = degrees + minutes / 60 + seconds / 3600
    return -angle if is_negative else angle


def read_shapes(path: Path, cells: pa.Array, name: str) -> np.ndarray:
    """Shapes from WKT, GeoJSON or WKB cells; None for empty ones."""
    if pa.types.is_binary(cells.type) or pa.types.is_large_binary(cells.type):
        coded = pc.dictionary_encode(cells)
        parse = shapely.from_wkb
    else:
        coded = pc.dictionary_encode(trimmed(cells, "number"))
        is_json = pc.any(pc.starts_with(coded.dictionary, "{")).as_py()
        parse = shapely.from_geojson if is_json else shapely.from_wkt
    try:
        distinct = parse(coded.dictionary.to_numpy(zero_copy_only=False))
    except shapely.errors.ShapelyError as error:
        raise CubeError(
            f"{path}: the column {name} holds a shape that is neither WKT nor GeoJSON ({error})."
        ) from None
    return np.append(distinct, np.array(None))[coded.indices.fill_null(-1).to_numpy()]


def are_degrees(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    """Missing coordinates pass."""
    return ~((lon < -180) | (lon > 360) | (np.abs(lat) > 90))


def check_degrees(path: Path, lon: np.ndarray, lat: np.ndarray) -> None:
    """Refuses swapped and projected coordinates."""
    wrong = ~are_degrees(lon, lat)
    if not wrong.any():
        return
    example = f"longitude {lon[wrong][0]:.10g} and latitude {lat[wrong][0]:.10g}"
    if are_degrees(lat[wrong], lon[wrong]).all():
        raise CubeError(
            f"{path} has {example}, so they seem to be swapped. Latitude runs from -90 to 90: "
            "exchange the two."
        )
    if 2 * wrong.sum() < np.isfinite(lon).sum():
        raise CubeError(
            f"{path} has a row with {example}, which are not degrees as in its other rows. "
            "Correct that row, or delete it if it holds totals."
        )
    raise CubeError(
        f"{path} has {example}, which are not degrees. A table has no CRS: if these are projected "
        "coordinates, convert them to WGS 84, or save the file as a GeoPackage with its CRS."
    )
