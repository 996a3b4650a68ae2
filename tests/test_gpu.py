"""Whole commands on a GPU beside the CPU. `make acceptance` rehearses them on the CPU alone."""

import pytest
from made_up import parcel_rows, saved
from runs import read

from cropcube import evaluation, training
from cropcube.models.device import choose_device

GPU = choose_device().type
DEVICES = [
    pytest.param("cpu", marks=pytest.mark.acceptance),
    pytest.param(GPU, id="gpu", marks=pytest.mark.skipif(GPU == "cpu", reason="there is no GPU")),
]
SIZES = {
    "compact": {"epochs": 2, "steps_per_epoch": 60},
    "stlrnet": {"epochs": 1, "steps_per_epoch": 100, "patch": 32, "batch_size": 8},
}


@pytest.mark.parametrize("model", SIZES)
@pytest.mark.parametrize("device", DEVICES)
def test_a_run_from_the_device_maps_there_as_on_the_cpu(labelled_cube, tmp_path, device, model):
    run = tmp_path / "run"
    options = {"model": model, "labels": "truth", "device": device} | SIZES[model]
    training.train(labelled_cube, out=run, **options)
    evaluation.predict(run, labelled_cube, out=tmp_path / "device.tif", device=device)
    evaluation.predict(run, labelled_cube, out=tmp_path / "cpu.tif", device="cpu")
    assert (read(tmp_path / "device.tif") == read(tmp_path / "cpu.tif")).mean() > 0.98
    assert evaluation.evaluate(tmp_path / "device.tif", labelled_cube, against="truth").oa > 0.6


@pytest.mark.parametrize("model", ["ensemble", "gcat"])
@pytest.mark.parametrize("device", DEVICES)
def test_a_parcel_run_from_the_device_scores_as_on_the_cpu(tmp_path, device, model):
    table = saved(parcel_rows(240), tmp_path / "table.parquet")
    recipe = tmp_path / "small.toml"
    recipe.write_text("optimisation = { epochs = 6, learning_rate = 0.01 }\nsplit.folds = 0")
    run = tmp_path / "run"
    training.parcels.train(table, out=run, model=model, recipe=recipe, device=device)
    there = evaluation.parcels.evaluate(run, table, device=device).full_season
    on_cpu = evaluation.parcels.evaluate(run, table, device="cpu").full_season
    assert there.nll == pytest.approx(on_cpu.nll, abs=0.02)
    assert there.macro_f1.value > 0.8
