"""Maps of cubes of any periods, and whether they are up to date."""

import numpy as np
import pytest
from affine import Affine
from archive import NORTH, WEST, write_raster
from class_maps import CROPS, predicted, write_map

from cropcube import cube, evaluation
from cropcube.cube.store.store import Store
from cropcube.evaluation.map_info import describe_map

TWENTY_METRES = Affine(20, 0, WEST, 0, -20, NORTH)
CLASSES = np.random.default_rng(0).integers(4, size=(16, 16)).repeat(4, 0).repeat(4, 1)


def imported(folder, infrared):
    """Ten-day periods of seven bands at 20 m. The west half is first seen in July."""
    leaves = np.array([0.03, 0.06, 0.04, 0.09, infrared, 0.18, 0.09], np.float32)
    for day in ("06-05", "06-15", "07-05"):
        pixels = np.tile(leaves[:, None, None], (64, 64))
        if day < "07":
            pixels[..., :32] = np.nan
        write_raster(folder / "in" / f"2019-{day}.tif", pixels, TWENTY_METRES)
    cube.import_files(folder / "in", out=folder / "cube.zarr", period="10d", overwrite=True)
    cube.labels(
        folder / "cube.zarr", "primary", write_map(folder / "a.tif", CLASSES, CROPS, TWENTY_METRES)
    )
    cube.split(folder / "cube.zarr")
    return folder / "cube.zarr"


@pytest.fixture
def made(tmp_path):
    path = imported(tmp_path, 0.45)
    record = {"cube": "cube.zarr", "cube_revision": Store.open(path).revision()}
    return predicted(tmp_path / "map.tif", path, CLASSES, **record), path


def test_a_ten_day_cube_at_20_m_is_scored_measured_and_described(made):
    map, path = made
    scores = evaluation.evaluate(map, cube.open(path), subset="all", strata=True)
    by_months = {name: each.pixels for name, each in scores.strata["optical months"].items()}
    assert (scores.oa, by_months) == (1, {"1": 64 * 32, "2": 64 * 32})
    assert evaluation.area(map).mapped_hectares == pytest.approx(64 * 64 * 0.04, rel=1e-3)
    info = describe_map(map)
    assert (round(info.resolution), tuple(info.classes.values())) == (20, CROPS)
    assert "2019-06, 2019-07" in str(info)


def test_a_map_is_out_of_date_once_its_imagery_changes(made, tmp_path):
    map, path = made
    cube.labels(path, "survey", tmp_path / "a.tif")
    assert describe_map(map).out_of_date is False
    imported(tmp_path, 0.4)
    for result in (
        describe_map(map),
        evaluation.area(map),
        evaluation.evaluate(map, path, subset="all"),
    ):
        assert result.out_of_date and "out of date" in str(result)
    path.rename(tmp_path / "moved.zarr")
    assert evaluation.area(map).out_of_date is None
