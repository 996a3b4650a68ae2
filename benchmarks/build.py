"""`cube build` against odc-stac, whole process against whole process, on simulated scenes."""

import argparse
import json
import os
import shutil
import sys
from functools import partial
from itertools import chain, product
from pathlib import Path
from typing import Any

import bottleneck
import geopandas
import numpy as np
import pandas
import rasterio
import shapely
import tifffile
import xarray as xr
from affine import Affine
from common import CUBE_COMMAND, Cost, scratch, simulated, timed
from rasterio.warp import transform_bounds
from scipy import ndimage
from slow_server import serving
from targets import Targets

from cropcube.cube.sensors import NODATA, S2
from cropcube.cube.simulation import Simulation, write_products
from cropcube.cube.store.store import Store

LATENCY_SECONDS = 0.05
SLOW_LINK_LATENCY_SECONDS = 0.1
SLOW_LINK_BYTES_A_SECOND = 50e6
PEER_NETWORK_THREADS = 16
# The largest tile that gives the smaller region neighbours too, whose shared blocks are kept.
# Without the CRS, the larger region would be in the next zone, and so be warped.
ONE_WORKER = ("--workers=1", "--tile=3840", "--crs=EPSG:32651")
MASKED_CLASSES = (0, 1, 3, 8, 9, 10, 11)
CORES = os.cpu_count() or 1

# Each set of scenes: the side of its region in pixels, and how else it is simulated.
SCENES: dict[str, tuple[int, dict[str, Any]]] = {
    "earth-search": (5120, {}),
    "planetary-computer": (4096, {"layout": "planetary-computer"}),
    "two-zones": (4096, {"two_zones": True}),
    "jpeg-2000": (3072, {"optical_passes": 4, "radar_passes": 0}),
}


def build(
    files: Simulation, out: Path, *others: str, catalog: object = None, months: str = "7,8"
) -> Cost:
    for path in chain(files.folder.glob("*/*.tif"), files.folder.rglob("*.jp2")):
        path.read_bytes()  # So that neither this nor the peer pays for the disk.
    usual = options(files, catalog or files.catalog, out, months)
    return timed(CUBE_COMMAND, "build", *usual, *others)


def compare(
    files: Simulation,
    targets: Targets,
    times_faster: float,
    ours: Path,
    our_cost: Cost,
    catalog: object = None,
    threads: int = CORES,
) -> None:
    """Run the peer on the grid and months of the cube `ours`."""
    theirs = scratch("theirs.zarr")
    manifest = Store.open(ours).manifest
    job = json.dumps([manifest.shape, manifest.transform, manifest.crs, manifest.periods])
    peer = Path(__file__).with_name("peer_build.py")
    their_cost = timed(sys.executable, peer, catalog or files.catalog, theirs, job, threads)
    print(f"  cropcube {our_cost}; odc-stac {their_cost}")
    targets.at_least("times faster", their_cost.seconds / our_cost.seconds, times_faster)
    targets.at_most("GB a worker", our_cost.peak_bytes / 1e9 / CORES, 1.5)
    # GDAL's warp errs by up to an eighth of a pixel, so across zones it picks some neighbours.
    least = 0.9 if "two-zones" in files.folder.name else 1
    targets.at_least("share of values within one count", agreement(ours, theirs), least)


def from_disk(files: Simulation, targets: Targets, times_faster: float, runs: int = 1) -> None:
    for _ in range(runs):
        ours = scratch("ours.zarr")
        compare(files, targets, times_faster, ours, build(files, ours))


def options(files: Simulation, catalog: object, out: Path, months: str) -> list[str]:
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


def needed_bytes(files: Simulation, month: str = "") -> int:
    """Every block of the one-zone scenes touches the region, and is needed if partly clear."""
    total = 0
    for scene in files.folder.glob(f"S[12]_2019{month}*"):
        clear = None
        if (scene / "SCL.tif").exists():
            with rasterio.open(scene / "SCL.tif") as classes:
                clear = ~np.isin(classes.read(1), MASKED_CLASSES)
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


def tenfold(files: Simulation) -> Simulation:
    """July's scenes, copied to five by two places."""
    copies = Simulation(files.folder.with_name(f"{files.folder.name}-tenfold"))
    if copies.catalog.exists():
        return copies
    items = []
    region = geopandas.read_file(files.region).geometry
    west, _, east, _ = region.total_bounds
    places = [Affine.translation(*(east - west) * np.array([x, -y])) for x, y in np.ndindex(5, 2)]
    for (number, move), scene in product(enumerate(places), files.folder.glob("S[12]_201907*")):
        folder = shutil.copytree(
            scene, copies.folder / str(number) / scene.name, dirs_exist_ok=True
        )
        item = json.loads((folder / "item.json").read_text())
        for asset in item["assets"].values():
            asset["href"] = str(folder.resolve() / asset["href"])
            with rasterio.open(asset["href"], "r+", IGNORE_COG_LAYOUT_BREAK=True) as file:
                file.transform = move @ file.transform
                footprint = shapely.box(*transform_bounds(file.crs, 4326, *file.bounds))
        items.append(
            item | {"id": f"{scene.name}_{number}", "geometry": footprint.__geo_interface__}
        )
    pandas.concat([region.translate(move.c, move.f) for move in places]).to_file(copies.region)
    copies.catalog.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return copies


