from itertools import product
from pathlib import Path

import numpy as np
import pytest
import rasterio

from cropcube import cube
from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.grid import box
from cropcube.cube.geo.window import Window
from cropcube.cube.periods import season_periods
from cropcube.cube.sensors import NODATA, SENSORS, default_bands
from cropcube.cube.store import schema
from cropcube.cube.store.manifest import Manifest
from cropcube.cube.store.store import Store

RANGES = {"s2": (100, 4000), "s1": (-2500, -500)}


def write_noise(path, shape, metres, periods, bands):
    """A cube of random pixels, so that a misplaced one shows."""
    random = np.random.default_rng(0)
    manifest = Manifest(
        crs="EPSG:32651",
        transform=(metres, 0, 700_000, 0, -metres, 4_900_000),
        shape=shape,
        tile=256,
        period=periods[0].length,
        periods=[period.name for period in periods],
        bands=bands,
        sar_convention="gamma0",
        settings={},
        complete=True,
    )
    store = Store(storage_at(path), manifest)
    store.create(box(Window.whole(shape)))
    for name, time in product(bands, range(len(periods))):
        counts = random.integers(0, 5, shape, np.uint8)
        values = random.integers(*RANGES[name], (len(bands[name]), *shape), np.int16)
        values[:, counts == 0] = NODATA
        for layout, pixels in ((schema.measurements, values), (schema.observations, counts)):
            array = store.array(layout(manifest, SENSORS[name]))
            for tile in store.tiles():
                array.write(tile, pixels[..., *tile.slices], time)
    return store


def add_random_labels(store, name, classes):
    height, width = store.manifest.shape
    profile = {"height": height, "width": width, "count": 1, "dtype": "uint8", "nodata": 0}
    place = {"crs": store.manifest.crs, "transform": store.grid.transform}
    path = Path(store.location).with_name(f"{name}.tif")
    random = np.random.default_rng(list(name.encode()))
    with rasterio.open(path, "w", **place, **profile) as file:
        file.write(random.integers(0, len(classes) + 1, (height, width), np.uint8), 1)
    cube.labels(store.location, name, path, codes=dict(enumerate(classes, 1)))


@pytest.fixture(scope="session")
def noise_cube(tmp_path_factory):
    """Ragged tiles. July is stored before June."""
    path = tmp_path_factory.mktemp("noise") / "cube.zarr"
    store = write_noise(path, (700, 601), 10, season_periods(2019, "6-7")[::-1], default_bands())
    add_random_labels(store, "a", ["rice", "maize", "other"])
    add_random_labels(store, "b", ["maize", "<b>=1+1</b>", r"_$\frac$"])
    return path


@pytest.fixture(scope="session")
def unusual_cube(tmp_path_factory):
    """Ten-day periods of two Julys at 20 m, with four optical bands, and 100 long class names."""
    path = tmp_path_factory.mktemp("unusual") / "cube.zarr"
    periods = season_periods(2019, "2018-07,2019-06,2019-07", "10d")
    store = write_noise(path, (60, 70), 20, periods, {"s2": ("B03", "B04", "B08", "B8A")})
    names = [f"Dbl Crop WinWht/Soybeans{' irrigated' * (k % 5)} {k}" for k in range(100)]
    add_random_labels(store, "all", names)
    add_random_labels(store, "fewer", names[1:15])
    add_random_labels(store, "chinese", ["水稻", "玉米", "大豆", "冬小麦与夏玉米轮作" * 4])
    return path
