"""Real Sentinel scenes over Flanders, from the catalog to areas."""

import json

import numpy as np
import pytest
import rasterio
from archive import share_equal_to_numpy, stored

REGIONS = {2018: "3.0193,50.81309,3.02839,50.81884", 2019: "4.05846,50.74309,4.06766,50.74893"}
CODES = (
    "1110=winter wheat,1200=maize,1500=barley,1510=winter barley,2130=cabbage,5100=potato,"
    "7900=legumes,8100=sugar beet,9120=grass"
)


@pytest.mark.parametrize("year", REGIONS)
def test_from_the_catalog_to_a_scored_map(real_data, run, tmp_path, monkeypatch, year):
    monkeypatch.chdir(tmp_path)
    catalog, labels = (real_data / f"flanders-{year}" / n for n in ("catalog.json", "labels.tif"))
    place = "--region", REGIONS[year], "--year", year, "--months", "4-10"
    for command in (
        ("build", *place, "--catalog", catalog, "--out", "cube.zarr"),
        ("labels", "cube.zarr", "register", labels, "--codes", CODES),
        ("train", "cube.zarr", "--out", "run", "--epochs", 1, "--steps-per-epoch", 3),
        ("predict", "run", "cube.zarr", "--out", "map.tif", "--all-land", "--runtime", "torch"),
        ("area", "map.tif"),
    ):
        code, _, err = run(*command)
        assert code == 0, err
    assert share_equal_to_numpy(catalog, "cube.zarr") == 1
    with rasterio.open("map.tif") as map, rasterio.open(labels) as register:
        window = register.window(*map.bounds)
        assert (map.crs, map.transform) == (register.crs, register.window_transform(window))
        assert all(edge.is_integer() for edge in window.flatten())
        labelled = register.read(1, window=window, boundless=True) > 0
        assert labelled.sum() == np.count_nonzero(register.read(1))
    np.testing.assert_array_equal(stored("cube.zarr")["labels_register"] != 255, labelled)
    scores = json.loads(run("evaluate", "map.tif", "cube.zarr", "--subset", "all", "--json")[1])
    assert np.sum(scores["confusion"]) == labelled.sum()
