"""`.crop` reads the store, so it must refuse a dataset whose values are no longer the store's."""

import numpy as np
import pytest
import rasterio
import xarray as xr
from dask.callbacks import Callback

from cropcube import cube


@pytest.fixture
def ds(noise_cube):
    return cube.open(noise_cube).isel(x=slice(250, 280), y=slice(30, 60))


def edited(ds, name):
    ds[name][..., 17, 11] = 99
    return ds


COMPUTED = {
    "where": lambda ds: ds.where(ds.labels_a == 1),
    "coarsen": lambda ds: ds.coarsen(x=3, y=3).mean(),
    "shift": lambda ds: ds.shift(time=1),
    "roll": lambda ds: ds.roll(x=1),
    "one variable": lambda ds: ds.assign(features=ds.features.where(ds.labels_a == 1)),
    "new data": lambda ds: ds.assign(sar=ds.sar.copy(data=ds.sar.data + 1)),
    "another variable": lambda ds: ds.assign(labels_a=ds.labels_b),
    "one month for all": lambda ds: ds.assign(sar=ds.sar.isel(time=0, drop=True)),
    "a month with no date": lambda ds: ds.isel(time=0, drop=True),
    "moved": lambda ds: ds.assign_coords(x=ds.x + 100),
    "reindexed": lambda ds: ds.reindex(x=ds.x.values + 100, method="nearest"),
    "a month repeated": lambda ds: ds.isel(time=[0]).reindex(time=ds.time, method="ffill"),
    "selected after": lambda ds: ds.shift(time=1).isel(x=slice(5)),
    "loaded after": lambda ds: ds.roll(x=1).load(),
    "persisted after": lambda ds: ds.roll(x=1).isel(x=slice(5)).persist(),
    "one lazy pixel": lambda ds: edited(ds, "features"),
    "one loaded pixel": lambda ds: edited(ds.load(), "features"),
    "one loaded label": lambda ds: edited(ds.load(), "labels_b"),
    "named as a layer": lambda ds: ds.assign(ndvi=2 * ds.features.sel(channel="NDVI", drop=True)),
}
SELECTED = {
    "loaded": lambda ds: ds.load(),
    "loaded, then selected": lambda ds: ds.load().isel(time=1, x=slice(None, None, 2)),
    "persisted": lambda ds: ds.persist(),
    "copied": lambda ds: ds.copy(deep=True),
    "rechunked": lambda ds: ds.chunk(x=7),
    "transposed": lambda ds: ds.transpose("x", "y", ...),
    "sorted": lambda ds: ds.sortby("y"),
    "listed": lambda ds: ds.sel(x=ds.x.values[:3] + 1, method="nearest"),
    "clipped": lambda ds: ds.rio.clip_box(702_550, 4_899_500, 702_700, 4_899_600),
    "one variable": lambda ds: ds[["features"]].sel(channel=["NDVI"]),
    "with a mask beside": lambda ds: ds.assign(mask=ds.labels_a == 1),
    "with an array beside": lambda ds: ds.assign(own=xr.DataArray(range(30), {"x": ds.x.values})),
}


@pytest.mark.parametrize("change", COMPUTED)
def test_computed_values_are_refused(ds, change, tmp_path):
    changed = COMPUTED[change](ds)
    with pytest.raises(cube.CubeError, match="computed values"):
        changed.crop.export("NDVI", tmp_path / "ndvi.tif", month=7)
    with pytest.raises(cube.CubeError, match="computed values"):
        changed.crop.index("NDVI")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", SELECTED)
def test_a_selection_exports_its_own_values(ds, change, tmp_path):
    part = SELECTED[change](ds)
    own = part.features.sel(channel="NDVI").sortby("y", ascending=False).transpose(..., "y", "x")
    with rasterio.open(part.crop.export("NDVI", tmp_path / "ndvi.tif", month=7)) as file:
        np.testing.assert_array_equal(file.read(1), own[-1] if own.ndim == 3 else own)


def test_checking_a_whole_cube_computes_nothing(noise_cube):
    ds, graphs = cube.open(noise_cube), []
    with Callback(start=graphs.append):
        assert "NDVI" in ds.crop.layers
    assert not graphs
