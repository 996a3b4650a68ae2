"""Jilin on 100 simulated workers: the build's composites, and MAOSTFNet's map with its COGs.

Each tile waits as long as a real one takes on one core here. Perfect scaling is the sum of the
waits over the number of workers. The build is timed from the assigned scenes to the finished cube,
without the catalog's search and the scenes' checks; its scenes are local, eight optical and three
radar acquisitions a month. The prediction is the whole command, with its export already kept.
"""

import argparse
import logging
import multiprocessing
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import rasterio
from common import labelled_cube, scratch, simulated
from distributed import Client
from predict import trained
from simulated_workers import FIRST_TILE, RealTiles, WaitingSource, serve, time_real_tiles
from targets import Targets

from cropcube import evaluation
from cropcube.cube.building.writer import CubeWriter
from cropcube.cube.common.runner import Runner
from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.cog_blocks import TILE
from cropcube.cube.geo.grid import grid_for, in_pixels
from cropcube.cube.geo.projection import LON_LAT
from cropcube.cube.geo.region import find_region
from cropcube.cube.sensors import S1, S2
from cropcube.cube.store.store import Store, claim_cube

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

ACQUISITIONS = {S2.name: 8, S1.name: 3}
THREADS_A_MACHINE = 4
PREDICTED_SIDE = 1024
SPAWN = multiprocessing.get_context("spawn")


@contextmanager
def cluster(workers: int, real: RealTiles) -> Iterator[str]:
    from processes import free_port, running

    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    machines = workers // THREADS_A_MACHINE
    with ExitStack() as held:
        held.enter_context(running("dask", "scheduler", "--port", port, *options, port=port))
        for share in (machines // 2, machines - machines // 2):
            process = SPAWN.Process(target=serve, args=(address, share, THREADS_A_MACHINE, real))
            process.start()
            held.callback(process.kill)
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(machines, timeout=300)
        yield address


def measure(title: str, work: Callable[[], float], workers: int, targets: Targets) -> None:
    """`work` returns the seconds that its tiles waited."""
    client = psutil.Process()
    memory = []
    started = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        waited = pool.submit(work)
        while not wait([waited], 0.1).done:
            memory.append(client.memory_info().rss / 1e9)
    seconds = time.perf_counter() - started
    perfect = waited.result() / workers
    later = memory[len(memory) // 4 :]
    print(f"{title}: {seconds:.1f} s, where {perfect:.1f} s is perfect; {max(memory):.2f} GB")
    targets.at_least("share of perfect scaling", perfect / seconds, 0.8)
    targets.at_most(
        "GB that the client grew by after the first quarter", max(later) - later[0], 0.1
    )


def build(out: Path, region: str, pattern: Store, real: RealTiles, scheduler: str) -> float:
    outline = find_region(region).outline
    grid = grid_for(outline)
    place = {"crs": str(grid.crs), "transform": grid.transform[:6], "shape": grid.shape.yx}
    unbuilt = {"labels": {}, "splits": {}, "inventories": {}, "coverage": (), "complete": False}
    wanted = pattern.manifest.changed(**place, **unbuilt)
    with claim_cube(out) as claim, Runner(scheduler=scheduler) as runner:
        outline = in_pixels(outline, LON_LAT, grid)
        writer = CubeWriter(storage_at(out), wanted, outline, overwrite=False)
        sources = {}
        for part in writer.parts:
            names = [f"{part.period}-{number}" for number in range(ACQUISITIONS[part.sensor])]
            pixels = writer.store.region_in(part.tile).area
            sources[part] = WaitingSource(names, pixels * real.composite[part.sensor])
        claim.require_space = lambda needed_bytes: None  # The shards are links.
        writer.write(claim, sources, {}, pattern, runner)
    return sum(source.seconds for source in sources.values())


def predict(run: Path, cube: Path, out: Path, real: RealTiles, scheduler: str) -> float:
    evaluation.predict(run, cube, out=out, tile=PREDICTED_SIDE, scheduler=scheduler)
    store = Store.open(cube)
    predicted = sum(tile.pixels for tile in store.tiles(PREDICTED_SIDE))
    compressed = sum(tile.pixels for tile in store.tiles(TILE))
    return predicted * real.predict + compressed * real.compress


def tiles_that_differ(out: Path, real: Path, cube: Path) -> int:
    """Of every tenth tile, as GDAL reads it, from the real one that it repeats."""
    with rasterio.open(real) as file:
        expected = file.read(1)[FIRST_TILE.slices]
    differing = 0
    with rasterio.open(out) as file:
        for tile in Store.open(cube).tiles(TILE)[::10]:
            found = file.read(1, window=((tile.top, tile.bottom), (tile.left, tile.right)))
            differing += (found != expected[: len(found), : found.shape[1]]).any()
    return differing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=100, help=f"{THREADS_A_MACHINE} a machine")
    parser.add_argument("--region", default="jilin", help="a smaller one makes a quick trial")
    options = parser.parse_args()
    os.environ["DASK_LOGGING__DISTRIBUTED"] = logging.getLevelName(logging.ERROR)
    # A hundred profilers in a few processes would take the two cores for themselves.
    os.environ["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"
    pattern = labelled_cube(4096)
    run = trained(pattern, "maostfnet")
    passes = {"optical_passes": ACQUISITIONS[S2.name], "radar_passes": ACQUISITIONS[S1.name]}
    month = {"months": (7,), "bands": S2.bands, "two_zones": False, "layout": "planetary-computer"}
    scenes = simulated("month-2048", side=2048, **passes, **month)
    folder = scratch("scaling")
    folder.mkdir()
    with ProcessPoolExecutor(1, SPAWN) as apart:  # Its memory is not the client's.
        real = apart.submit(time_real_tiles, scenes, run, pattern, folder).result()
    composites = " and ".join(f"{4096**2 * each:.1f}" for each in real.composite.values())
    print(f"Real composites of 4096 px take {composites} s.")
    print(f"A real tile takes {PREDICTED_SIDE**2 * real.predict:.1f} s in {real.precision}.")

    targets = Targets()
    cube = folder / "cube.zarr"
    out = folder / "map.tif"
    with cluster(options.workers, real) as scheduler:
        steps = {
            "Build": lambda: build(cube, options.region, Store.open(pattern), real, scheduler),
            "Prediction": lambda: predict(run, cube, out, real, scheduler),
        }
        for title, work in steps.items():
            measure(title, work, options.workers, targets)
    size = sum(file.stat().st_size for file in folder.glob("map*.tif"))
    print(f"The COGs hold {size / 1e9:.2f} GB.")
    targets.at_most("tiles that differ", tiles_that_differ(out, folder / "real.tif", cube), 0)
    shutil.rmtree(folder)
    targets.exit()


if __name__ == "__main__":
    main()
