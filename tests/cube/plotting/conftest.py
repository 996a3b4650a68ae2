import numpy as np
import pytest
import rasterio
from affine import Affine

from cropcube import cube
from cropcube.cube.common.storage import storage_at
from cropcube.cube.geo.grid import box
from cropcube.cube.geo.window import Window
from cropcube.cube.sensors import NODATA, SENSORS
from cropcube.cube.store import schema
from cropcube.cube.store.manifest import Manifest
from cropcube.cube.store.store import Store

SHAPE = (700, 601)
TRANSFORM = Affine(10, 0, 700_000, 0, -10, 4_900_000)


@pytest.fixture(scope="session")
def noise_cube(tmp_path_factory):
    """Ragged tiles of random pixels, so that a misplaced one shows. July is stored before June."""
    folder, random = tmp_path_factory.mktemp("noise"), np.random.default_rng(0)
    manifest = Manifest(
        crs="EPSG:32651",
        transform=TRANSFORM[:6],
        shape=SHAPE,
        tile=256,
        months=("2019-07", "2019-06"),
        sensors=("s2", "s1"),
        sar_convention="gamma0",
        settings={},
        complete=True,
    )
    store = Store(storage_at(folder / "cube.zarr"), manifest)
    store.create(box(Window.whole(SHAPE)))
    for sensor, (low, high) in zip(SENSORS.values(), [(100, 4000), (-2500, -500)], strict=True):
        for time in range(2):
            counts = random.integers(0, 5, SHAPE, np.uint8)
            values = random.integers(low, high, (len(sensor.bands), *SHAPE), np.int16)
            values[:, counts == 0] = NODATA
            for tile in store.tiles():
                for layout, pixels in (
                    (schema.measurements, values),
                    (schema.observations, counts),
                ):
                    array = store.array(layout(manifest, sensor))
                    array.write(tile, pixels[..., *tile.slices], time)
    profile = {"height": SHAPE[0], "width": SHAPE[1], "count": 1, "dtype": "uint8", "nodata": 0}
    codes = {"a": "1=rice,2=maize,3=other", "b": {1: "maize", 2: "<b>=1+1</b>", 3: r"_$\frac$"}}
    for name in codes:
        path = folder / f"{name}.tif"
        with rasterio.open(path, "w", crs=manifest.crs, transform=TRANSFORM, **profile) as file:
            file.write(random.integers(0, 4, SHAPE, np.uint8), 1)
        cube.labels(store.location, name, path, codes=codes[name])
    return folder / "cube.zarr"
