"""A coarse cube is read from overviews, and no cloud or fill comes with them."""

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from archive import Archive, stored, write_raster
from rasterio.enums import Resampling
from scipy import ndimage

NODATA = -32768
SIDE = 64


def add_overviews(archive, resampling, nodata, is_named=True):
    for path in archive.folder.glob("scene*/*.tif"):
        with rasterio.open(path, "r+") as file:
            file.nodata = nodata
            if is_named:
                file.build_overviews([2], Resampling[resampling])
        if not is_named:
            cog = path.with_suffix(".cog")
            rasterio.shutil.copy(path, cog, "COG", resampling=resampling, overview_count=1)
            cog.replace(path)


def cloudy_scene(archive):
    """Ground of 400 and 600 in turns, so that only an overview gives 500. Returns the clouds."""
    cloud = np.zeros((archive.side // 2,) * 2, bool)
    cloud[10:14, -7:-5] = cloud[-3, 20] = True
    ground = np.resize([400, 600], archive.side)
    archive.optical("07-05", np.where(cloud.repeat(2, 0).repeat(2, 1), 9000, ground), 4 + 5 * cloud)
    return cloud


@pytest.mark.parametrize(
    ("resampling", "is_named", "rim"),
    [("average", True, 0), ("bilinear", True, 1), ("cubic", True, 2), ("lanczos", False, 3)],
)
def test_clouds_stay_out_of_overviews_values(tmp_path, resampling, is_named, rim):
    archive = Archive(tmp_path, SIDE)
    cloud = cloudy_scene(archive)
    add_overviews(archive, resampling, 0, is_named)
    found = stored(archive.build(resolution=20))
    masked = ndimage.maximum_filter(cloud, 2 * rim + 1, mode="constant")
    assert ((found["optical"][0] == NODATA) == masked).all()
    assert (found["optical_count"][0] == ~masked).all()
    # At the file's edge a kernel is cut short.
    assert (found["optical"][0, 2] == np.where(masked, NODATA, 500))[:, 3:-3].all()


def test_the_rim_of_a_cloud_does_not_depend_on_the_tiles(tmp_path):
    archive = Archive(tmp_path, 524)
    cloud = cloudy_scene(archive)
    add_overviews(archive, "lanczos", 0)
    found = stored(archive.build(resolution=20, tile=256, bands="B04"))
    assert (found["optical_count"][0] == ~ndimage.maximum_filter(cloud, 7, mode="constant")).all()


@pytest.mark.parametrize(("resolution", "nodata"), [(10, 0), (15, 0), (20, None)])
def test_fine_cubes_and_files_with_no_nodata_tag_use_the_full_resolution(
    tmp_path, resolution, nodata
):
    archive = Archive(tmp_path, SIDE)
    cloudy_scene(archive)
    add_overviews(archive, "average", nodata)
    red = stored(archive.build(resolution=resolution))["optical"][0, 2]
    assert set(np.unique(red)) <= {NODATA, 400, 600}


@pytest.mark.parametrize("side", [SIDE, SIDE + 1])
@pytest.mark.parametrize("resampling", ["average", "cubic"])
def test_neither_of_radars_fills_darkens_its_neighbours(tmp_path, side, resampling):
    archive = Archive(tmp_path, SIDE)
    archive.radar("07-05", 0.1)
    power = np.full((side, side), 0.1, "float32")
    power[:, :15] = NODATA
    power[45:] = 0
    write_raster(tmp_path / "scene0/vv.tif", power)
    add_overviews(archive, resampling, NODATA)
    vv = stored(archive.build(resolution=20))["sar"][0, 0]
    assert set(np.unique(vv)) == {NODATA, -1000}
    assert (vv[:16, 9:] == -1000).all() and (vv[23:] == NODATA).all()
