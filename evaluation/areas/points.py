"""Files of sample points: written for labelling, and read back as the reference."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pandas as pd

from ...cube.common.errors import CubeError
from ...cube.common.files import staged
from ...cube.common.tables import Kind, read_table, write_table
from ...cube.geo.projection import LON_LAT, apply, transformer
from ...cube.geo.vectors import read_vectors
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL, Legend, class_name
from ..class_map import ClassMap

TABLES = (".csv", ".tsv", ".txt", ".parquet")
VECTORS = (".gpkg", ".geojson")
_COLUMNS: dict[str, Kind] = {
    "id": "text",
    "lon": "number",
    "lat": "number",
    "map_class": "text",
    "reference": "text",
}
# Rounded coordinates move a few points by a pixel. Anything more is another map's sample.
_MOST_MOVED = 0.25


def write_points(points: pd.DataFrame, path: Path) -> None:
    if path.suffix.lower() in TABLES:
        return write_table(points, path)
    geometry = geopandas.points_from_xy(points["lon"], points["lat"], crs=LON_LAT)
    with staged(path) as draft:
        geopandas.GeoDataFrame(points, geometry=geometry).to_file(draft, layer=path.stem)


def read_reference(path: Path, map: ClassMap) -> tuple[pd.DataFrame, Legend]:
    """Each point's `row`, `column`, `mapped` and `reference` class, in the legend returned."""
    points: Any = _read(path)
    names = points["reference"].fillna("").map(class_name)
    if (names == "").any():
        raise _about(
            points[names == ""],
            path,
            "have no reference class. Label them; delete only those "
            "that cannot be labelled, since leaving out hard points biases the estimate",
        )
    legend = Legend.of([*map.legend.names, *names])
    _refuse_misspellings(path, map.legend, legend, set(names))
    if (unplaced := ~(points["lon"].abs().le(180) & points["lat"].abs().le(90))).any():
        raise _about(points[unplaced], path, "have no lon and lat in degrees")
    if (repeated := points.duplicated(["id", "lon", "lat"])).any():
        raise _about(points[repeated], path, "are listed twice. Keep one row for each")

    ground = transformer(LON_LAT, map.lattice.crs).transform(points["lon"], points["lat"])
    x, y = (
        np.nan_to_num(each, posinf=-1, neginf=-1) for each in apply(~map.lattice.transform, *ground)
    )
    places = zip(np.floor(y).astype(int).tolist(), np.floor(x).astype(int).tolist(), strict=True)
    nearby = np.array([map.read(Window.square(*place, side=1).padded(1)) for place in places])
    mapped = nearby[:, 1, 1]
    if "map_class" in points and points["map_class"].notna().all():
        known = {name: position for position, name in enumerate(map.legend.names)}
        drawn = np.array([known.get(class_name(name), NO_LABEL) for name in points["map_class"]])
        if (unknown := drawn == NO_LABEL).any():
            name = points["map_class"][unknown].iloc[0]
            fault = f"have a map_class that the map lacks, such as {name!r}. Restore that column"
            raise _about(points[unknown], path, f"{fault}, or give the map that they came from")
        beside = (nearby == drawn[:, None, None]).any((1, 2))
        if (drawn != mapped).mean() > _MOST_MOVED or not beside.all():
            raise _about(
                points[drawn != mapped],
                path,
                "lie on another class than their map_class. Give "
                "the map that they were drawn from, and keep six decimals of lon and lat",
            )
        mapped = drawn
    if (mapped == NO_LABEL).any():
        raise _about(points[mapped == NO_LABEL], path, "lie off the map. Check lon and lat")
    reference = np.array([legend.position(name) for name in names])
    _refuse_synonyms(path, legend, mapped, reference)
    return pd.DataFrame({"row": y, "column": x, "mapped": mapped, "reference": reference}), legend


def _read(path: Path) -> pd.DataFrame:
    if path.suffix.lower() in TABLES:
        points = read_table(path, _COLUMNS, ("lon", "lat", "reference"))
    else:
        features = read_vectors(path, LON_LAT)
        points = pd.DataFrame(features).rename(columns=lambda name: str(name).strip().lower())
        if "reference" not in points or not (features.geom_type == "Point").all():
            raise CubeError(
                f"{path} needs points with a `reference` column, as `cube sample` writes."
            )
        points = points.assign(lon=features.geometry.x, lat=features.geometry.y)
    return points if "id" in points else points.assign(id=np.arange(1, len(points) + 1))


def _refuse_misspellings(path: Path, mapped: Legend, legend: Legend, used: set[str]) -> None:
    """A class that the map lacks is allowed; a typing slip would pass for a map error."""
    for name in legend.names[len(mapped) :]:
        close = get_close_matches(name, mapped.names, 1, 0.75)
        if close or not used & set(mapped.names):
            raise CubeError(
                f"{path} has the reference class '{name}'. "
                + (f"If it means '{close[0]}', write that. " if close else "")
                + f"The map's classes are: {', '.join(mapped.names)}."
            )


def _refuse_synonyms(path: Path, legend: Legend, mapped: np.ndarray, reference: np.ndarray) -> None:
    """Corn written for maize would make all maize an error."""
    for unused in np.setdiff1d(mapped, reference):
        instead = np.bincount(reference[mapped == unused]).argmax()
        if instead not in mapped:
            name, other = legend.names[unused], legend.names[instead]
            raise CubeError(
                f"{path} never has the reference class '{name}', and calls those points '{other}'. "
                f"If they mean the same, write '{name}'."
            )


def _about(points: pd.DataFrame, path: Path, fault: str) -> CubeError:
    shown = ", ".join(str(each) for each in points["id"][:8])
    return CubeError(f"In {path}, {len(points)} of the points (id {shown}) {fault}.")
