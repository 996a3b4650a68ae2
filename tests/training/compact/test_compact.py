"""`compact`, `forest` and trust, on simulated data."""

import math
import shutil

import geopandas
import numpy as np
import pandas as pd
import pytest
import torch
from archive import Archive, write_raster
from hypothesis import given
from hypothesis import strategies as st
from runs import radar_cube, read, weights, whole_input
from sklearn.metrics import f1_score

from cropcube import cube, evaluation, models, training
from cropcube.cube.common.errors import CubeError
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.models.dense.trust import Trust, calibrated
from cropcube.training.compact import folds, network, sample, tasks
from cropcube.training.dense.train import TRAINERS
from cropcube.training.trust import HeldOut, fit_calibration

BRIEFLY = {"epochs": 2, "steps_per_epoch": 3}


class Stop(Exception):
    pass


@pytest.fixture(scope="module")
def compact_run(labelled_cube, tmp_path_factory):
    out = tmp_path_factory.mktemp("compact") / "run"
    training.train(labelled_cube, labels="truth", out=out, epochs=1, steps_per_epoch=60)
    return models.load(out)


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return radar_cube(tmp_path_factory.mktemp("radar"))


@pytest.fixture(scope="module")
def surveyed(labelled_cube, tmp_path_factory):
    """A copy of the cube with 120 points as the labels `survey`, and those points."""
    folder = tmp_path_factory.mktemp("survey")
    path = shutil.copytree(labelled_cube, folder / "cube.zarr")
    dataset = cube.open(path)
    classes = truth(path)
    rows, columns = np.random.default_rng(0).permutation(np.argwhere(classes < 255))[:120].T
    places = geopandas.points_from_xy(dataset.x[columns], dataset.y[rows])
    names = np.take(Store.open(path).manifest.labels["truth"].classes, classes[rows, columns])
    points = geopandas.GeoDataFrame(
        {"crop": names}, geometry=places, crs=Store.open(path).lattice.crs
    )
    points.to_file(folder / "points.gpkg")
    cube.labels(path, "survey", folder / "points.gpkg", column="crop")
    return path, points


@pytest.fixture
def job_of(monkeypatch, tmp_path):
    def job_of(path, **options):
        def stop(job):
            raise Stop(job)

        monkeypatch.setitem(TRAINERS, "compact", stop)
        with pytest.raises(Stop) as stopped:
            training.train(path, out=tmp_path / "run", **options)
        return stopped.value.args[0]

    return job_of


def truth(path):
    store = Store.open(path)
    return store.labels("truth").read(Window.whole(store.manifest.shape))


def assess(run, inputs, times=None):
    with torch.no_grad():
        return run.trust(inputs, run.network(inputs, times=times), times)


def test_compact_maps_its_test_blocks_and_any_of_its_months(compact_run, labelled_cube, tmp_path):
    assert compact_run.card.options["context"]
    assert not compact_run.card.cross_validated
    evaluation.predict(compact_run, labelled_cube, out=tmp_path / "map.tif")
    assert evaluation.evaluate(tmp_path / "map.tif", labelled_cube, against="truth").oa > 0.75
    inputs = whole_input(compact_run, labelled_cube)
    early = assess(compact_run, inputs[:, :2], [0, 1])
    classes = truth(labelled_cube)
    assert (early.probabilities[0].argmax(0).numpy() == classes)[classes < 255].mean() > 0.6
    assert (early.unfamiliar | early.few_observations)[0].numpy()[classes < 255].mean() < 0.1


def test_trust_marks_strange_pixels_and_few_observations_but_not_cloud(compact_run, labelled_cube):
    inputs = whole_input(compact_run, labelled_cube)[..., 64:128, 64:128]
    clear = assess(compact_run, inputs)
    assert clear.unfamiliar.float().mean() < 0.1
    assert torch.equal(clear.probabilities.argmax(1), compact_run.network(inputs).argmax(1))
    torch.testing.assert_close(clear.probabilities.sum(1), torch.ones(1, 64, 64))
    assert assess(
        compact_run, inputs + 6 * (-1) ** torch.arange(16)[:, None, None]
    ).unfamiliar.all()

    inputs[:, 1:3, :12] = math.nan
    cloudy = assess(compact_run, inputs)
    assert (cloudy.unfamiliar | cloudy.few_observations).float().mean() < 0.1
    inputs[:, 1:] = math.nan
    one_month = assess(compact_run, inputs)
    assert one_month.few_observations.all()
    assert not one_month.unmapped.any()


