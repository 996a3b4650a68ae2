"""`cube build` against odc-stac, whole process against whole process, on simulated scenes."""

import argparse
import json
import os
import shutil
import sys
from itertools import product
from pathlib import Path

import geopandas
import numpy as np
import pandas
import rasterio
import shapely
import tifffile
import xarray as xr
from affine import Affine
from common import CUBE_COMMAND, scratch, simulated, timed
from rasterio.warp import transform_bounds
from slow_server import serving
from targets import Targets

from cropcube.cube.simulation import Simulation
from cropcube.cube.store.store import Store

LATENCY_SECONDS = 0.05
PEER_NETWORK_THREADS = 16
ONE_WORKER = "--workers=1", "--tile=4096"


def compare(files: Simulation, catalog: object, peer_threads: int, targets: Targets) -> None:
    ours, theirs = scratch("ours.zarr"), scratch("theirs.zarr")
    for path in files.folder.glob("*/*.tif"):
        path.read_bytes()  # So that neither side pays for the disk.
    our_cost = timed(CUBE_COMMAND, "build", *options(files, catalog, ours))
    manifest = Store.open(ours).manifest
    grid = json.dumps([manifest.shape, manifest.transform, manifest.crs])
    peer = Path(__file__).with_name("peer_build.py")
    their_cost = timed(sys.executable, peer, catalog, theirs, grid, peer_threads)
    print(f"  cropcube {our_cost}; odc-stac {their_cost}")
    targets.at_least("times faster", their_cost.seconds / our_cost.seconds, 4)
    targets.at_most("GB a worker", our_cost.peak_bytes / 1e9 / (os.cpu_count() or 1), 1.5)
    # GDAL's warp errs by up to an eighth of a pixel, so across zones it picks some neighbours.
    least = 0.9 if "two-zones" in files.folder.name else 1
    targets.at_least("share of values within one count", agreement(ours, theirs), least)


def options(files: Simulation, catalog: object, out: Path, months: str = "7,8") -> list[str]:
    values = {
        "region": files.region,
        "year": 2019,
        "months": months,
        "catalog": catalog,
        "out": out,
    }
    return [f"--{name}={value}" for name, value in values.items()]


def agreement(ours: Path, theirs: Path) -> float:
    cube = xr.open_zarr(ours, mask_and_scale=False)
    peer = xr.open_zarr(theirs, mask_and_scale=False, consolidated=False)
    shares = []
    for stack in (cube["optical"], cube["sar"]):
        for number, band in enumerate(stack[stack.dims[1]].values):
            difference = stack[:, number].values.astype(np.int32) - peer[str(band)].values
            shares.append((np.abs(difference) <= 1).mean())
    return float(np.mean(shares))


def needed_bytes(files: Simulation) -> int:
    """Every block of the one-zone scenes touches the region, and is needed if partly clear."""
    total = 0
    for scene in files.folder.glob("S[12]_*"):
        clear = None
        if (scene / "SCL.tif").exists():
            with rasterio.open(scene / "SCL.tif") as classes:
                clear = ~np.isin(classes.read(1), (0, 1, 3, 8, 9, 10, 11))
        for path in scene.glob("*.tif"):
            with tifffile.TiffFile(path) as tiff:
                page = tiff.pages.first
                for (row, column), size in zip(
                    np.ndindex(page.chunked), page.databytecounts, strict=True
                ):
                    if clear is not None and path.stem != "SCL":
                        side = page.tilewidth * len(clear) // page.imagelength
                        size *= clear[row * side :, column * side :][:side, :side].any()
                    total += int(size)
    return total


def tenfold(files: Simulation, side: int) -> Simulation:
    """July's scenes, copied to five by two places."""
    copies = Simulation(files.folder.with_name(f"{files.folder.name}-tenfold"))
    if copies.catalog.exists():
        return copies
    items, places = (
        [],
        [Affine.translation(10 * side * x, -10 * side * y) for x, y in np.ndindex(5, 2)],
    )
    for (number, move), scene in product(enumerate(places), files.folder.glob("S[12]_201907*")):
        folder = shutil.copytree(
            scene, copies.folder / str(number) / scene.name, dirs_exist_ok=True
        )
        item = json.loads((folder / "item.json").read_text())
        for asset in item["assets"].values():
            asset["href"] = str(folder.resolve() / asset["href"])
            with rasterio.open(asset["href"], "r+") as file:
                file.transform = move @ file.transform
                footprint = shapely.box(*transform_bounds(file.crs, 4326, *file.bounds))
        items.append(
            item | {"id": f"{scene.name}_{number}", "geometry": footprint.__geo_interface__}
        )
    region = geopandas.read_file(files.region).geometry
    pandas.concat([region.translate(move.c, move.f) for move in places]).to_file(copies.region)
    copies.catalog.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return copies


def memory(files: Simulation, side: int, targets: Targets) -> None:
    """With one worker and the largest tiles."""
    usual, large = (
        timed(
            CUBE_COMMAND,
            "build",
            *options(each, each.catalog, scratch("ours.zarr"), "7"),
            *ONE_WORKER,
        )
        for each in (files, tenfold(files, side))
    )
    print(f"  one area {usual}; ten times the area {large}")
    targets.at_most("GB a worker", max(usual.peak_bytes, large.peak_bytes) / 1e9, 1.5)
    targets.at_most("times the memory", large.peak_bytes / usual.peak_bytes, 1.2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["own-crs", "two-zones", "http", "memory"])
    parser.add_argument("--side", type=int, default=5120)
    arguments, targets, cores = parser.parse_args(), Targets(), os.cpu_count() or 1
    for case in arguments.cases:
        two_zones = case == "two-zones"
        name = f"{'two-zones' if two_zones else 'one-zone'}-{arguments.side}"
        scenes = {"months": (7, 8), "optical_passes": 8, "radar_passes": 3}
        files = simulated(name, side=arguments.side, two_zones=two_zones, **scenes)
        print(f"Building {arguments.side} px square, {case}:")
        if case == "memory":
            memory(files, arguments.side, targets)
            continue
        if case != "http":
            compare(files, files.catalog, cores, targets)
            continue
        with serving(files.folder, LATENCY_SECONDS) as server:
            catalog = f"{server.url}/catalog.json"
            timed(CUBE_COMMAND, "build", *options(files, catalog, scratch("ours.zarr")))
            fetched = sum(stop - start for _, start, stop in server.sent)
            targets.at_most("bytes fetched over bytes needed", fetched / needed_bytes(files), 1.3)
            compare(files, catalog, PEER_NETWORK_THREADS, targets)
    targets.exit()


if __name__ == "__main__":
    main()
