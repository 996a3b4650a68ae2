"""Cubes and dense runs of format 1 must keep their meaning. format-1.zip is never remade."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from archive import CRS, NORTH, WEST, Archive, write_raster
from runs import read

from cropcube import cube, evaluation, models, training

PINNED = Path(__file__).parent / "format-1.zip"
ROWS, COLUMNS = np.indices((32, 32))
CLASSES = (ROWS // 4 + COLUMNS // 4) % 2


def make(folder):
    """How the pinned files were made."""
    archive = Archive(folder)
    for day, brighter in (("07-05", 0), ("08-05", 100)):
        archive.optical(day, 1000 + 2000 * CLASSES + ROWS + brighter)
        archive.radar(day, 10.0 ** (-1 - CLASSES))
    path = archive.build(months="7,8")
    labels = write_raster(folder / "labels.tif", np.uint8(CLASSES))
    cube.labels(path, "survey", labels, codes="0=rice,1=other")
    cube.split(path)
    (folder / "small.toml").write_text("learning_rate = 1e-2\n[options]\nwidth = 2\ndropout = 0")
    sizes = {"patch": 16, "epochs": 1, "steps_per_epoch": 60}
    training.train(path, recipe=folder / "small.toml", out=folder / "run", **sizes)
    evaluation.predict(folder / "run", path, out=folder / "map.tif", runtime="torch")


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(PINNED, tmp_path / "old")
    return tmp_path / "old"


def test_a_saved_cube_opens_whole(old):
    dataset = cube.open(old / "cube.zarr")
    assert dataset.rio.crs == CRS and dataset.rio.bounds()[::3] == (WEST, NORTH)
    assert dataset.time.dt.month.values.tolist() == [7, 8]
    red = 0.11 + 0.2 * CLASSES + ROWS / 1e4
    np.testing.assert_allclose(dataset.features.sel(channel="B04")[1], red, 1e-6)
    np.testing.assert_allclose(dataset.sar[0, 0], -10 - 10 * CLASSES, 1e-6)
    assert (dataset.optical_count == 1).all() and (dataset.sar_count == 1).all()
    assert dataset.labels_survey.classes == ["rice", "other"]
    np.testing.assert_array_equal(dataset.labels_survey, CLASSES)
    assert set(np.unique(dataset.split_default)) == {0, 1, 2, 255}
    overview = xr.open_zarr(old / "cube.zarr" / "overviews" / "8")
    np.testing.assert_allclose(overview.optical.sel(band="B04")[1], red[::8, ::8])
    assert cube.info(old / "cube.zarr").complete


def test_a_saved_run_maps_and_scores_as_it_did(old):
    evaluation.predict(old / "run", old / "cube.zarr", out=old / "now.tif", runtime="torch")
    for layer, tolerance in ((".tif", 0), (".confidence.tif", 1)):
        now, then = (read(old / f"{name}{layer}").astype(int) for name in ("now", "map"))
        np.testing.assert_allclose(now, then, atol=tolerance)
    test = cube.open(old / "cube.zarr").split_default.values == 2
    scores = evaluation.evaluate(old / "map.tif", old / "cube.zarr")
    assert scores.oa == pytest.approx((read(old / "map.tif") == CLASSES)[test].mean())


def test_new_files_have_the_same_layout(old, tmp_path):
    def layout(folder):
        root = json.loads((folder / "cube.zarr" / "zarr.json").read_text())
        arrays = root["consolidated_metadata"]["metadata"]
        del arrays["spatial_ref"]["attributes"]  # PROJ's wording varies.
        card = json.loads((folder / "run" / "card.json").read_text())
        manifest, weights = root["attributes"]["cropcube"], models.load(folder / "run").network
        versions = manifest["format_version"], card["format_version"]
        return versions, arrays, list(manifest), list(card), list(weights.state_dict())

    make(tmp_path)
    assert layout(tmp_path) == layout(old)
