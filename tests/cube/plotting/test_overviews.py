import shutil

import numpy as np
import pytest
import rasterio
import rioxarray  # noqa: F401
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from cropcube import cube
from cropcube.cube.common.storage import LocalStorage
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store


def assert_overviews_match(path):
    whole = xr.open_zarr(path, chunks=None)
    for factor in (8, 64):
        overview = xr.open_zarr(path / "overviews" / str(factor), chunks=None)
        every = slice(None, None, factor)
        xr.testing.assert_equal(overview, whole.isel(x=every, y=every))
        assert overview.rio.crs == whole.rio.crs


def test_plain_xarray_finds_every_nth_pixel_in_an_overview(noise_cube):
    assert_overviews_match(noise_cube)


@given(st.sampled_from([1, 3, 8, 24, 64]), st.integers(0, 9), st.booleans())
def test_a_sample_is_the_same_from_any_level(noise_cube, step, first, flipped):
    labels = Store.open(noise_cube).labels("a")
    rows, columns = np.arange(first * step, 700, step), np.arange(0, 601, step)
    rows = rows[::-1] if flipped else rows
    whole = labels.read(Window(0, 0, 700, 601))
    assert np.array_equal(labels.sample(rows, columns), whole[np.ix_(rows, columns)])


def test_a_killed_update_new_labels_and_a_rebuild_leave_none_stale(
    simulation, labelled_cube, tmp_path, monkeypatch
):
    path = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")
    options = {"region": simulation.region, "year": 2019, "catalog": simulation.catalog}
    cube.labels(
        path, "primary", simulation.labels("truth"), codes=simulation.codes("truth"), overwrite=True
    )
    assert_overviews_match(path)

    put = LocalStorage.put

    def dies_before_the_last_overview(self, key, *parts):
        if key.startswith("overviews/64/optical/c"):
            raise cube.CubeError("killed")
        put(self, key, *parts)

    cube.build(**options, months="7", sensors="s2", out=path, overwrite=True)
    assert not list(path.glob("overviews/*/labels_*"))
    with monkeypatch.context() as patch, pytest.raises(cube.CubeError, match="killed"):
        patch.setattr(LocalStorage, "put", dies_before_the_last_overview)
        cube.build(**options, months="6", out=path)
    cube.build(**options, months="6", out=path)
    assert_overviews_match(path)


def test_overviews_are_written_to_and_read_from_s3(archive, s3):
    archive.optical("07-02", np.arange(archive.side**2).reshape(-1, archive.side) + 1)
    cube.build(region=archive.region, year=2019, months="7", catalog=archive.catalog, out=s3)
    dataset = cube.open(s3).isel(x=slice(None, None, 8), y=slice(None, None, 8))
    assert Store.open(s3).storage.get("overviews/8/optical/c/0/0/0/0")
    with rasterio.open(dataset.crop.export("B04", archive.folder / "red.tif")) as file:
        assert np.array_equal(file.read(), dataset["optical"].sel(band="B04"))