@pytest.mark.parametrize("fill", ["mean", "raw-zero"])
def test_a_run_that_never_learned_gaps_leaves_mostly_missing_pixels_unmapped(compact_run, fill):
    card = compact_run.card.model_copy(update={"fill": fill, "learned_gaps": False})
    values = torch.full((1, 4, 16, 1, 3), 0.3)
    values[:, 2:, :12, :, 1] = math.nan
    values[:, 1:, :12, :, 2] = math.nan
    inputs = type(compact_run.standardise)(card).scaled(values, range(4))
    verdict = Trust(card, {})(inputs, torch.zeros(1, 4, 1, 3))
    assert verdict.unmapped.flatten().tolist() == [False, False, True]


def test_calibration_recovers_the_true_chances_with_and_without_gaps():
    torch.manual_seed(0)
    true_logits = 2 * torch.randn(6000, 3, 1, 1)
    labels = torch.distributions.Categorical(logits=true_logits.flatten(1)).sample()
    missing = (torch.rand(6000, 1, 1, 1) < 0.5) / 2
    overconfident = true_logits * (2 + 4 * missing)
    distance = torch.ones_like(missing)
    held_out = HeldOut(overconfident, labels, distance, distance, missing, labels >= 0)
    fitted = fit_calibration(held_out)
    usual = fitted["distances"][0]
    chances = calibrated(overconfident, held_out.evidence, usual, fitted["calibration"])
    assert (overconfident.softmax(1) - true_logits.softmax(1)).abs().mean() > 0.1
    assert (chances - true_logits.softmax(1)).abs().mean() < 0.02


@pytest.mark.parametrize("classes", [2, 30])
def test_confidence_falls_with_distance_and_a_faultless_model_stays_calibrated(classes):
    torch.manual_seed(0)
    labels = torch.randint(classes, (2000,))
    logits = 12 * torch.eye(classes)[labels, :, None, None]
    distance = (torch.randn(2000, 1, 1, 1) / 2).exp().sort(0).values
    held_out = HeldOut(logits, labels, distance, distance, 0 * distance, labels >= 0)
    fitted = fit_calibration(held_out)
    chances = calibrated(logits, held_out.evidence, fitted["distances"][0], fitted["calibration"])
    confidence = chances.amax(1).flatten()
    assert confidence.mean() > 0.95
    assert confidence[:500].min() > confidence[1000] > confidence[-20:].max() + 0.1


@pytest.mark.parametrize("coefficient", [-200.0, 200.0])
def test_chances_stay_numbers_wherever_the_fit_of_a_calibration_strays(coefficient):
    labels = torch.arange(100) % 2
    logits = torch.eye(2)[labels, :, None, None]
    ones = torch.ones(100, 1, 1, 1)
    held_out = HeldOut(logits, labels, ones, ones, 0 * ones, labels >= 0)
    fitted = fit_calibration(held_out)
    strayed = torch.full_like(fitted["calibration"], coefficient)
    chances = calibrated(logits, held_out.evidence, fitted["distances"][0], strayed)
    torch.testing.assert_close(chances.sum(1), ones[:, 0])


def test_calibration_passes_over_answers_that_are_not_numbers():
    labels = torch.arange(100) % 2
    logits = torch.eye(2)[labels, :, None, None]
    ones = torch.ones(100, 1, 1, 1)
    logits[:10] = math.nan
    held_out = HeldOut(logits, labels, ones, ones, 0 * ones, labels >= 0)
    assert fit_calibration(held_out)["calibration"].isfinite().all()
    with pytest.raises(CubeError, match="NaN or infinite logits"):
        fit_calibration(held_out[torch.arange(10)])


