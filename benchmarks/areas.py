"""`cube area` with 100,000 zones on a simulated map, beside GDAL's rasteriser with NumPy."""

import argparse
import time
from pathlib import Path

import geopandas
import numpy as np
import pandas as pd
import rasterio
import shapely
from affine import Affine
from common import CUBE_COMMAND, scratch, timed
from rasterio.features import rasterize
from targets import Targets

CLASSES = ("rice", "maize", "soybean", "other")
CRS = "EPSG:32651"
# On the zone's central meridian, a 10 m pixel is 0.9996 of its length on the ground.
TRANSFORM = Affine(10, 0, 480_000, 0, -10, 4_900_000)
PIXEL_HECTARES = 0.01 / 0.9996**2
FIELD_PIXELS = 16
MOST_SECONDS = 30


def write_inputs(folder: Path, side: int, count: int) -> None:
    """Square fields, and zones that tile the map: each with its own name, and ten to a name."""
    random = np.random.default_rng(0)
    fields = random.integers(len(CLASSES), size=(side // FIELD_PIXELS,) * 2, dtype=np.uint8)
    profile = {"crs": CRS, "transform": TRANSFORM, "tiled": True, "compress": "deflate"}
    with rasterio.open(
        folder / "map.tif", "w", "GTiff", side, side, 1, dtype="uint8", **profile
    ) as map:
        map.write(fields.repeat(FIELD_PIXELS, 0).repeat(FIELD_PIXELS, 1), 1)
        map.update_tags(1, **{f"CLASS_{value}": name for value, name in enumerate(CLASSES)})
        extent = shapely.box(*map.bounds)
    seeds = random.uniform(extent.bounds[:2], extent.bounds[2:], (count, 2))
    cells = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(seeds)))
    names = {"own": np.arange(count), "shared": random.permutation(count) // 10}
    geopandas.GeoDataFrame(names, geometry=cells, crs=CRS).to_file(folder / "zones.gpkg")


def by_rasterising(folder: Path, column: str) -> np.ndarray:
    """Hectares by zone and class, with the whole map in memory and no zones overlapping."""
    zones = geopandas.read_file(folder / "zones.gpkg")
    with rasterio.open(folder / "map.tif") as map:
        classes = map.read(1)
    numbers = rasterize(
        zip(zones.geometry, zones[column], strict=True), classes.shape, transform=TRANSFORM
    )
    shape = zones[column].nunique(), len(CLASSES)
    pixels = np.bincount((numbers * len(CLASSES) + classes).ravel(), minlength=np.prod(shape))
    return pixels.reshape(shape) * PIXEL_HECTARES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--zones", type=int, default=100_000)
    arguments = parser.parse_args()
    targets = Targets()
    folder = scratch("areas")
    folder.mkdir()
    write_inputs(folder, arguments.side, arguments.zones)
    for column in ("own", "shared"):
        out = folder / f"{column}.csv"
        options = "--zones", folder / "zones.gpkg", "--column", column, "--out", out
        cost = timed(CUBE_COMMAND, "area", folder / "map.tif", *options)
        started = time.perf_counter()
        expected = by_rasterising(folder, column)
        peer_seconds = time.perf_counter() - started
        print(f"{arguments.zones:,} zones, {column} names: {cost}; GDAL {peer_seconds:.1f} s")
        rows = pd.read_csv(out, dtype={"zone": str}).query("zone != '(whole map)'")
        rows = rows.astype({"zone": int}).pivot(index="zone", columns="class")["mapped_hectares"]
        differs = ~np.isclose(rows[list(CLASSES)], expected, rtol=2e-4)
        targets.at_most("areas that differ from GDAL's", int(differs.sum()), 0)
        targets.at_most("seconds", cost.seconds, MOST_SECONDS)
    targets.exit()


if __name__ == "__main__":
    main()
