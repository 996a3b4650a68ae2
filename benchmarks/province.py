"""Jilin at its true size, simulated: a build's plan, and a map's export, scores and areas."""

import json
import sys
from pathlib import Path

import numpy as np
import rasterio
import shapely
from common import CUBE_COMMAND, DATA, scratch, simulated, timed
from targets import Targets

from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.grid import grid_for, in_pixels, outside
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.window import Window
from cropcube.cube.legend import NO_LABEL, Legend
from cropcube.cube.sensors import S2
from cropcube.cube.simulation.landscape import CLASSES
from cropcube.cube.store.manifest import LabelSource, Manifest
from cropcube.cube.store.store import Store

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

TILE, ITEMS = 4096, 6000
CUBE, MAP = DATA / "scratch" / "jilin" / "cube.zarr", DATA / "scratch" / "jilin" / "map.tif"


def planning(targets: Targets) -> None:
    """Against an API on loopback, whose items are about as large as Planetary Computer's."""
    from stand_in import StandIn

    server, random = StandIn(), np.random.default_rng(0)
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


def pattern(name: str) -> np.ndarray:
    """One tile of simulated fields, which every tile repeats."""
    files = simulated(
        f"season-{TILE}", side=TILE, optical_passes=2, radar_passes=1, two_zones=False
    )
    with rasterio.open(files.labels(name)) as file:
        return file.read(1)[24 : 24 + TILE, 24 : 24 + TILE] - 1


def cut(pixels: np.ndarray, store: Store, tile: Window) -> np.ndarray:
    pixels = pixels[..., : tile.shape[0], : tile.shape[1]]
    beyond = outside(store.outline, tile)
    return pixels if beyond is None else np.where(beyond, np.uint8(NO_LABEL), pixels)


def make_cube() -> np.ndarray:
    """A cube with labels and no imagery. Returns the confusion matrix that the map must give."""
    outline = find_region("jilin").outline
    grid = grid_for(outline)
    labels = LabelSource(classes=CLASSES, pixels=(), source="simulated", codes={}, fingerprint="")
    place = {"crs": str(grid.crs), "transform": grid.transform[:6], "shape": grid.shape.yx}
    content = {"months": ("2019-07",), "sensors": ("s2",), "labels": {"truth": labels}}
    manifest = Manifest(
        **place, **content, tile=TILE, sar_convention=None, settings={}, complete=True
    )
    store = Store(storage_at(CUBE), manifest)
    store.create(in_pixels(outline, "EPSG:4326", grid))
    truth, expected = pattern("truth"), np.zeros(16, int)
    pairs = truth * 4 + pattern("primary")
    for tile in store.tiles():
        store.labels("truth").write(tile, cut(truth, store, tile))
        inside = cut(pairs, store, tile)
        expected += [np.count_nonzero(inside == pair) for pair in range(16)]
    return expected.reshape(4, 4)


def export() -> None:
    """What `cube predict` does once its tiles are predicted."""
    from cropcube.evaluation.class_map import Provenance
    from cropcube.evaluation.prediction.products import Products
    from cropcube.evaluation.prediction.scratch import Scratch

    store, classes = Store.open(CUBE), pattern("primary")
    layers = np.stack(
        [classes, np.random.default_rng(0).integers(90, 100, classes.shape, np.uint8)]
    )
    blank = dict.fromkeys(("fingerprint", "model", "split", "split_fingerprint", "precision"), "")
    provenance = Provenance(months=("2019-07",), labels=("truth",), **blank)
    with Scratch.beside(MAP, "", store.manifest.shape, TILE, 2, False) as tiles:
        for tile in store.tiles():
            tiles.write(tile, cut(layers, store, tile))
        Products(store, tiles, Legend(CLASSES), provenance, None, 1).write(MAP, False)


def main() -> None:
    targets = Targets()
    planning(targets)
    scratch("jilin")
    expected = make_cube()
    print(f"{expected.sum():,} pixels")
    results = {}
    for name, command in {
        "export": (sys.executable, __file__, "export"),
        "evaluate": (CUBE_COMMAND, "evaluate", MAP, CUBE, "--subset", "all", "--json"),
        "area": (CUBE_COMMAND, "area", MAP, "--json"),
        "split": (CUBE_COMMAND, "split", CUBE),
        "labels": (CUBE_COMMAND, "labels", CUBE, "map", MAP),
    }.items():
        results[name] = timed(*command)
        print(f"{name}: {results[name]}")
        targets.at_most("GB", results[name].peak_bytes / 1e9, 2)
    targets.at_most("seconds for the matrix", results["evaluate"].seconds, 60)
    wrong = np.abs(json.loads(results["evaluate"].output)["confusion"] - expected).sum()
    targets.at_most("pixels miscounted", wrong, 0)
    targets.exit()


if __name__ == "__main__":
    export() if sys.argv[1:] == ["export"] else main()