@pytest.mark.parametrize("model", ["compact", "forest"])
def test_every_point_trains_and_is_scored_by_a_model_that_never_saw_it(
    surveyed, model, tmp_path, monkeypatch
):
    path, points = surveyed
    seen = []
    on_pixels = network._Learner.on_pixels

    def watched(learner, pixels, *others):
        seen.append(len(pixels))
        return on_pixels(learner, pixels, *others)

    monkeypatch.setattr(network._Learner, "on_pixels", watched)
    recipe = tmp_path / "recipe.toml"
    recipe.write_text("options.trees = 8" if model == "forest" else "steps_per_epoch = 8")
    report = training.train(path, labels="survey", model=model, recipe=recipe, out=tmp_path / "run")
    results = pd.read_parquet(tmp_path / "run" / "cross_validation.parquet")
    assert report.cross_validated
    assert models.load(tmp_path / "run").card.test_splits == ()

    results = results.sort_values(["lon", "lat"])
    points = points.to_crs(4326).assign(lon=lambda rows: rows.geometry.x).sort_values("lon")
    np.testing.assert_allclose(results[["lon", "lat"]], points.get_coordinates(), atol=1e-7)
    assert results["reference"].tolist() == points["crop"].tolist()
    assert (results.groupby("block")["fold"].nunique() == 1).all()
    score = f1_score(results["reference"], results["predicted"], average="macro")
    assert report.validation_macro_f1 == pytest.approx(score)
    assert 0.5 < score < 0.98
    if model == "compact":
        assert seen == [*(120 - np.bincount(results["fold"])), 120]


def test_folds_do_not_start_from_a_run_that_knows_their_labels(small, tmp_path, monkeypatch):
    monkeypatch.setattr(folds, "FOLDS", 2)
    training.train(small, out=tmp_path / "first", **BRIEFLY)
    transfers = []
    monkeypatch.setattr(network, "transfer", lambda *runs: transfers.append(runs))
    report = training.train(small, from_run=tmp_path / "first", out=tmp_path / "tuned", **BRIEFLY)
    assert report.cross_validated
    assert len(transfers) == 1  # For the final model alone.


def test_a_forest_is_saved_without_pickles_and_maps_radar_alone(small, tmp_path):
    (tmp_path / "recipe.toml").write_text("cross_validate = false\noptions.trees = 3")
    options = {"model": "forest", "recipe": tmp_path / "recipe.toml"}
    training.train(small, out=tmp_path / "run", **options)
    assert {path.suffix for path in (tmp_path / "run").glob("[!.]*")} == {".json", ".safetensors"}
    evaluation.predict(tmp_path / "run", small, out=tmp_path / "map.tif", all_land=True)
    store = Store.open(small)
    labels = store.labels("crops").read(Window.whole(store.manifest.shape))
    np.testing.assert_array_equal(read(tmp_path / "map.tif")[labels < 255], labels[labels < 255])
    with pytest.raises(CubeError, match="neither fine-tuned nor distilled"):
        training.train(small, from_run=tmp_path / "run", out=tmp_path / "tuned")


@pytest.mark.parametrize("stage", [tasks.PixelStage, tasks.TileStage])
def test_one_seed_gives_one_run_across_an_interruption(small, stage, tmp_path, monkeypatch):
    cube.split(small)
    options = BRIEFLY | {"split": "default"}
    training.train(small, out=tmp_path / "whole", **options)
    batches = stage.batches

    def interrupted(task, epoch, first_step):
        for step, batch in enumerate(batches(task, epoch, first_step)):
            if (epoch, step) == (1, 2):
                raise KeyboardInterrupt
            yield batch

    with monkeypatch.context() as patch:
        patch.setattr(stage, "batches", interrupted)
        with pytest.raises(KeyboardInterrupt):
            training.train(small, out=tmp_path / "resumed", **options)
    training.train(small, out=tmp_path / "resumed", **options)
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole")


