"""Opening and drawing a cube of Jilin's extent, and what overviews add to a build.

The cube is simulated cheaply: one tile is written, and hard-linked into the place of every other.
Opening and drawing do all their usual work, but find every file in the system's cache.
"""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
from common import labelled_cube, scratch, simulated
from targets import Targets

from cropcube import cube
from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.grid import grid_for, in_pixels
from cropcube.cube.geo.projection import LON_LAT
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.window import Window
from cropcube.cube.sensors import SENSORS
from cropcube.cube.store import overviews, schema
from cropcube.cube.store.shards import ShardedArray
from cropcube.cube.store.store import Store

TILE, PATTERN = 4096, 512
# The scenes of build.py's first case.
ONE_ZONE = {"side": 5120, "months": (7, 8), "optical_passes": 8, "radar_passes": 3}

# A new process, so that the first call of each kind pays for the libraries that it imports.
SESSION = """
import json, sys, time
from cropcube import cube
seconds = {}
def timed(name, call):
    started = time.perf_counter()
    result = call()
    seconds[name] = time.perf_counter() - started
    return result
timed("first open", lambda: cube.open(sys.argv[1]))
ds = timed("later open", lambda: cube.open(sys.argv[1]))
county = ds.isel(y=slice(20_000, 24_096), x=slice(30_000, 34_096))
pictures = {
    "first picture: true colour, four months": ds.crop.true_colour,
    "NDVI, four months": ds.crop.index,
    "gaps, four months": ds.crop.gaps,
    "labels": ds.crop.labels,
    "trajectories": ds.crop.trajectories,
    "4,096 px square, four months, without overviews": county.crop.true_colour,
}
for name, draw in pictures.items():
    timed(name, lambda: draw()._repr_png_())
print(json.dumps(seconds))
"""


def province(path: Path) -> Store:
    small, outline = Store.open(labelled_cube(PATTERN)), find_region("jilin").outline
    grid = grid_for(outline)
    place = {"crs": str(grid.crs), "transform": grid.transform[:6], "shape": grid.shape.yx}
    manifest = small.manifest.changed(**place, tile=TILE, splits={})
    store = Store(storage_at(path), manifest)
    store.create(in_pixels(outline, LON_LAT, grid))
    kinds = (schema.measurements, schema.observations)
    arrays = [(kind, sensor) for kind in kinds for sensor in SENSORS.values()]
    first, *others = store.tiles()
    for kind, which in [*arrays, (schema.labels, "primary")]:
        layout = kind(manifest, which)
        for month in range(layout.times) if layout.times else [None]:
            pattern = small.array(kind(small.manifest, which)).read(
                Window.square(0, 0, PATTERN), month
            )
            store.array(layout).write(first, np.tile(pattern, (TILE // PATTERN,) * 2), month)
            for folder in (path, *(path / overviews.prefix(f) for f in overviews.FACTORS)):
                for tile in others:
                    (link := folder / layout.key(tile, month)).parent.mkdir(exist_ok=True)
                    link.hardlink_to(folder / layout.key(first, month))
    return store


def overview_share_of_a_build() -> float:
    """Of processor time, on local scenes in one zone: the fastest build, so the largest share."""
    files = simulated("one-zone-5120", two_zones=False, **ONE_ZONE)
    write, spent = ShardedArray.write, []

    def counted(array: ShardedArray, *arguments: object) -> None:
        started = time.thread_time()
        write(array, *arguments)  # pyright: ignore[reportArgumentType]
        spent.append((time.thread_time() - started) * array.layout.name.startswith("overviews"))

    started, out = time.process_time(), scratch("overviews.zarr")
    with patch.object(ShardedArray, "write", counted):
        cube.build(region=files.region, year=2019, months="7", catalog=files.catalog, out=out)
    share = sum(spent) / (time.process_time() - started)
    shutil.rmtree(out)
    return share


def main() -> None:
    targets, path = Targets(), scratch("jilin.zarr")
    store = province(path)
    print(f"{store.grid.width:,} x {store.grid.height:,} px, {len(store.tiles())} tiles")
    seconds = json.loads(subprocess.check_output([sys.executable, "-c", SESSION, path]))
    shutil.rmtree(path)
    for name, taken in seconds.items():
        targets.at_most(f"seconds, {name}", taken, 1 if name.endswith("open") else 3)
    targets.at_most("overviews' share of a build", overview_share_of_a_build(), 0.02)
    targets.exit()


if __name__ == "__main__":
    main()