def memory(files: Simulation, targets: Targets) -> None:
    """With one worker, on July."""
    usual, large = (
        timed(
            CUBE_COMMAND,
            "build",
            *options(each, each.catalog, scratch("ours.zarr"), "7"),
            *ONE_WORKER,
        )
        for each in (files, tenfold(files))
    )
    print(f"  one area {usual}; ten times the area {large}")
    targets.at_most("GB a worker", max(usual.peak_bytes, large.peak_bytes) / 1e9, 1.5)
    targets.at_most("times the memory", large.peak_bytes / usual.peak_bytes, 1.2)


def over_http(files: Simulation, targets: Targets) -> None:
    """July alone, since the peer is slow."""
    ours = scratch("ours.zarr")
    with serving(files.folder, LATENCY_SECONDS) as server:
        catalog = f"{server.url}/catalog.json"
        cost = build(files, ours, catalog=catalog, months="7")
        share = server.bytes_sent / needed_bytes(files, "07")
        targets.at_most("bytes fetched over bytes needed", share, 1.3)
        compare(files, targets, 4, ours, cost, catalog, PEER_NETWORK_THREADS)


def over_a_slow_link(files: Simulation, targets: Targets) -> None:
    """The link's use counts from the first answer to the last. Then the same build at 20 m."""
    fine = scratch("ours.zarr")
    with serving(files.folder, SLOW_LINK_LATENCY_SECONDS, SLOW_LINK_BYTES_A_SECOND) as server:
        cost = build(files, fine, catalog=f"{server.url}/catalog.json")
    fetched = server.bytes_sent
    capacity = (server.times[-1] - server.times[0]) * SLOW_LINK_BYTES_A_SECOND
    print(f"  cropcube {cost}, for {fetched / 1e6:.0f} MB")
    targets.at_least("share of the link in use", fetched / capacity, 0.85)
    targets.at_most("bytes fetched over bytes needed", fetched / needed_bytes(files), 1.3)
    local = scratch("local.zarr")
    build(files, local)
    is_same = xr.open_zarr(fine).equals(xr.open_zarr(local))
    targets.at_least("equals the build from disk", is_same, 1)

    coarse = scratch("coarse.zarr")
    with serving(files.folder, 0) as server:
        build(files, coarse, "--resolution=20", catalog=f"{server.url}/catalog.json")
    targets.at_most("bytes at 20 m over bytes at 10 m", server.bytes_sent / fetched, 0.5)
    targets.at_least("share of values within one count", coarse_agreement(files, coarse), 1)


def coarse_agreement(files: Simulation, ours: Path) -> float:
    """July's red, against GDAL's overviews with each cloud widened by three pixels."""
    cube = xr.open_zarr(ours, mask_and_scale=False)
    layers = []
    for scene in files.folder.glob("S2_201907*"):
        with (
            rasterio.open(scene / "B04.tif", overview_level=0) as red,
            rasterio.open(scene / "SCL.tif") as classes,
        ):
            near_cloud = ndimage.maximum_filter(np.isin(classes.read(1), MASKED_CLASSES), 7)
            layer = np.where(near_cloud | (red.read(1) == 0), np.nan, red.read(1))
            top, left = red.index(float(cube.x[0]), float(cube.y[0]))
        properties = json.loads((scene / "item.json").read_text())["properties"]
        offset = 1000 if properties["s2:processing_baseline"] >= "04.00" else 0
        layers.append(layer[top : top + cube.y.size, left : left + cube.x.size] - offset)
    expected = np.nan_to_num(bottleneck.nanmedian(np.array(layers), 0), nan=NODATA)
    return float(np.mean(np.abs(cube.optical.sel(band="B04")[0].values - expected) <= 1))


def from_jpeg_2000(files: Simulation, targets: Targets) -> None:
    """cropcube reads the SAFE products, and odc-stac a catalog of their files. July alone."""
    products, catalog = as_products(files)
    ours = scratch("ours.zarr")
    cost = build(files, ours, catalog=products, months="7")
    compare(files, targets, 1.3, ours, cost, catalog)


def as_products(files: Simulation) -> tuple[Path, Path]:
    """The folder of SAFE products, and a catalog of their files."""
    products = files.folder / "products"
    catalog = files.folder / "jpeg-2000.json"
    if not catalog.exists():
        links = []
        for item in write_products(files, products):
            (files.folder / f"{item['id']}.json").write_text(json.dumps(item))
            links.append({"rel": "item", "href": f"./{item['id']}.json"})
        catalog.write_text(json.dumps(json.loads(files.catalog.read_text()) | {"links": links}))
    return products, catalog


def scenes(name: str, side: int | None) -> Simulation:
    usual_side, own = SCENES[name]
    side = side or usual_side
    shared = {"months": (7, 8), "optical_passes": 8, "radar_passes": 3, "two_zones": False}
    return simulated(f"{name}-{side}", side=side, bands=S2.bands, **shared | own)


# Each case: its scenes, and what is done with them.
CASES = {
    "predictor-2": ("earth-search", partial(from_disk, times_faster=4.5, runs=3)),
    "planetary-computer": ("planetary-computer", partial(from_disk, times_faster=7)),
    "two-zones": ("two-zones", partial(from_disk, times_faster=4)),
    "http": ("planetary-computer", over_http),
    "slow-link": ("planetary-computer", over_a_slow_link),
    "jpeg-2000": ("jpeg-2000", from_jpeg_2000),
    "memory": ("planetary-computer", memory),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=f"of {', '.join(CASES)}")
    parser.add_argument("--side", type=int, help="in place of each case's own")
    arguments = parser.parse_args()
    targets = Targets()
    for case in arguments.cases:
        name, run = CASES[case]
        files = scenes(name, arguments.side)
        print(f"{case}, from {files.folder.name}:", flush=True)
        run(files, targets)
    targets.exit()


if __name__ == "__main__":
    main()
