"""Opening and drawing a cube of Jilin's extent, and what overviews add to a build.

The cube is simulated cheaply: one tile is written, and hard-linked into the place of every other.
Opening and drawing do all their usual work, but find every file in the system's cache.
"""

import json
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any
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
from cropcube.cube.store import schema
from cropcube.cube.store.inventory import Inventory, content_hash, encode_inventory, inventory_key
from cropcube.cube.store.layout import Layout, reduced_window
from cropcube.cube.store.shards import ShardedArray
from cropcube.cube.store.store import Store

TILE = 4096
PATTERN = 512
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
    small = Store.open(labelled_cube(PATTERN))
    outline = find_region("jilin").outline
    grid = grid_for(outline)
    place = {"crs": str(grid.crs), "transform": grid.transform[:6], "shape": grid.shape.yx}
    manifest = small.manifest.changed(**place, tile=TILE, splits={}, inventories={})
    store = Store(storage_at(path), manifest)
    store.create(in_pixels(outline, LON_LAT, grid))
    hashes = {}
    for source, layout in zip(schema.arrays(small.manifest), schema.arrays(manifest), strict=False):
        assert source.name == layout.name
        seals = {}
        for period in range(layout.times) if layout.times else [None]:
            pattern = small.array(source).read(Window.square(0, 0, PATTERN), period)
            seals |= write_everywhere(
                store, layout, np.tile(pattern, (TILE // PATTERN,) * 2), period
            )
        inventory = encode_inventory(seals)
        store.storage.put(inventory_key(layout), inventory)
        hashes[layout.name] = content_hash(inventory)
    store.save(store.manifest.changed(inventories=hashes))
    return store


def write_everywhere(
    store: Store, layout: Layout, pixels: np.ndarray, period: int | None
) -> Inventory:
    """Write one tile, and link it and its overviews into the place of every other."""
    folder = Path(store.location)
    first, *others = store.tiles()
    seals = store.array(layout).write(first, pixels, period)
    for level, tile in product(layout.levels(), others):
        original = level.key(reduced_window(first, level.factor), period)
        link = level.key(reduced_window(tile, level.factor), period)
        (folder / link).parent.mkdir(exist_ok=True)
        (folder / link).hardlink_to(folder / original)
        seals[link] = seals[original]
    return seals


def overview_share_of_a_build() -> float:
    """Of processor time, on local scenes in one zone: the fastest build, so the largest share."""
    files = simulated("one-zone-5120", two_zones=False, **ONE_ZONE)
    write = ShardedArray.write
    spent = []

    def counted(array: ShardedArray, *arguments: Any) -> Inventory:
        started = time.thread_time()
        seals = write(array, *arguments)
        if array.layout.factor > 1:
            spent.append(time.thread_time() - started)
        return seals

    out = scratch("overviews.zarr")
    started = time.process_time()
    with patch.object(ShardedArray, "write", counted):
        cube.build(region=files.region, year=2019, months="7", catalog=files.catalog, out=out)
    share = sum(spent) / (time.process_time() - started)
    shutil.rmtree(out)
    return share


def main() -> None:
    targets = Targets()
    path = scratch("jilin.zarr")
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
