import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from archive import write_shapes
from class_maps import CROPS, predicted, read, write_map
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from cropcube import evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store
from cropcube.evaluation.boundary import boundary_counts, boundary_f1
from cropcube.evaluation.confusion import Confusion
from cropcube.evaluation.scoring.scores import score_interval
from cropcube.evaluation.scoring.voting import vote


def scikit_learn(reference, mapped):
    present = {"labels": np.unique(reference), "average": "macro"}
    return {
        "oa": metrics.accuracy_score(reference, mapped),
        "aa": metrics.recall_score(reference, mapped, **present),
        "kappa": metrics.cohen_kappa_score(reference, mapped),
        "macro_f1": metrics.f1_score(reference, mapped, **present),
        "miou": metrics.jaccard_score(reference, mapped, **present),
    }


@given(st.integers(0, 999), st.integers(2, 30))
@settings(max_examples=15)
def test_scores_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    reference, guesses = random.integers(classes, size=(2, 60), dtype=np.uint8)
    mapped = np.where(random.random(60) < 0.6, reference, guesses)
    matrix = Confusion.of(reference, mapped, classes)
    for name, value in scikit_learn(reference, mapped).items():
        assert getattr(matrix, name) == pytest.approx(value)
    options = {"labels": range(classes), "average": None, "zero_division": np.nan}
    np.testing.assert_allclose(
        matrix.precision, metrics.precision_score(reference, mapped, **options)
    )


def test_scores_of_a_matrix_worked_by_hand():
    """The last class is predicted, and absent from the reference."""
    matrix = Confusion(np.array([[8, 1, 1], [3, 2, 0], [0, 0, 0]]))
    np.testing.assert_allclose(matrix.precision, [8 / 11, 2 / 3, 0])
    np.testing.assert_allclose(matrix.recall, [8 / 10, 2 / 5, np.nan])
    np.testing.assert_allclose(matrix.f1, [16 / 21, 1 / 2, np.nan])
    np.testing.assert_allclose(matrix.iou, [8 / 13, 1 / 3, np.nan])
    found = matrix.oa, matrix.aa, matrix.macro_f1, matrix.miou, matrix.kappa
    assert found == pytest.approx((2 / 3, 3 / 5, 53 / 84, 37 / 78, 1 / 4))


def test_boundaries_match_within_one_pixel():
    def score(shift):
        reference, mapped = (np.tile(np.arange(12) > 4 + s, (6, 1)) for s in (0, shift))
        valid = np.ones((6, 12), bool)
        return boundary_f1(boundary_counts(reference, mapped, valid, np.s_[:, :]))

    assert [score(shift) for shift in range(4)] == [1, 1, 0.5, 0]


@pytest.mark.parametrize("blocks", [5, 40])
def test_block_intervals_cover_the_truth_when_errors_cluster(blocks):
    random = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        right = random.binomial(1000, random.beta(8, 2, blocks))
        matrices = np.stack([right, 1000 - right, 1000 - right, right], -1).reshape(-1, 2, 2)
        low, high = score_interval(matrices, "oa")
        covered.append(low < 0.8 < high)
    assert 0.9 < np.mean(covered) < 0.99


def test_the_test_blocks_are_scored_by_default(map, labelled_cube, found, run):
    scores = json.loads(run("evaluate", map, labelled_cube, "--json")[1])
    pairs = [each[found["split_default"] == 2] for each in (found["labels_primary"], read(map))]
    assert scores["confusion"] == metrics.confusion_matrix(*pairs).tolist()
    for name, value in scikit_learn(*pairs).items():
        assert scores[name] == pytest.approx(value)
        assert scores["intervals"][name][0] < value < scores["intervals"][name][1]
    assert scores["boundary_iou"] == pytest.approx(1 / (2 / scores["boundary_f1"] - 1))
    assert tuple(scores["classes"]) == CROPS


def test_tiles_change_no_score(map, labelled_cube, monkeypatch):
    options = {"against": "primary,secondary", "strata": True}
    whole = evaluation.evaluate(map, labelled_cube, **options)
    monkeypatch.setattr("cropcube.evaluation.scoring.scoring.TILE", 100)
    assert (
        evaluation.evaluate(map, labelled_cube, **options).model_dump_json()
        == whole.model_dump_json()
    )


def test_zones_conflicts_and_strata(map, labelled_cube, found, tmp_path):
    grid = Store.open(labelled_cube).grid
    halves = [grid[:, :100].extent.geom, grid[:, 100:].extent.geom]
    zones = write_shapes(tmp_path / "zones.gpkg", halves, name=["west", "east"])
    options = {"subset": "all", "zones": zones, "strata": True}
    scores = evaluation.evaluate(map, labelled_cube, against="truth", **options)
    west = [each[:, :100].ravel() for each in (found["labels_truth"], read(map))]
    assert scores.zones["west"].confusion == metrics.confusion_matrix(*west).tolist()
    months = np.bincount((found["optical_count"] > 0).sum(0).ravel())
    by_months = {int(name): each.pixels for name, each in scores.strata["optical months"].items()}
    assert by_months == {number: pixels for number, pixels in enumerate(months) if pixels}
    fused = evaluation.evaluate(map, labelled_cube, against="primary,secondary", subset="all")
    conflicts = (found["labels_primary"] != found["labels_secondary"]).sum()
    assert fused.strata["sources"]["conflict"].pixels == conflicts


