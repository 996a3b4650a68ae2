"""A map is scored only on labels of its own place and season, which did not train it."""

import json

import numpy as np
import pytest
import rasterio
from archive import write_raster, write_shapes
from class_maps import CROPS, predicted, read, write_quality, write_training_labels
from sklearn import metrics

from cropcube import evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store


def test_test_blocks_count_only_if_the_run_held_them_out(map, labelled_cube, tmp_path):
    ours = Store.open(labelled_cube).manifest.splits["default"].fingerprint

    def scored(**record):
        made = predicted(tmp_path / "map.tif", labelled_cube, read(map), **record)
        return evaluation.evaluate(made, labelled_cube)

    second_of_two_cubes = scored(split_fingerprint="first", test_splits=["first", ours])
    assert second_of_two_cubes.confusion == evaluation.evaluate(map, labelled_cube).confusion
    for record in ({"split_fingerprint": "another"}, {"test_splits": []}):
        with pytest.raises(CubeError, match="may have been trained on"):
            scored(**record)


def test_a_geotiff_of_numbers_is_scored_on_the_test_blocks(map, labelled_cube, tmp_path):
    grid = Store.open(labelled_cube).grid
    numbers = np.array([211, 500, 1200, 7], np.int16)[read(map)].repeat(2, 0).repeat(2, 1)
    theirs = write_raster(tmp_path / "theirs.tif", numbers, grid.zoom_out(0.5).transform)
    with pytest.raises(CubeError, match="--codes"):
        evaluation.evaluate(theirs, labelled_cube, against="primary")
    codes = "211=rice,500=maize,1200=soybean,*=other"
    scores = evaluation.evaluate(theirs, labelled_cube, against="primary", codes=codes)
    assert scores.classes == evaluation.evaluate(map, labelled_cube).classes


def test_a_map_of_another_season_is_refused(map, labelled_cube, tmp_path):
    later = predicted(tmp_path / "a.tif", labelled_cube, read(map), year=2020, periods=["2020-06"])
    with pytest.raises(CubeError, match="of the 2020 season"):
        evaluation.evaluate(later, labelled_cube)
    with pytest.raises(CubeError, match=r"The baseline .* 2020"):
        evaluation.evaluate(map, labelled_cube, baseline=later)
    scores = evaluation.evaluate(map, labelled_cube, baseline=later, any_season=True)
    assert scores.baseline["oa"].difference == 0


def test_the_season_of_a_format_1_map_comes_from_its_months(map, labelled_cube, tmp_path):
    old = predicted(tmp_path / "old.tif", labelled_cube, read(map))
    record = (
        '{"fingerprint":"a","model":"unet","months":["2020-06","2020-07"],"labels":["primary"],'
        '"split":"default","split_fingerprint":"b","precision":"float32"}'
    )
    with rasterio.open(old, "r+") as file:
        file.update_tags(CROPCUBE=record)
    with pytest.raises(CubeError, match="of the 2020 season"):
        evaluation.evaluate(old, labelled_cube, subset="all")


@pytest.mark.parametrize("crs", ["EPSG:32650", "EPSG:32731"])
def test_a_baseline_that_lies_elsewhere_is_named(map, labelled_cube, tmp_path, crs):
    transform = Store.open(labelled_cube).grid.transform
    baseline = write_raster(tmp_path / "far.tif", read(map), transform, crs)
    with pytest.raises(CubeError, match=r"The baseline .*far.tif lies outside"):
        evaluation.evaluate(map, labelled_cube, baseline=baseline)


def test_the_hectares_in_doubt_are_stated(map, labelled_cube, tmp_path):
    made = predicted(tmp_path / "map.tif", labelled_cube, read(map))
    write_quality(made, np.repeat([1, 2, 0], [25, 50, 181])[:, None].repeat(256, 1))
    scores = evaluation.evaluate(made, labelled_cube)
    assert scores.quality.few_observations_hectares == pytest.approx(64, rel=2e-3)
    assert scores.quality.unlike_training_hectares == pytest.approx(128, rel=2e-3)
    assert "ha with few observations" in str(scores)


@pytest.fixture
def from_points(labelled_cube, found, tmp_path):
    """A perfect map from 200 of the `primary` labels, of which cross-validation missed 40."""
    store = Store.open(labelled_cube)
    rows, columns = np.divmod(np.random.default_rng(0).choice(256**2, 200, replace=False), 256)
    reference = found["labels_primary"][rows, columns]
    guesses = np.where(np.arange(200) < 40, (reference + 1) % 4, reference)
    record = {
        "cross_validated": True,
        "test_splits": [],
        "label_fingerprints": [store.manifest.labels["primary"].fingerprint],
        "trained_periods": 6,
    }
    path = predicted(tmp_path / "map.tif", labelled_cube, found["labels_primary"], **record)
    results = {"reference": np.take(CROPS, reference), "predicted": np.take(CROPS, guesses)}
    write_training_labels(path, store.lattice, rows, columns, block=rows // 16, **results)
    return path, reference, guesses, columns


@pytest.mark.parametrize("subset", ["test", "all"])
def test_labels_that_all_trained_give_cross_validation(
    from_points, labelled_cube, tmp_path, subset
):
    path, reference, guesses, columns = from_points
    west = Store.open(labelled_cube).grid[:, :100].extent.geom
    zones = write_shapes(tmp_path / "zones.gpkg", [west], name=["west"])
    scores = evaluation.evaluate(
        path, labelled_cube, subset=subset, zones=zones, out=tmp_path / "s.csv"
    )
    assert scores.subset == "cross-validation" and "cross-validation" in str(scores)
    assert scores.confusion == metrics.confusion_matrix(reference, guesses).tolist()
    assert scores.intervals["oa"][0] < 0.8 < scores.intervals["oa"][1]
    assert scores.zones["west"].oa == (reference == guesses)[columns < 100].mean()
    assert "made from 4" in scores.caveat and "made from 4" in (tmp_path / "s.csv").read_text()


def test_cross_validation_of_another_year_is_refused(from_points, labelled_cube):
    with rasterio.open(from_points[0], "r+") as file:
        record = json.loads(file.tags()["CROPCUBE"]) | {"training_years": [2018]}
        file.update_tags(CROPCUBE=json.dumps(record))
    with pytest.raises(CubeError, match="another season or place"):
        evaluation.evaluate(from_points[0], labelled_cube)


def test_other_labels_are_scored_but_for_the_pixels_that_trained(from_points, labelled_cube):
    scores = evaluation.evaluate(from_points[0], labelled_cube, against="truth")
    assert (scores.left_out, scores.pixels) == ({"training": 200}, 256**2 - 200)
    with pytest.raises(CubeError, match="'primary' trained the map"):
        evaluation.evaluate(from_points[0], labelled_cube, against="truth,primary")


def test_without_its_training_labels_such_a_map_is_not_scored(from_points, labelled_cube):
    from_points[0].with_suffix(".training.parquet").unlink()
    with pytest.raises(CubeError, match=r"map\.training\.parquet"):
        evaluation.evaluate(from_points[0], labelled_cube, against="truth", subset="all")
