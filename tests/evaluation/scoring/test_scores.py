import json
import shutil

import numpy as np
import pytest
import shapely
from affine import Affine
from archive import stored, write_shapes
from hypothesis import given, settings
from hypothesis import strategies as st
from runs import read, write_map
from sklearn import metrics

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store
from cropcube.evaluation.boundary import boundary_counts, boundary_f1
from cropcube.evaluation.confusion import Confusion, block_interval
from cropcube.evaluation.scoring.voting import vote

CROPS = ("rice", "maize", "soybean", "other")


@pytest.fixture(scope="module")
def map(trained_run, labelled_cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("map") / "map.tif"
    evaluation.predict(trained_run, labelled_cube, out=out, runtime="torch")
    return out


def scikit_learn(reference, predicted):
    present = {"labels": np.unique(reference), "average": "macro"}
    return {
        "oa": metrics.accuracy_score(reference, predicted),
        "aa": metrics.recall_score(reference, predicted, **present),
        "kappa": metrics.cohen_kappa_score(reference, predicted),
        "macro_f1": metrics.f1_score(reference, predicted, **present),
        "miou": metrics.jaccard_score(reference, predicted, **present),
    }


@given(st.integers(0, 999), st.integers(2, 30))
@settings(max_examples=15)
def test_scores_equal_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    reference, guesses = random.integers(classes, size=(2, 60), dtype=np.uint8)
    predicted = np.where(random.random(60) < 0.6, reference, guesses)
    matrix = Confusion.of(reference, predicted, classes)
    for name, value in scikit_learn(reference, predicted).items():
        assert getattr(matrix, name) == pytest.approx(value)


def with_margins(precision, recall, support):
    """A matrix with these class scores, by iterative proportional fitting."""
    correct = np.multiply(recall, support)
    errors = 1 - np.eye(len(support))
    for _ in range(500):
        errors *= ((support - correct) / errors.sum(1))[:, None]
        errors *= (correct / precision - correct) / errors.sum(0)
    return Confusion(errors + np.diag(correct))


def test_the_papers_known_answers():
    f1 = np.array([0.958, 0.944, 0.897, 0.949])
    maostfnet = with_margins(f1, f1, 1 / (1 - f1))
    assert (maostfnet.macro_f1, maostfnet.miou) == pytest.approx((0.937, 0.882), abs=1e-3)
    precision, recall = np.array([[0.617, 0.896, 0.548, 0.895], [0.941, 0.749, 0.673, 0.725]])
    # The paper gives no supports; these make as many pixels predicted as there are.
    surplus = recall / precision - 1
    stlrnet = with_margins(
        precision, recall, [1, 1.3, 0.3, -(surplus[:3] @ [1, 1.3, 0.3]) / surplus[3]]
    )
    found = stlrnet.aa, stlrnet.macro_f1, stlrnet.miou
    assert found == pytest.approx((0.772, 0.742, 0.596), abs=1e-3)


def test_boundaries_match_within_one_pixel():
    def score(shift):
        reference, predicted = (np.tile(np.arange(12) > 4 + s, (6, 1)) for s in (0, shift))
        valid = np.ones((6, 12), bool)
        return boundary_f1(boundary_counts(reference, predicted, valid, np.s_[:, :]))

    assert [score(shift) for shift in range(4)] == [1, 1, 0.5, 0]


def test_block_intervals_cover_the_truth_when_errors_cluster():
    random, covered = np.random.default_rng(0), []
    for _ in range(200):
        right = random.binomial(1000, random.beta(8, 2, 60))
        low, high = block_interval(right, lambda sums: sums / 60_000)
        covered.append(low < 0.8 < high)
    assert 0.9 < np.mean(covered) < 0.99


def test_the_test_blocks_are_scored_by_default(map, labelled_cube, run):
    scores, found = (
        json.loads(run("evaluate", map, labelled_cube, "--json")[1]),
        stored(labelled_cube),
    )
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
    monkeypatch.setattr("cropcube.evaluation.scoring.evaluate.TILE", 100)
    assert (
        evaluation.evaluate(map, labelled_cube, **options).model_dump_json()
        == whole.model_dump_json()
    )


def test_zones_conflicts_and_strata(map, labelled_cube, tmp_path):
    grid, found = Store.open(labelled_cube).grid, stored(labelled_cube)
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


def test_a_paired_interval_against_a_baseline(map, labelled_cube, tmp_path):
    worse = np.where(np.random.default_rng(0).random((256, 256)) < 0.02, 0, read(map))
    transform = Store.open(labelled_cube).grid.transform
    # Its legend is in another order: classes match by name.
    baseline = write_map(tmp_path / "worse.tif", 3 - worse, CROPS[::-1], transform)
    scores = evaluation.evaluate(map, labelled_cube, subset="all", baseline=baseline)
    truth = stored(labelled_cube)["labels_primary"]
    assert scores.baseline["oa"].difference == pytest.approx(scores.oa - (worse == truth).mean())
    low, high = scores.baseline["oa"].interval
    assert 0 < low < high < low + np.ptp(scores.intervals["oa"]) / 4


def test_test_scores_are_refused_against_another_split(map, labelled_cube, tmp_path):
    root = (other := shutil.copytree(labelled_cube, tmp_path / "cube.zarr")) / "zarr.json"
    root.write_text(root.read_text().replace(cube.split(other).fingerprint, "another"))
    with pytest.raises(CubeError, match="may have been trained on"):
        evaluation.evaluate(map, other)


def test_a_report_is_never_replaced_unasked(map, labelled_cube, tmp_path):
    for _ in range(2):
        evaluation.evaluate(map, labelled_cube, report=(report := tmp_path / "report.html"))
    written = report.read_bytes()
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.evaluate(map, labelled_cube, subset="all", report=report)
    assert report.read_bytes() == written


def test_users_text_stays_text_in_the_report(map, labelled_cube, tmp_path):
    name = "<b>=1+1</b>$\\frac$"
    odd = write_map(
        tmp_path / "a.tif", read(map), (name, *CROPS[1:]), Store.open(labelled_cube).grid.transform
    )
    options = {"against": "truth", "subset": "all", "report": tmp_path / "report.html"}
    evaluation.evaluate(odd, labelled_cube, **options)
    page = options["report"].read_text()
    assert "&lt;b&gt;=1+1" in page and "<b>" not in page and "data:image/png" in page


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


def test_native_scores_count_whole_cells_of_the_coarse_grid(labelled_cube, tmp_path):
    found, transform = stored(labelled_cube), Store.open(labelled_cube).grid.transform
    same = write_map(tmp_path / "same.tif", found["labels_coarse"], CROPS, transform)
    scores = evaluation.evaluate(same, labelled_cube, against="coarse", subset="all", native=True)
    assert scores.oa == 1 and scores.pixels == pytest.approx((256 / 3 - 1) ** 2, rel=0.01)
