"""`cube fields`: a million simulated fields on a simulated map of Jilin's size.

`python benchmarks/fields.py 0.02` runs the same on a share of the province.
"""

import math
import sys
import time
from pathlib import Path

import geopandas
import numpy as np
import pyogrio
import rasterio
import shapely
from common import CUBE_COMMAND, scratch, timed
from odc.geo.geobox import GeoBox
from rasterio.features import geometry_mask, geometry_window
from shapely.affinity import scale
from targets import Targets

from cropcube.cube.geo.cog import Contents, write_cog
from cropcube.cube.geo.grid import grid_for, in_pixels, outside, tiles_touching
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.window import Window
from cropcube.cube.legend import NO_LABEL, Legend

FIELDS = 1_000_000
CORNERS = 24
CHECKED = 2000
TILE = 2048
LEGEND = Legend(("rice", "maize", "soybean", "other"))
BATCH = 50_000


def make_map(path: Path, grid: GeoBox, outline: shapely.Geometry) -> None:
    """Patches of classes with speckle, and noisy confidence. Every tile repeats one pattern."""
    random = np.random.default_rng(0)
    patches = random.integers(0, 4, (TILE // 32,) * 2, np.uint8).repeat(32, 0).repeat(32, 1)
    classes = np.where(random.random(patches.shape) < 0.03, np.uint8(3), patches)
    confidence = 70 + 5 * patches + random.integers(0, 4, patches.shape, np.uint8)
    named = Contents(["class"], classes=list(zip(LEGEND.names, LEGEND.colours, strict=True)))
    layers = (
        (path, named, classes),
        (path.with_suffix(".confidence.tif"), Contents(["confidence"]), confidence),
    )
    for file, contents, pattern in layers:

        def read(tile: Window, pattern: np.ndarray = pattern) -> np.ndarray:
            pixels = pattern[None, : tile.shape[0], : tile.shape[1]]
            beyond = outside(outline, tile)
            return pixels if beyond is None else np.where(beyond, np.uint8(NO_LABEL), pixels)

        write_cog(file, grid, contents, tiles_touching(outline, grid.shape.yx, TILE), read)


def make_register(path: Path, outline: shapely.Geometry, count: int) -> None:
    """Fields of about 7 ha, in no order and in another CRS than the map's. Some overlap."""
    random = np.random.default_rng(1)
    west, south, east, north = outline.bounds
    angles = np.linspace(0, 2 * np.pi, CORNERS, endpoint=False)
    ring = np.column_stack([1.38 * np.cos(angles), np.sin(angles)]) / 111_000
    shapely.prepare(outline)
    for start in range(0, count, BATCH):
        size = min(BATCH, count - start)
        centres = random.uniform((west, south), (east, north), (4 * size, 2))
        centres = centres[shapely.contains_xy(outline, *centres.T)][:size]
        radii = random.uniform(40, 240, (size, 1, 1)) * random.uniform(0.9, 1.1, (size, CORNERS, 1))
        columns = {
            "parcel": [f"22{number:010}" for number in range(start, start + size)],
            "crop": random.choice(LEGEND.names, size),
        }
        shapes = shapely.polygons(centres[:, None] + radii * ring)
        batch = geopandas.GeoDataFrame(columns, geometry=shapes, crs=4490)
        pyogrio.write_dataframe(batch, path, append=start > 0, use_arrow=True)


def differing_from_gdal(map: Path, result: Path) -> tuple[int, float]:
    """How many of the first fields differ from GDAL's rasteriser, and its seconds for each."""
    differing = 0
    with rasterio.open(map) as raster:
        rows = geopandas.read_file(result, rows=CHECKED).to_crs(raster.crs)
        started = time.perf_counter()
        for row in rows.itertuples():
            window = geometry_window(raster, [row.geometry])
            pixels = raster.read(1, window=window)
            transform = raster.window_transform(window)
            inside = geometry_mask([row.geometry], pixels.shape, transform, invert=True)
            counts = np.bincount(pixels[inside], minlength=len(LEGEND))[: len(LEGEND)]
            same_class = not counts.any() or row.predicted == LEGEND.names[counts.argmax()]
            differing += not (same_class and row.pixels == counts.sum())
    return differing, (time.perf_counter() - started) / len(rows)


def main(share: float) -> None:
    outline = scale(find_region("jilin").outline, math.sqrt(share), math.sqrt(share))
    grid = grid_for(outline)
    count = round(FIELDS * share)
    folder = scratch("fields")
    folder.mkdir()
    map, register, result = (folder / name for name in ("map.tif", "fields.gpkg", "result.gpkg"))
    make_map(map, grid, in_pixels(outline, "EPSG:4326", grid))
    make_register(register, outline, count)

    cost = timed(CUBE_COMMAND, "fields", map, register, "--declared", "crop", "--out", result)
    print(f"{count:,} fields on {grid.width:,} by {grid.height:,} pixels: {cost}")
    differing, peer_seconds = differing_from_gdal(map, result)
    print(f"GDAL's rasteriser, a field at a time, would take {peer_seconds * count:.0f} s")
    targets = Targets()
    targets.at_most("seconds", cost.seconds, 180)
    targets.at_most("GB", cost.peak_bytes / 1e9, 2)
    targets.at_most(f"of {CHECKED:,} fields, unlike GDAL's", differing, 0)
    targets.exit()


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 1)
