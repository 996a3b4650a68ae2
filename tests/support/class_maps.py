"""Class maps with a record of how they were made, which cost no training."""

import numpy as np
import pandas as pd
import rasterio
from archive import write_raster

from cropcube.cube.store.store import Store
from cropcube.evaluation.class_map import Provenance, pixel_centres, side_files

CROPS = ("rice", "maize", "soybean", "other")


def read(path):
    with rasterio.open(path) as file:
        return file.read(1)


def write_map(path, classes, names, *placement, provenance=None):
    with rasterio.open(write_raster(path, np.uint8(classes), *placement, nodata=255), "r+") as file:
        file.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(names)})
        if provenance:
            file.update_tags(CROPCUBE=provenance.model_dump_json())
    return path


def write_quality(map, values):
    with rasterio.open(map) as file:
        placement = file.transform, file.crs
    write_raster(side_files(map)["quality"], np.uint8(values), *placement, nodata=255)


def with_errors(classes, share, seed=0):
    random = np.random.default_rng(seed)
    guesses = random.integers(classes[classes < 255].max() + 1, size=classes.shape)
    return np.where(random.random(classes.shape) < share, guesses, classes)


def predicted(path, cube, classes, names=CROPS, /, **changes):
    """As `cube predict` would leave it, for a run trained on `primary` with the default split."""
    store = Store.open(cube)
    record = {
        "fingerprint": path.name,
        "model": "unet",
        "precision": "float32",
        "periods": [period.name for period in store.periods()],
        "year": store.year,
        "labels": ["primary"],
        "split": "default",
        "split_fingerprint": store.manifest.splits["default"].fingerprint,
    }
    placement = store.grid.transform, store.manifest.crs
    return write_map(path, classes, names, *placement, provenance=Provenance(**record | changes))


def write_training_labels(map, lattice, rows, columns, **results):
    lon, lat = pixel_centres(lattice, rows, columns)
    pd.DataFrame({"lon": lon, "lat": lat, **results}).to_parquet(side_files(map)["training"])
