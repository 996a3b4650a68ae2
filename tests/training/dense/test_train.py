import json
import shutil
import subprocess

import numpy as np
import pytest
import torch
from archive import pixel_box, write_shapes
from processes import free_port, program
from runs import PAPER_NETWORKS, read, weights
from safetensors.torch import load_file

from cropcube import cube, evaluation, models, training
from cropcube.cube import CubeError
from cropcube.cube.common.recipes import load_recipe
from cropcube.cube.geo.window import Window
from cropcube.cube.sensors import S1, S2
from cropcube.cube.store import schema
from cropcube.cube.store.store import Store
from cropcube.training import loop
from cropcube.training.dense.recipe import BUILT_IN, Recipe


@pytest.fixture
def train(labelled_cube, tmp_path):
    """Trains a narrow network for a few steps, and returns the run's folder."""
    recipe = tmp_path / "narrow.toml"
    recipe.write_text("learning_rate = 1e-2\n[options]\nwidth = 4")

    def train(name="run", cube=labelled_cube, **options):
        usual = {"labels": "primary", "recipe": recipe, "patch": 16, "batch_size": 4}
        usual |= {"epochs": 2, "steps_per_epoch": 3, "validation_steps": 2}
        if "recipe" not in options:
            usual["model"] = "maostfnet"
        training.train(cube, out=tmp_path / name, **usual | options)
        return tmp_path / name

    return train


@pytest.mark.parametrize("model", PAPER_NETWORKS)
@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_every_model_learns_saves_and_predicts(labelled_cube, run, tmp_path, model, full):
    recipe = tmp_path / "recipe.toml"
    out = tmp_path / "run"
    map = tmp_path / "map.tif"
    lines = [
        "patch = 16",
        "batch_size = 16",
        "epochs = 1",
        "learning_rate = 1e-2",
        "distil = false",
    ]
    if full:
        lines += ["steps_per_epoch = 400", "options.width = 16"]
    else:
        lines += ["steps_per_epoch = 60", "validation_steps = 2", "options.width = 8"]
        if model == "tsvit":
            lines.append("options.depth = 1")
    recipe.write_text("\n".join([*lines, "options.dropout = 0"]))
    options = "--model", model, "--labels", "primary", "--recipe", recipe, "--out", out
    assert run("train", labelled_cube, *options)[0] == 0
    runtime = "auto" if full else "torch"
    assert run("predict", out, labelled_cube, "--out", map, "--runtime", runtime)[0] == 0
    scores = json.loads(run("evaluate", map, labelled_cube, "--against", "truth", "--json")[1])
    assert scores["kappa"] > (0.5 if full else 0.15)


def test_one_seed_gives_one_result_across_an_interruption(train, monkeypatch):
    whole = train("whole", random_months=True)
    step = loop._Trainer.step

    def interrupted(trainer, batch, number):
        if number == 4:
            raise KeyboardInterrupt
        return step(trainer, batch, number)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop._Trainer, "step", interrupted)
        train("resumed", random_months=True)
    resumed = train("resumed", random_months=True)
    assert weights(resumed) == weights(whole) != weights(train("b", random_months=True, seed=1))
    losses = [
        np.loadtxt(f / "epochs.csv", delimiter=",", skiprows=1)[:, 1] for f in (whole, resumed)
    ]
    np.testing.assert_allclose(*losses, rtol=1e-6)


def spoil(path, subset):
    """Replaces the labels and imagery of a subset with ones."""
    store = Store.open(path)
    store.storage.delete_folder("provenance/cache")
    store.save(store.manifest.changed(inventories={}))
    whole = Window.whole(store.manifest.shape)
    chosen = store.split("default").read(whole) == subset
    arrays = [(store.labels(name), None) for name in ("primary", "coarse")]
    for sensor in (S1, S2):
        arrays += [(store.array(schema.measurements(store.manifest, sensor)), t) for t in range(4)]
    for array, time in arrays:
        array.write(whole, np.where(chosen, 1, array.read(whole, time)), time)
    return path


def test_test_pixels_reach_nothing_and_validation_pixels_only_calibrate(
    train, labelled_cube, tmp_path
):
    path = shutil.copytree(labelled_cube, tmp_path / "spoilt.zarr")
    options = {"epochs": 1, "steps_per_epoch": 4, "patch": 64, "labels": "primary,coarse"}
    clean = train("clean", **options)
    assert weights(train("no-test", spoil(path, schema.TEST), **options)) == weights(clean)
    spoilt = models.load(train("neither", spoil(path, schema.VALIDATION), **options))
    clean = models.load(clean)
    torch.testing.assert_close(
        spoilt.network.state_dict(), clean.network.state_dict(), rtol=0, atol=0
    )
    assert spoilt.card.mean == clean.card.mean
    assert not torch.equal(spoilt.trust.calibration, clean.trust.calibration)


def test_the_student_trains_its_teacher_first(train, labelled_cube, tmp_path):
    options = {"model": "stlrnet", "months": "7,8", "labels": "primary,secondary,coarse"}
    student = train(**options)
    teacher = models.load(student / "teacher").card
    assert (teacher.model, teacher.months) == ("stlrnet-teacher", (6, 7, 8, 9))
    assert weights(train("again", teacher=student / "teacher", **options)) == weights(student)
    with pytest.raises(CubeError, match="trained for months 7,8, not 7"):
        evaluation.predict(student, labelled_cube, out=tmp_path / "map.tif", months="7")

    other = shutil.copytree(labelled_cube, tmp_path / "other.zarr")
    cube.split(other, name="second", seed=1)
    with pytest.raises(CubeError, match="another split"):
        train("leaky", other, teacher=student / "teacher", split="second", **options)


