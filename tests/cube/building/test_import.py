import numpy as np
import pytest
import rasterio
from affine import Affine
from archive import write_raster

from cropcube import cube
from cropcube.cube import CubeError

SIZE = 8.98315e-5
NAMES = ("B2", "B3", "B4", "B5", "B8", "B11", "B12", "NDVI", "EVI", "LSWI", "GCVI", "NDRE")
NAMES += ("VV", "VH", "VV_minus_VH", "VV_over_VH")


def shard(path, pixels, top=0, left=0, size=SIZE):
    transform = Affine(size, 0, 125 + left * size, 0, -size, 44 - top * size)
    with rasterio.open(write_raster(path, pixels, transform, "EPSG:4326"), "r+") as file:
        file.descriptions = NAMES
    return path


@pytest.fixture
def month():
    random = np.random.default_rng(0)
    pixels = random.uniform(0.01, 0.5, (16, 40, 50)).astype("float32")
    pixels[12:14] = random.uniform(-25, -5, (2, 40, 50))
    pixels[:12, 3, 4] = np.nan
    return pixels


def test_shards_are_placed_by_their_geotransform(month, tmp_path, run):
    for name in ("jilin_2019_06", "Jilin-2019-July"):
        shard(tmp_path / f"{name}-0000000000-0000000032.tif", month[..., :32])
        shard(tmp_path / f"{name}-0000000000-0000000000.tif", month[..., 32:], left=32)
    assert run("import", *tmp_path.glob("*.tif"), "--out", tmp_path / "cube.zarr")[0] == 0
    found = cube.open(tmp_path / "cube.zarr")
    assert found.time.dt.month.values.tolist() == [6, 7] and found.rio.crs == "EPSG:4326"
    assert found.rio.transform().almost_equals(Affine(SIZE, 0, 125, 0, -SIZE, 44), 1e-8)
    np.testing.assert_allclose(found.optical[1], month[:7], atol=5.1e-5)
    np.testing.assert_allclose(found.sar[0], month[12:14], atol=5.1e-3)


def test_files_that_would_be_misread_are_refused(month, tmp_path):
    out, june = tmp_path / "cube.zarr", shard(tmp_path / "x_2019_06.tif", month)
    with pytest.raises(CubeError, match="different grids"):
        cube.import_files(june, shard(tmp_path / "x_2019_07.tif", month, size=2 * SIZE), out=out)
    with pytest.raises(CubeError, match="year and month"):
        cube.import_files(shard(tmp_path / "export.tif", month), out=out)
    month[12:14] = 180
    with pytest.raises(CubeError, match="neither decibels"):
        cube.import_files(shard(june, month), out=out)