def test_samples_are_bounded_and_balanced_and_hold_the_cubes_own_values(labelled_cube, job_of):
    job = job_of(labelled_cube, labels="truth")
    pixels, tiles = sample.Sampler(job.data, job.card).training(2000, 5)
    assert len(tiles) <= 5 + 4 * 3
    roots = np.sqrt(job.data.class_pixels[0])
    np.testing.assert_allclose(pixels.class_pixels(4), 2000 * roots / roots.sum(), rtol=0.2)
    _, rows, columns = pixels.places.numpy().T
    dataset = cube.open(labelled_cube)
    assert (dataset["split_default"].values[rows, columns] == 0).all()
    np.testing.assert_array_equal(pixels.labels.flatten(), truth(labelled_cube)[rows, columns])
    expected = dataset["features"].values[:, :, rows, columns].transpose(2, 0, 1)
    np.testing.assert_allclose(pixels.features.flatten(2), expected, rtol=1e-3, atol=1e-4)


def test_a_class_of_one_pixel_gets_a_tile():
    labels = np.zeros((256, 256), np.uint8)
    labels[70, 200] = 1
    chooser = sample.TileChooser(np.array([10**9, 1]), np.random.default_rng(0))
    assert [64, 192] in chooser.corners(labels, 0).tolist()


def test_fused_labels_and_a_teacher_each_enter_the_loss(labelled_cube, compact_run, job_of):
    job = job_of(labelled_cube, labels="primary,secondary", teacher=compact_run)
    pixels, _ = sample.Sampler(job.data, job.card, job.teacher).training(500)
    batch = pixels.to(torch.device("cpu"))
    _, rows, columns = pixels.places.T
    logits = compact_run.network(whole_input(compact_run, labelled_cube))[0, :, rows, columns].T
    assert (batch.teacher.flatten(1).argmax(1) == logits.argmax(1)).float().mean() > 0.97
    assert len(batch.weights.unique()) > 1
    guess = torch.randn_like(batch.teacher)
    loss = batch.loss(guess, job.recipe.loss, None)
    for term in ("soft", "distillation"):
        assert batch.loss(guess, job.recipe.loss.model_copy(update={term: 0}), None) < loss
    assert not folds.has_few_labels(job)


def test_a_hundred_classes_are_learned(tmp_path):
    archive = Archive(tmp_path, side=40)
    classes = np.kron(np.arange(100).reshape(10, 10), np.ones((4, 4), int))
    decibels = np.random.default_rng(0).uniform(-25, -5, (4, 100))
    for month, levels in enumerate(decibels, 6):
        archive.radar(f"0{month}-05", 10 ** (levels[classes] / 10))
    path = archive.build(months="6-9")
    codes = {code + 1: f"crop {code}" for code in range(100)}
    cube.labels(path, "crops", write_raster(tmp_path / "l.tif", np.uint8(classes + 1)), codes=codes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(folds, "FOLDS", 2)
        training.train(path, out=tmp_path / "run", epochs=1, steps_per_epoch=80)
    run = models.load(tmp_path / "run")
    store = Store.open(path)
    labels = store.labels("crops").read(Window.whole(store.manifest.shape))
    predicted = run.network(whole_input(run, path))[0].argmax(0).numpy()
    assert (predicted == labels)[labels < 255].mean() > 0.4


@given(st.integers(0, 10_000), st.integers(2, 80))
def test_folds_keep_fields_whole_and_spread_each_class(seed, count):
    random = np.random.default_rng(seed)
    fields = np.arange(count).repeat(3)
    centres = np.column_stack([random.uniform(0, 500, (count, 2)), np.zeros(count)])
    labels = random.integers(3, size=count)[fields]
    blocks = folds.spatial_blocks(centres[fields] + random.random((3 * count, 3)), fields)
    table = pd.DataFrame({"field": fields, "label": labels, "block": blocks})
    table["fold"] = folds.assign_folds(blocks, labels, seed)[blocks]
    assert (table.groupby("field")["block"].nunique() == 1).all()
    assert table["fold"].nunique() == min(folds.FOLDS, count)
    spread = table.groupby("label")[["block", "fold"]].nunique()
    assert (spread["fold"] >= spread["block"].clip(upper=2)).all()
