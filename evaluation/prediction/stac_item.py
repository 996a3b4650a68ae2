"""The STAC item beside a map, which lists its rasters and tells whether they are all there."""

import json
import re
from collections.abc import Sequence
from typing import Any

import shapely
from shapely.geometry import mapping

from ...cube.common.errors import CubeError, already_exists
from ...cube.common.stored_files import StoredFile, size_of
from ...cube.geo.date_line import search_boxes
from ...cube.geo.grid import in_lon_lat
from ...cube.geo.rasters import open_raster
from ...cube.legend import Legend
from ...cube.periods import Period
from ...cube.store.store import Store
from ..class_map import Provenance, read_provenance, side_files

_COG = "image/tiff; application=geotiff; profile=cloud-optimized"
_EXTENSIONS = [
    "https://stac-extensions.github.io/projection/v2.0.0/schema.json",
    "https://stac-extensions.github.io/classification/v2.0.0/schema.json",
    "https://stac-extensions.github.io/file/v2.1.0/schema.json",
]


def item_json(
    rasters: dict[str, StoredFile],
    store: Store,
    periods: Sequence[Period],
    legend: Legend,
    provenance: Provenance,
) -> bytes:
    footprint = in_lon_lat(store.outline.convex_hull, store.grid).simplify(1e-5)
    boxes = search_boxes(footprint)  # Two, across the date line.
    _, south, _, north = footprint.bounds
    assets: dict[str, Any] = {}
    for name, path in rasters.items():
        assets[name] = {"href": f"./{path.name}", "type": _COG, "roles": ["data"]}
        assets[name]["file:size"] = size_of(path)
    assets["classes"]["classification:classes"] = _classes(legend)
    crs = store.manifest.crs
    item = {
        "type": "Feature",
        "stac_version": "1.1.0",
        "stac_extensions": _EXTENSIONS,
        "id": rasters["classes"].stem,
        "geometry": mapping(shapely.orient_polygons(footprint)),
        "bbox": [max(box[0] for box in boxes), south, min(box[2] for box in boxes), north],
        "properties": {
            "datetime": None,
            "start_datetime": f"{periods[0].start}T00:00:00Z",
            "end_datetime": f"{provenance.last_day}T23:59:59Z",
            "proj:code" if crs.startswith("EPSG") else "proj:wkt2": crs,
            "proj:shape": store.grid.shape.yx,
            "proj:transform": store.grid.transform[:6],
            "cropcube": provenance.model_dump(mode="json"),
        },
        "assets": assets,
        "links": [],
    }
    return json.dumps(item, indent=1).encode()


def is_up_to_date(out: StoredFile, provenance: Provenance) -> bool:
    """Whether this very map is there, whole. Anything else in its place is an error."""
    paths = {"classes": out} | side_files(out)
    existing = {name: path for name, path in paths.items() if path.exists()}
    if not existing:
        return False
    sizes = _recorded_sizes(paths["item"], provenance)
    if sizes is None:
        raise _not_this_map(next(iter(existing.values())), provenance)
    for name, path in existing.items():
        if path.suffix.lower() in (".tif", ".tiff") and size_of(path) != sizes.get(name):
            raise CubeError(
                f"{path} was changed or damaged after it was written. Choose another --out, or "
                "replace it with --overwrite."
            )
    lacks_scores = provenance.cross_validated and "training" not in existing
    return sizes.keys() <= existing.keys() and not lacks_scores


def _classes(legend: Legend) -> list[dict[str, Any]]:
    return [
        {
            "value": value,
            "name": re.sub(r"[^\w-]", "_", name, flags=re.ASCII),
            "title": name,
            "color_hint": colour[1:].upper(),
        }
        for value, (name, colour) in enumerate(zip(legend.names, legend.colours, strict=True))
    ]


def _recorded_sizes(item_path: StoredFile, provenance: Provenance) -> dict[str, int] | None:
    """None unless the item is of this very map."""
    try:
        item = json.loads(item_path.read_bytes())
        if item["properties"]["cropcube"]["fingerprint"] == provenance.fingerprint:
            return {name: asset["file:size"] for name, asset in item["assets"].items()}
    except OSError, ValueError, KeyError, TypeError:
        return None


def _not_this_map(path: StoredFile, provenance: Provenance) -> CubeError:
    try:
        with open_raster(path) as raster:
            made = read_provenance(raster)
    except CubeError:
        made = None
    if made is None or made.fingerprint == provenance.fingerprint:
        return already_exists(path)
    cause = "was made with another run or other options"
    if not made.cube_revision:
        cause = "was made by an earlier release, which did not record enough to compare"
    elif made.cube_revision != provenance.cube_revision:
        cause = "is out of date: it was made from other imagery than the cube holds now"
    return CubeError(f"{path} {cause}. Choose another --out, or replace it with --overwrite.")
