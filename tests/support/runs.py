"""Runs and maps that cost no training."""

import numpy as np
import rasterio
import torch
from archive import write_raster

from cropcube import models
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.models.bundle import save_run


def read(path):
    with rasterio.open(path) as file:
        return file.read().squeeze()


def whole_input(run, cube):
    store = Store.open(cube)
    counts = store.read_bands(Window.whole(store.manifest.shape), store.periods(run.card.months))
    return run.standardise(*(torch.from_numpy(each[None]) for each in counts))


def untrained(trained_run, cube, folder, model, **options):
    """Random weights, with batch norm fitted to the cube so that every class is predicted."""
    torch.manual_seed(0)
    trained = models.load(trained_run)
    card = trained.card.model_copy(update={"model": model, "options": {"width": 8} | options})
    run = trained.of(card)
    for module in run.network.train().modules():
        module.momentum = 1
    with torch.no_grad():
        run.network(whole_input(run, cube)[..., :64, :64])
    save_run(folder, card, run.network.state_dict())
    return folder


def write_map(path, classes, names, *placement):
    with rasterio.open(write_raster(path, np.uint8(classes), *placement, nodata=255), "r+") as file:
        file.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(names)})
    return path
