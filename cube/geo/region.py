"""A region by name, by bounds or from a file."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError, unknown
from ..common.file_options import WHOLE_FILE, FileOptions
from ..common.options import as_text
from .projection import LON_LAT
from .vectors import read_vectors

OUTLINES = Path(__file__).with_name("outlines.geojson")


@dataclass(frozen=True)
class Region:
    name: str
    outline: BaseGeometry
    """In longitude and latitude."""


def find_region(region: str | Path | Sequence[float], options: FileOptions = WHOLE_FILE) -> Region:
    """A region by its name, from W,S,E,N in degrees, or from all the polygons of a file."""
    text = as_text(region).strip()
    named = {f["properties"]["name"]: f for f in json.loads(OUTLINES.read_bytes())["features"]}
    name = re.sub(r"[\s_]+", "-", text.lower())
    if name in named:
        return Region(name, shape(named[name]["geometry"]))
    if text and (path := Path(text).expanduser()).exists():
        return _from_file(path, options)
    if re.fullmatch(r"[-+\d.,;\s()\[\]]+", text):
        return _from_bounds(text)
    raise CubeError(
        f"{unknown('region', text, named)} Or give W,S,E,N in degrees, or an existing file."
    )


def _from_bounds(text: str) -> Region:
    try:
        west, south, east, north = map(float, re.split(r"[,;\s]+", text.strip("()[] ")))
    except ValueError:
        raise CubeError(f"The region '{text}' is not four numbers. Write W,S,E,N.") from None
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise CubeError(
            f"The region '{text}' is not W,S,E,N in degrees: longitudes run from -180 to 180 and "
            "latitudes from -90 to 90, west before east and south before north."
        )
    return Region(f"{west:g}_{south:g}_{east:g}_{north:g}", shapely.box(west, south, east, north))


def _from_file(path: Path, options: FileOptions) -> Region:
    shapes = read_vectors(path, LON_LAT, options).geometry.to_numpy()
    outline = shapely.union_all(shapes[shapely.area(shapes) > 0])
    if outline.is_empty:
        raise CubeError(f"{path} has no polygons. A region needs an area.")
    return Region(path.stem, outline)
