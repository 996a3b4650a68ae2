"""`cube build` against odc-stac, whole process against whole process, on simulated scenes."""

import argparse
import json
import os
import shutil
import sys
from functools import partial
from itertools import chain, product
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

from cropcube.cube.sensors import S2
from cropcube.cube.simulation import Simulation, write_products
from cropcube.cube.store.store import Store

CASES = ("own-crs", "planetary-computer", "two-zones", "http", "slow-link", "jpeg-2000", "memory")
LATENCY_SECONDS = 0.05
SLOW_LINK_LATENCY_SECONDS = 0.1
SLOW_LINK_BYTES_A_SECOND = 50e6
PEER_NETWORK_THREADS = 16
ONE_WORKER = ("--workers=1", "--tile=4096")
CORES = os.cpu_count() or 1


def compare(
    files: Simulation,
    targets: Targets,
    times_faster: float,
    catalog: object = None,
    peer_catalog: object = None,
    peer_threads: int = CORES,
) -> None:
    ours = scratch("ours.zarr")
    theirs = scratch("theirs.zarr")
    catalog = catalog or files.catalog
    for path in chain(files.folder.glob("*/*.tif"), files.folder.rglob("*.jp2")):
        path.read_bytes()  # So that neither side pays for the disk.
    our_cost = timed(CUBE_COMMAND, "build", *options(files, catalog, ours))
    manifest = Store.open(ours).manifest
    grid = json.dumps([manifest.shape, manifest.transform, manifest.crs])
    peer = Path(__file__).with_name("peer_build.py")
    their_cost = timed(sys.executable, peer, peer_catalog or catalog, theirs, grid, peer_threads)
    print(f"  cropcube {our_cost}; odc-stac {their_cost}")
    targets.at_least("times faster", their_cost.seconds / our_cost.seconds, times_faster)
    targets.at_most("GB a worker", our_cost.peak_bytes / 1e9 / CORES, 1.5)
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
    for stack in (cube[name] for name in ("optical", "sar") if name in cube):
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
    items = []
    places = [Affine.translation(10 * side * x, -10 * side * y) for x, y in np.ndindex(5, 2)]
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


def over_http(files: Simulation, targets: Targets) -> None:
    with serving(files.folder, LATENCY_SECONDS) as server:
        catalog = f"{server.url}/catalog.json"
        timed(CUBE_COMMAND, "build", *options(files, catalog, scratch("ours.zarr")))
        fetched = sum(stop - start for _, start, stop in server.sent)
        targets.at_most("bytes fetched over bytes needed", fetched / needed_bytes(files), 1.3)
        compare(files, targets, 4, catalog, peer_threads=PEER_NETWORK_THREADS)


def over_a_slow_link(files: Simulation, targets: Targets) -> None:
    """From the first answer to the last."""
    with serving(files.folder, SLOW_LINK_LATENCY_SECONDS, SLOW_LINK_BYTES_A_SECOND) as server:
        catalog = f"{server.url}/catalog.json"
        cost = timed(CUBE_COMMAND, "build", *options(files, catalog, scratch("ours.zarr")))
    fetched = sum(stop - start for _, start, stop in server.sent)
    capacity = (server.times[-1] - server.times[0]) * SLOW_LINK_BYTES_A_SECOND
    print(f"  cropcube {cost}, for {fetched / 1e6:.0f} MB")
    targets.at_least("share of the link in use", fetched / capacity, 0.85)


def from_jpeg_2000(files: Simulation, targets: Targets) -> None:
    """cropcube reads the SAFE products, and odc-stac a catalog of their files."""
    products = files.folder / "products"
    catalog = files.folder / "jpeg-2000.json"
    if not catalog.exists():
        links = []
        for item in write_products(files, products):
            (files.folder / f"{item['id']}.json").write_text(json.dumps(item))
            links.append({"rel": "item", "href": f"./{item['id']}.json"})
        catalog.write_text(json.dumps(json.loads(files.catalog.read_text()) | {"links": links}))
    compare(files, targets, 1.3, products, catalog)


def scenes_for(case: str, side: int) -> Simulation:
    name = case if case in ("two-zones", "planetary-computer", "jpeg-2000") else "one-zone"
    return simulated(
        f"{name}-{side}",
        side=side,
        bands=S2.bands,
        months=(7, 8),
        optical_passes=4 if case == "jpeg-2000" else 8,
        radar_passes=0 if case == "jpeg-2000" else 3,
        two_zones=case == "two-zones",
        layout=case if case == "planetary-computer" else "earth-search",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--side", type=int, default=5120)
    arguments = parser.parse_args()
    targets = Targets()
    runs = {
        "own-crs": partial(compare, times_faster=4.5),
        "planetary-computer": partial(compare, times_faster=7),
        "two-zones": partial(compare, times_faster=4),
        "http": over_http,
        "slow-link": over_a_slow_link,
        "jpeg-2000": from_jpeg_2000,
        "memory": lambda files, targets: memory(files, arguments.side, targets),
    }
    for case in arguments.cases:
        files = scenes_for(case, arguments.side)
        print(f"Building {arguments.side} px square, {case}:")
        runs[case](files, targets)
    targets.exit()


if __name__ == "__main__":
    main()
