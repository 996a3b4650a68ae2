"""Random 4 x 256 x 256 patches a second in one process, against xbatcher on float32 zarr."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xarray as xr
import xbatcher
from common import DATA, labelled_cube
from slow_server import serving
from targets import Targets

from cropcube import cube
from cropcube.training.dense.loader import batches, training_keys

SIDE = 4096
PATCH = 256
READS = 150


def rate(read: Callable[[int], Any], numbers: np.ndarray) -> float:
    read(int(numbers[0]))
    started = time.perf_counter()
    for number in numbers:
        read(int(number))
    return len(numbers) / (time.perf_counter() - started)


def from_object_storage(path: Path, batch: int) -> float:
    """Through the training loader, from an S3 stand-in that takes 50 ms a request."""
    with serving(path.parent, 0.05) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.url
        patches = cube.patches(f"s3://{path.name}")
        keys = training_keys(patches, batch, range(4 * READS // batch), 0, False)
        started = time.perf_counter()
        read = sum(len(each["labels"]) for each in batches(patches, keys, torch.device("cpu")))
        return read / (time.perf_counter() - started)


def main() -> None:
    path = labelled_cube(SIDE)
    floats = DATA / f"features-{SIDE}.zarr"
    targets = Targets()
    if not floats.exists():
        features = cube.open(path)["features"].reset_coords(drop=True).drop_vars("channel")
        features.chunk(time=-1, y=PATCH, x=PATCH).drop_encoding().to_zarr(
            floats, consolidated=False
        )
    stored = xr.open_zarr(floats, chunks=None, consolidated=False)["features"]
    whole = {"time": 4, "channel": 16, "y": PATCH, "x": PATCH}
    peer = xbatcher.BatchGenerator(stored, whole, preload_batch=True)
    counts = cube.patches(path)
    derived = cube.patches(path, features=True)
    place = (counts.corners // PATCH) @ (SIDE // PATCH, 1)
    numbers = np.random.default_rng(0).integers(len(counts), size=READS)
    for number in numbers[:5]:
        np.testing.assert_allclose(derived[number]["features"], peer[int(place[number])], rtol=1e-5)

    readers = [lambda n: peer[int(place[n])].values, counts.__getitem__, derived.__getitem__]
    theirs, ours, with_features = np.median(
        [[rate(r, numbers) for r in readers] for _ in range(3)], 0
    )
    print(f"Patches a second: xbatcher {theirs:.0f}, ours {ours:.0f}, derived {with_features:.0f}")
    targets.at_least("times faster", ours / theirs, 4)
    targets.at_least("times faster with features derived on the CPU", with_features / theirs, 3)
    # MAOSTFNet's published training step takes 49 patches a second on an A40.
    targets.at_least("patches a second from object storage", from_object_storage(path, 4), 49)
    targets.exit()


if __name__ == "__main__":
    main()
