"""Jilin at its true size: a build's plan, and training, a map, its scores and its areas.

The cube is simulated, and every tile of it is a link to the same one, so reading it costs no disk.
"""

import argparse
import json
import os
import sys
from pathlib import Path

import numpy as np
import rasterio
import shapely
from common import CUBE_COMMAND, labelled_cube, scratch, timed
from targets import Targets

from cropcube.cube.common.runner import Runner
from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.grid import grid_for, in_pixels, outside
from cropcube.cube.geo.projection import LON_LAT
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.window import Window
from cropcube.cube.legend import NO_LABEL
from cropcube.cube.sensors import S2
from cropcube.cube.store import schema
from cropcube.cube.store.classes import write_labels
from cropcube.cube.store.inventory import content_hash, encode_inventory, inventory_key
from cropcube.cube.store.records import Part
from cropcube.cube.store.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

ITEMS = 6000
LABELS = "primary"


def planning(targets: Targets) -> None:
    """Against an API on loopback, whose items are about as large as Planetary Computer's."""
    from stand_in import StandIn

    server = StandIn()
    random = np.random.default_rng(0)
    outline = find_region("jilin").outline
    centres = shapely.points(random.uniform((121, 40), (132, 47), (5 * ITEMS, 2)))
    for number, centre in enumerate(centres[shapely.intersects(outline, centres)][:ITEMS]):
        radar = number % 5 == 0
        keys = ("vv", "vh") if radar else (*S2.bands, "SCL", *"abcdefghijklmno")
        time = f"2019-{6 + number % 4:02}-{1 + random.integers(30):02}T02:30:00Z"
        footprint = centre.buffer(1.2 if radar else 0.6, cap_style="square").segmentize(0.5)
        server.items.append(
            {
                "id": str(number),
                "collection": "sentinel-1-rtc" if radar else "sentinel-2-l2a",
                "geometry": footprint.__geo_interface__,
                "properties": {"datetime": time, "sat:orbit_state": "descending"},
                "assets": {k: {"href": f"{number}/{k}.tif", "title": "x" * 600} for k in keys},
            }
        )
    options = "--region", "jilin", "--year", 2019, "--catalog", server.url, "--dry-run"
    cost = timed(CUBE_COMMAND, "build", *options, "--out", scratch("planned.zarr"))
    print(f"Planning with {len(server.items):,} items: {cost}")
    targets.at_most("seconds", cost.seconds, 30)


def linked_cube(path: Path, pattern: Store, region: str) -> None:
    """Imagery that repeats the pattern's first tile. Tiles on the border are not masked."""
    outline = find_region(region).outline
    grid = grid_for(outline)
    place = {"crs": str(grid.crs), "transform": grid.transform[:6], "shape": grid.shape.yx}
    manifest = pattern.manifest.changed(**place, labels={}, splits={}, inventories={})
    store = Store(storage_at(path), manifest)
    store.create(in_pixels(outline, LON_LAT, grid))
    first_tile = pattern.tiles()[0]
    inventories = {layout: {} for layout in schema.arrays(manifest)}
    for part in store.parts():
        originals = Part(part.sensor, part.period, first_tile).shard_keys(pattern.manifest)
        for (original, level), key in zip(
            originals.items(), part.shard_keys(manifest), strict=True
        ):
            seal = pattern.inventory(level).get(original)
            if seal:
                (path / key).parent.mkdir(parents=True, exist_ok=True)
                os.link(Path(pattern.location, original), path / key)
                layout = next(each for each in inventories if each.name == level.name)
                inventories[layout][key] = seal
    hashes = {}
    for layout, inventory in inventories.items():
        content = encode_inventory(inventory)
        store.storage.put(inventory_key(layout), content)
        hashes[layout.name] = content_hash(content)
    store.save(store.manifest.changed(inventories=hashes))

    classes = pattern.labels(LABELS).read(first_tile)
    source = pattern.manifest.labels[LABELS]
    repeats = store.outline.area / first_tile.pixels
    source = source.model_copy(update={"pixels": tuple(round(n * repeats) for n in source.pixels)})
    with Store.edit(path) as store, Runner() as runner:
        write_labels(store, LABELS, source, runner, repeated_labels, (store, classes))


def repeated_labels(shared: tuple[Store, np.ndarray], tile: Window, _: None = None) -> np.ndarray:
    store, classes = shared
    classes = classes[: tile.shape[0], : tile.shape[1]]
    beyond = outside(store.outline, tile)
    return classes if beyond is None else np.where(beyond, np.uint8(NO_LABEL), classes)


def confusion(store: Store, pattern: Store, map_path: Path) -> np.ndarray:
    """From GDAL and NumPy alone."""
    classes = pattern.labels(LABELS).read(pattern.tiles()[0])
    counts = np.zeros(1 << 16, int)
    with rasterio.open(map_path) as file:
        for tile in store.tiles():
            mapped = file.read(1, window=((tile.top, tile.bottom), (tile.left, tile.right)))
            pairs = repeated_labels((store, classes), tile).astype(np.uint16) << 8 | mapped
            counts += np.bincount(pairs.ravel(), minlength=len(counts))
    size = len(store.manifest.labels[LABELS].classes)
    return counts.reshape(256, 256)[:size, :size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--region", default="jilin", help="a smaller one makes a quick trial")
    parser.add_argument("--side", type=int, default=4096, help="of the tile that is repeated")
    options = parser.parse_args()
    targets = Targets()
    if options.region == "jilin":
        planning(targets)
    folder = scratch("province")
    cube = folder / "cube.zarr"
    run = folder / "run"
    map_path = folder / "map.tif"
    pattern = Store.open(labelled_cube(options.side))
    linked_cube(cube, pattern, options.region)
    store = Store.open(cube)
    print(f"{store.outline.area:,.0f} pixels")

    costs = {}
    for name, arguments in {
        "split": (cube,),
        "train": (cube, "--out", run),
        "predict": (run, cube, "--out", map_path),
        "evaluate": (map_path, cube, "--subset", "all", "--json"),
        "area": (map_path, "--json"),
        "labels": (cube, "map", map_path),
    }.items():
        costs[name] = timed(CUBE_COMMAND, name, *arguments)
        print(f"{name}: {costs[name]}")
        allowed = (os.cpu_count() or 1) if name == "predict" else 2
        targets.at_most("GB", costs[name].peak_bytes / 1e9, allowed)
    targets.at_most("minutes to train", costs["train"].seconds / 60, 10)
    targets.at_most("minutes to predict", costs["predict"].seconds / 60, 15)
    targets.at_most("seconds for the matrix", costs["evaluate"].seconds, 60)
    scores = json.loads(costs["evaluate"].output)
    wrong = np.abs(scores["confusion"] - confusion(store, pattern, map_path)).sum()
    targets.at_most("pixels miscounted", wrong, 0)
    # The simulated labels are noisy, but a map that is misplaced would agree far less.
    targets.at_least("agreement with the labels", scores["oa"], 0.7)
    targets.exit()


if __name__ == "__main__":
    main()
