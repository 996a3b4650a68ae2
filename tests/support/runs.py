"""Runs and maps that cost no training."""

import numpy as np
import rasterio
import torch
from affine import Affine
from archive import NORTH, WEST, Archive, pixel_box, write_raster, write_shapes

from cropcube import cube, models
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.models.bundle import save_run

PAPER_NETWORKS = [name for name in models.NAMES if name not in ("compact", "forest")]
RADAR_POWER = {"rice": 0.02, "maize": 0.08, "other": 0.3}


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def read(path):
    with rasterio.open(path) as file:
        return file.read().squeeze()


def whole_input(run, path):
    store = Store.open(path)
    counts = store.read_bands(Window.whole(store.manifest.shape), store.periods(run.card.months))
    return run.standardise(*(torch.from_numpy(each[None]) for each in counts))


def untrained(trained_run, path, folder, model, **options):
    """Random weights, with batch norm fitted to the cube so that every class is predicted."""
    torch.manual_seed(0)
    trained = models.load(trained_run)
    card = trained.card.model_copy(update={"model": model, "options": {"width": 8} | options})
    run = trained.of(card)
    for module in run.network.train().modules():
        module.momentum = 1
    with torch.no_grad():
        run.network(whole_input(run, path)[..., :64, :64])
    save_run(folder, card, run.network.state_dict())
    return folder


def write_map(path, classes, names, *placement):
    with rasterio.open(write_raster(path, np.uint8(classes), *placement, nodata=255), "r+") as file:
        file.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(names)})
    return path


def radar_cube(folder, *, names=("rice", "maize"), seed=0, left=0, days=("07-05",), **build):
    """64 px of 8 px fields, whose class shows in their backscatter, with the labels `crops`.

    `left` moves it east by that many pixels.
    """
    archive = Archive(folder, side=64)
    crops = np.random.default_rng(seed).integers(len(names), size=(8, 8))
    classes = np.kron(crops, np.ones((8, 8), int))
    power = np.array([RADAR_POWER[name] for name in names])[classes]
    orbit = {"sat:orbit_state": build.pop("orbit", "descending")}
    for day in days:
        archive.radar(day, power, left=left, **orbit)
    region = write_shapes(folder / "moved.gpkg", [pixel_box(0, left, 64, left + 64)])
    path = archive.build(region=region, **build)
    transform = Affine(10, 0, WEST + 10 * left, 0, -10, NORTH)
    labels = write_raster(folder / "crops.tif", np.uint8(classes + 1), transform)
    cube.labels(path, "crops", labels, codes=dict(enumerate(names, 1)))
    return path
