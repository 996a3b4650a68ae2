"""Cubes of other periods, bands and resolutions, against rasterio and NumPy alone."""

import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import pytest
import rasterio
import xarray as xr
from archive import items_of

from cropcube import cube
from cropcube.cube.simulation import simulate

ALL_BANDS = ["B02", "B03", "B04", "B05", "B06", "B07", "B08", "B8A", "B11", "B12"]
FIRST_DAYS = {"month": [1], "half-month": [1, 16], "10d": [1, 11, 21]}
FLANDERS = {2018: "3.0193,50.81309,3.02839,50.81884", 2019: "4.05846,50.74309,4.06766,50.74893"}
KINDS = [
    {"period": "10d", "bands": "all"},
    {"period": "half-month", "bands": "B8A,B04,VH"},
    {"resolution": 20},
]


def assert_equal_to_numpy(catalog, path, period):
    """For scenes in the cube's own CRS, one to an acquisition."""
    dataset = xr.open_zarr(path, chunks=None, mask_and_scale=False)

    @cache
    def sampled(href):
        with rasterio.open(href) as file:
            columns = np.floor((dataset.x.values - file.bounds.left) / file.res[0]).astype(int)
            rows = np.floor((file.bounds.top - dataset.y.values) / file.res[1]).astype(int)
            padded = np.pad(file.read(1).astype(float), 1)
        values = padded.take(rows + 1, 0, mode="clip").take(columns + 1, 1, mode="clip")
        return np.where(values > 0, values, np.nan)

    stacks = defaultdict(list)
    for item in items_of(catalog):
        properties = item["properties"]
        files = {name.upper(): asset["href"] for name, asset in item["assets"].items()}
        day = int(properties["datetime"][8:10])
        first_day = max(first for first in FIRST_DAYS[period] if first <= day)
        start = f"{properties['datetime'][:8]}{first_day:02}"
        if "SCL" not in files:
            for band in dataset.polarization.values:
                stacks[start, band].append(1000 * np.log10(sampled(files[band])))
        elif properties["eo:cloud_cover"] < 80:
            clear = np.isin(sampled(files["SCL"]), (2, 4, 5, 6, 7))
            offset = 1000 if properties.get("s2:processing_baseline", "") >= "04.00" else 0
            for band in dataset.band.values:
                stacks[start, band].append(np.where(clear, sampled(files[band]) - offset, np.nan))

    nothing = [np.full((dataset.sizes["y"], dataset.sizes["x"]), np.nan)]
    for name, dimension in (("optical", "band"), ("sar", "polarization")):
        assert (dataset[name] != -32768).any()
        for time, start in enumerate(dataset.time.dt.strftime("%Y-%m-%d").values):
            own = [stacks.get((start, band), nothing) for band in dataset[dimension].values]
            with warnings.catch_warnings(action="ignore"):
                medians = np.nan_to_num(np.nanmedian(own, axis=1), nan=-32768)
            np.testing.assert_allclose(dataset[name][time], medians, rtol=0, atol=0.505)
            counts = np.isfinite(own).sum(1).max(0)
            np.testing.assert_array_equal(dataset[f"{name}_count"][time], counts)
    return dataset


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    sizes = {"side": 64, "months": (7,), "optical_passes": 6, "radar_passes": 4, "block": 32}
    return simulate(tmp_path_factory.mktemp("scenes"), bands=ALL_BANDS, two_zones=False, **sizes)


@pytest.mark.parametrize(
    ("options", "shape"),
    [(KINDS[0], (3, 10, 64, 64)), (KINDS[1], (2, 2, 64, 64)), (KINDS[2], (1, 7, 32, 32))],
)
def test_simulated_scenes(scenes, tmp_path, options, shape):
    out = tmp_path / "cube.zarr"
    place = {"region": scenes.region, "year": 2019, "months": 7, "catalog": scenes.catalog}
    cube.build(out=out, **place, **options)
    dataset = assert_equal_to_numpy(scenes.catalog, out, options.get("period", "month"))
    assert dataset.optical.shape == shape
    features = cube.open(out).features
    np.testing.assert_array_equal(
        features.sel(channel="B04"), cube.open(out).optical.sel(band="B04")
    )
    assert ("NDVI" in features.channel) == ("B08" in dataset.band)
    # A rerun that names none of these options keeps them.
    assert cube.build(out=out, dry_run=True, **place).parts_to_build == 0


@pytest.mark.parametrize("year", [2019, pytest.param(2018, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("options", KINDS)
def test_real_scenes(real_data, tmp_path, year, options):
    catalog = real_data / f"flanders-{year}" / "catalog.json"
    out = tmp_path / "cube.zarr"
    cube.build(region=FLANDERS[year], year=year, months="4-10", catalog=catalog, out=out, **options)
    period = options.get("period", "month")
    assert assert_equal_to_numpy(catalog, out, period).sizes["time"] == 7 * len(FIRST_DAYS[period])
