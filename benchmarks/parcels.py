"""Parcel statistics beside exactextract, extraction beside a build, and the search for a policy.

All on simulated data.
"""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from common import CUBE_COMMAND, scratch, simulated, timed
from exactextract import exact_extract
from targets import Targets

from cropcube.cube.geo.parcel_pixels import ParcelPixels
from cropcube.cube.geo.window import Window
from cropcube.cube.sensors import S2
from cropcube.evaluation.parcels.policy import Sample, search_bins

SIDE = 1024
LAYERS = 60
RANDOM = np.random.default_rng(0)


def best_of(repeats: int, work: Callable[..., Any], *arguments: object) -> tuple[float, Any]:
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = work(*arguments)
        seconds.append(time.perf_counter() - started)
    return min(seconds), result


def cuts() -> list[int]:
    return sorted({0, SIDE, *np.cumsum(RANDOM.integers(8, 30, 80)).clip(max=SIDE).tolist()})


def ours(path: Path, parcels: gpd.GeoDataFrame) -> np.ndarray:
    shapes = shapely.transform(parcels.geometry.to_numpy(), lambda xy: xy / (10, -10))
    zones = ParcelPixels.of_shapes(shapes, Window(0, 0, SIDE, SIDE))
    with rasterio.open(path) as file:
        layers = (zones.gather(file.read(band)) for band in file.indexes)
        return np.concatenate([zones.statistics(counts, counts > 0) for counts in layers]).T


def theirs(path: Path, parcels: gpd.GeoDataFrame, strategy: str) -> np.ndarray:
    rows = exact_extract(str(path), parcels, ["mean", "stdev"], strategy=strategy, output="pandas")
    names = [f"band_{band + 1}_{name}" for band in range(LAYERS) for name in ("mean", "stdev")]
    return rows[names].to_numpy()


def statistics(targets: Targets) -> None:
    # Edges follow the pixels, so that exactextract's coverage fractions are whole, like ours.
    boxes = [
        shapely.box(10 * left, -10 * bottom, 10 * right, -10 * top)
        for top, bottom in pairwise(cuts())
        for left, right in pairwise(cuts())
    ]
    parcels = gpd.GeoDataFrame(geometry=boxes, crs=32631)
    path = scratch("layers.tif")
    pixels = RANDOM.integers(1, 5000, (LAYERS, SIDE, SIDE), np.uint16)
    pixels[::2, :300, :500] = 0  # A cloud.
    grid = {"crs": parcels.crs, "transform": rasterio.Affine.scale(10, -10), "nodata": 0}
    with rasterio.open(
        path, "w", "GTiff", SIDE, SIDE, LAYERS, dtype="uint16", interleave="band", **grid
    ) as file:
        file.write(pixels)
    seconds, result = best_of(3, ours, path, parcels)
    peers = {"raster-sequential": 3, "feature-sequential": 1}
    timings = {name: best_of(times, theirs, path, parcels, name) for name, times in peers.items()}
    print(f"{len(parcels):,} parcels, {LAYERS} layers: cropcube {seconds:.2f} s")
    for name, (peer_seconds, expected) in timings.items():
        np.testing.assert_allclose(result, expected, rtol=1e-6)
        print(f"  exactextract, {name}: {peer_seconds:.2f} s")
    fastest = min(peer_seconds for peer_seconds, _ in timings.values())
    targets.at_least("Speed over exactextract's faster strategy", fastest / seconds, 2)


def extraction(targets: Targets) -> None:
    """Whole processes, on the same scenes and bands."""
    files = simulated("parcels-3072", side=3072, months=(7, 8), two_zones=False)
    scenes = ("--year", files.year, "--months", "7-8", "--catalog", files.catalog, "--overwrite")
    build = timed(
        CUBE_COMMAND, "build", "--region", files.region, *scenes, "--out", scratch("c.zarr")
    )
    table = ("--bands", ",".join(S2.bands), "--out", scratch("table") / "table.parquet")
    extract = timed(CUBE_COMMAND, "parcels", "extract", files.fields, *scenes, *table)
    print(f"cube build: {build}; cube parcels extract: {extract}")
    targets.at_most("Time to extract over time to build", extract.seconds / build.seconds, 1.5)


def search(targets: Targets) -> None:
    confidence = np.sort(RANDOM.beta(5, 1, (4261, 6)))
    wrong = RANDOM.random(confidence.shape) > confidence
    sample = Sample(confidence, wrong, RANDOM.integers(0, 4, wrong.shape), np.zeros(4261, int))
    targets.at_most(
        "Seconds to search 50^4 policies", best_of(3, search_bins, sample, 0.05, 0.05)[0], 1
    )


if __name__ == "__main__":
    targets = Targets()
    statistics(targets)
    extraction(targets)
    search(targets)
    targets.exit()