def test_a_paired_interval_against_a_baseline(map, labelled_cube, found, tmp_path):
    worse = np.where(np.random.default_rng(0).random((256, 256)) < 0.02, 0, read(map))
    transform = Store.open(labelled_cube).grid.transform
    # Its legend is in another order: classes match by name.
    baseline = write_map(tmp_path / "worse.tif", 3 - worse, CROPS[::-1], transform)
    scores = evaluation.evaluate(map, labelled_cube, subset="all", baseline=baseline)
    truth = found["labels_primary"]
    assert scores.baseline["oa"].difference == pytest.approx(scores.oa - (worse == truth).mean())
    low, high = scores.baseline["oa"].interval
    assert 0 < low < high < low + np.ptp(scores.intervals["oa"]) / 4


def test_a_perfect_score_still_has_an_interval(labelled_cube, found, tmp_path):
    perfect = predicted(tmp_path / "map.tif", labelled_cube, found["labels_primary"])
    scores = evaluation.evaluate(perfect, labelled_cube)
    for name, (low, high) in scores.intervals.items():
        assert low < getattr(scores, name) == high == 1


def test_what_is_left_out_is_counted_by_its_reason(map, labelled_cube, found, tmp_path):
    masked = read(map)
    masked[:50] = 255
    baseline = read(map)
    baseline[40:70] = 255
    scores = evaluation.evaluate(
        predicted(tmp_path / "masked.tif", labelled_cube, masked),
        labelled_cube,
        against="truth",
        subset="all",
        baseline=predicted(tmp_path / "baseline.tif", labelled_cube, baseline),
    )
    assert scores.left_out == {"unmapped": 50 * 256, "unmapped_by_baseline": 20 * 256}
    assert scores.unmapped + scores.pixels == 256 * 256
    assert "5,120 labelled pixels (7.8%) are unmapped in the baseline" in str(scores)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "gpkg"])
def test_scores_as_tables_hold_every_zone(map, labelled_cube, tmp_path, suffix):
    grid = Store.open(labelled_cube).grid
    shapes = [grid.extent.geom, grid.translate_pix(300, 0).extent.geom]
    zones = write_shapes(tmp_path / "zones.gpkg", shapes, name=["=all", "beyond"])
    out = tmp_path / f"scores.{suffix}"
    scores = evaluation.evaluate(map, labelled_cube, zones=zones, out=out)
    assert scores.zones["=all"].confusion == scores.confusion
    assert scores.zones["beyond"].pixels == 0
    if suffix == "gpkg":
        by_zone = geopandas.read_file(out, layer="zones")
        assert by_zone.oa[0] == scores.oa and by_zone.geometry[1].equals(shapes[1])
    else:
        rows = (pd.read_csv if suffix == "csv" else pd.read_excel)(out)
        whole = rows[rows.zone == "(whole map)"].set_index(["class", "score"])
        assert whole.value["maize", "recall"] == pytest.approx(scores.classes["maize"].recall)
        assert whole.low["(all classes)", "oa"] == pytest.approx(scores.intervals["oa"][0])
        assert rows.zone.nunique() == 3
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.evaluate(map, labelled_cube, zones=zones, out=out)


def overlay(classes, x, y):
    """Voting by brute force."""
    rows, columns = np.indices(classes.shape)
    pixels = shapely.box(columns, rows, columns + 1, rows + 1)
    corners = np.stack([x, y], -1)
    cells = shapely.polygons(
        np.stack([corners[:-1, :-1], corners[:-1, 1:], corners[1:, 1:], corners[1:, :-1]], -2)
    )
    shapes = [shapely.union_all(pixels[classes == k]) for k in range(3)]
    areas = shapely.area(shapely.intersection(cells[..., None], shapes))
    whole = np.isclose(areas.sum(-1), shapely.area(cells), rtol=0, atol=1e-6)
    tied = np.diff(np.sort(areas))[..., -1] < 1e-6
    return np.where(whole & ~tied, areas.argmax(-1), 255)


@given(
    st.integers(0, 999),
    st.sampled_from([2, 3, 2.71]),
    st.sampled_from([0, 4.2, 30]),
    st.floats(-1, 1),
)
@settings(max_examples=20)
def test_voting_equals_a_polygon_overlay(seed, size, degrees, shift):
    classes = np.random.default_rng(seed).choice([0, 1, 2, 255], (18, 18), p=[0.33] * 3 + [0.01])
    transform = Affine.translation(shift, 0) @ Affine.rotation(degrees) @ Affine.scale(size)
    x, y = transform @ np.meshgrid(np.arange(7), np.arange(7))
    np.testing.assert_array_equal(vote(np.uint8(classes), 3, x, y), overlay(classes, x, y))


def test_native_scores_count_whole_cells_of_the_coarse_grid(labelled_cube, found, tmp_path):
    transform = Store.open(labelled_cube).grid.transform
    same = write_map(tmp_path / "same.tif", found["labels_coarse"], CROPS, transform)
    scores = evaluation.evaluate(same, labelled_cube, against="coarse", subset="all", native=True)
    assert scores.oa == 1 and scores.pixels == pytest.approx((256 / 3 - 1) ** 2, rel=0.01)
