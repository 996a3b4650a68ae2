"""A region by name, by bounds or from a file."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import shapely
from shapely.geometry import shape
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError, unknown
from ..common.file_options import WHOLE_FILE, FileOptions
from ..common.options import as_text
from .date_line import WIDEST_CROSSING_DEGREES, cut_at_date_line
from .place_names import standard_name
from .projection import LON_LAT
from .vectors import read_vectors

OUTLINES = Path(__file__).with_name("outlines.geojson")
_MOST_NAME_WORDS = 6


@dataclass(frozen=True)
class Region:
    name: str
    outline: BaseGeometry
    """In longitude and latitude, cut at the date line."""


def find_region(region: str | Path | Sequence[float], options: FileOptions = WHOLE_FILE) -> Region:
    """A region by its name, from W,S,E,N in degrees, or from all the polygons of a file."""
    text = as_text(region).strip()
    name = standard_name(text)
    if name:
        return Region(name, shape(_outlines()[name]))
    path = Path(text).expanduser()
    if text and path.exists():
        return _from_file(path, options)
    if re.fullmatch(r"[-+\d.,;\s()\[\]]+", text):
        return _from_bounds(text)
    if path.suffix:
        raise CubeError(f"There is no file {path}. Give a region's file, its name, or W,S,E,N.")
    raise CubeError(
        f"{unknown('region', text, _outlines())} Or give W,S,E,N in degrees, or a vector file; "
        "--where picks one place from it."
    )


def _outlines() -> dict[str, Any]:
    features = json.loads(OUTLINES.read_bytes())["features"]
    return {feature["properties"]["name"]: feature["geometry"] for feature in features}


def _from_bounds(text: str) -> Region:
    try:
        west, south, east, north = map(float, re.split(r"[,;\s]+", text.strip("()[] ")))
    except ValueError:
        raise CubeError(f"The region '{text}' is not four numbers. Write W,S,E,N.") from None
    name = f"{west:g}_{south:g}_{east:g}_{north:g}"
    crosses_date_line = west < 180 < east % 360 < west + WIDEST_CROSSING_DEGREES
    if crosses_date_line:
        east %= 360
    longitudes_fit = -180 <= west < east <= 180 or crosses_date_line
    if not (longitudes_fit and -90 <= south < north <= 90):
        raise CubeError(
            f"The region '{text}' is not W,S,E,N in degrees: longitudes run from -180 to 180 and "
            "latitudes from -90 to 90, west before east and south before north."
        )
    outline = shapely.box(west, south, east, north)
    return Region(name, cut_at_date_line(outline) if east > 180 else outline)


def _from_file(path: Path, options: FileOptions) -> Region:
    shapes = read_vectors(path, LON_LAT, options).geometry.to_numpy()
    outline = shapely.disjoint_subset_union_all(shapes[shapely.area(shapes) > 0])
    if outline.is_empty:
        raise CubeError(f"{path} has no polygons. A region needs an area.")
    # Places that are picked from one file need different names for their cubes.
    values = re.findall(r"'([^']*)'|(?<!\w)(\d+)", options.where or "")
    words = re.findall(r"\w+", " ".join([options.layer or "", *map("".join, values)]))
    return Region("-".join([path.stem, *words[:_MOST_NAME_WORDS]]), outline)