def test_random_months_serve_any_subset(train, labelled_cube, tmp_path):
    run = train(random_months=True)
    for months in ("7", "6,9"):
        out = tmp_path / f"{months}.tif"
        evaluation.predict(run, labelled_cube, out=out, months=months, runtime="torch")
    assert (read(tmp_path / "7.confidence.tif") != read(tmp_path / "6,9.confidence.tif")).any()


@pytest.mark.slow
def test_sparse_labels_train_with_default_settings(archive, tmp_path):
    archive.side = 128
    crops = np.random.default_rng(0).integers(2, size=(8, 8))
    archive.radar("07-05", np.kron(0.02 + 0.1 * crops, np.ones((16, 16))))
    fields = [
        pixel_box(16 * r + 4, 16 * c + 4, 16 * r + 9, 16 * c + 9) for r, c in np.ndindex(8, 8)
    ]
    path = archive.build(region=write_shapes(tmp_path / "all.gpkg", [pixel_box(0, 0, 128, 128)]))
    cube.labels(path, "survey", write_shapes(tmp_path / "a.gpkg", fields, crop=crops.ravel()))
    report = training.train(path, out=tmp_path / "run", model="stlrnet-teacher", epochs=3)
    assert report.split == "default" and report.validation_macro_f1 > 0.9


def test_training_reads_a_cube_on_s3(train, labelled_cube, s3):
    from cropcube.cube.common.storage import storage_at

    for file in filter(lambda path: path.is_file(), labelled_cube.rglob("*")):
        storage_at(s3).put(str(file.relative_to(labelled_cube)), file.read_bytes())
    assert weights(train("remote", s3)) == weights(train("local"))


RANK_SCRIPT = """
import os, sys
from safetensors.torch import save_file
from cropcube import training
from cropcube.training import loop

def recorded(trainer, batch, number, step=loop._Trainer.step):
    loss = step(trainer, batch, number)
    state = {name: each.contiguous() for name, each in trainer.model.named_parameters()}
    save_file(state | {"batch": batch["sar"]}, f"{os.environ['RANK']}.safetensors")
    return loss

loop._Trainer.step = recorded
sizes = {"patch": 16, "batch_size": 8, "epochs": 1, "steps_per_epoch": 30}
training.train(sys.argv[1], model="unet", recipe="narrow.toml", out="run", **sizes)
training.train(sys.argv[1], model="unet", recipe="narrow.toml", out="run", **sizes)  # Up to date.
"""


@pytest.mark.slow
def test_two_processes_keep_equal_weights_from_different_patches(small_cube, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)
    (tmp_path / "narrow.toml").write_text("learning_rate = 2e-2\n[options]\nwidth = 4")
    launcher = f"--nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    command = [program("torchrun"), *launcher.split(), "rank.py", small_cube]
    subprocess.run(command, check=True, cwd=tmp_path)
    first, second = (load_file(tmp_path / f"{rank}.safetensors") for rank in (0, 1))
    assert not torch.equal(first.pop("batch"), second.pop("batch"))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    run = models.load(tmp_path / "run")
    torch.testing.assert_close(dict(run.network.named_parameters()), first, rtol=0, atol=0)
    assert run.card.validation_macro_f1 > 0.8


def test_a_run_is_never_replaced_unasked(train):
    before = weights(run := train())
    assert weights(train()) == before
    with pytest.raises(CubeError, match=r"other settings \(epochs\)"):
        train(epochs=1)
    (run.parent / "notes").mkdir()
    (run.parent / "notes" / "a.txt").touch()
    with pytest.raises(CubeError, match="not a run"):
        train("notes", overwrite=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": None}, "several label sources"),
        ({"labels": "primry"}, "Did you mean 'primary'"),
        ({"model": "resnet"}, "Unknown model"),
        ({"months": "5,6"}, "lacks month 5"),
        ({"patch": 20}, "multiple of 8"),
        ({"epochs": 0}, "epochs"),
        ({"months": "9-6"}, "lacks month"),
        ({"device": "tpu"}, "Unknown device"),
        ({"recipe": "fast"}, "Unknown recipe"),
        ({"model": "unet", "random_months": True}, "cannot hide months"),
    ],
)
def test_bad_options(train, tmp_path, options, message):
    with pytest.raises(CubeError, match=message):
        train(**options)
    assert not (tmp_path / "run").exists()


def test_a_recipe_with_an_unknown_key_is_refused(train, tmp_path):
    (tmp_path / "typo.toml").write_text("learning_rte = 1")
    with pytest.raises(CubeError, match="learning_rte: no such key"):
        train(recipe=tmp_path / "typo.toml")


@pytest.mark.parametrize("name", ["maostfnet-paper", "stlrnet-paper"])
def test_the_papers_recipes_run(train, labelled_cube, tmp_path, name):
    recipe = load_recipe(Recipe, name, BUILT_IN, {})
    assert (recipe.epochs, recipe.patience, recipe.patch, recipe.fill) == (120, 15, 256, "raw-zero")
    path = shutil.copytree(labelled_cube, tmp_path / "cube.zarr")
    run = models.load(train(cube=path, recipe=name, epochs=1))
    assert run.card.split == "hash" and cube.info(path).splits["hash"].buffer == 0
    gap = torch.full((1, len(run.card.months), 9, 1, 1), -32768, dtype=torch.int16)
    filled = run.standardise(gap[:, :, :7], gap[:, :, 7:])[0, ..., 0, 0]
    np.testing.assert_allclose(filled, -np.divide(run.card.mean, run.card.deviation), rtol=1e-5)
