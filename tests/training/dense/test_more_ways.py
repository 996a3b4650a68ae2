"""Several cubes, fine-tuning, chosen channels, and networks of the user's own."""

import pickle
import sys

import numpy as np
import pytest
import shapely
import torch
from archive import pixel_box, write_shapes
from processes import dask_cluster
from pyproj import Transformer
from runs import radar_cube, read, weights

from cropcube import cube, evaluation, models
from cropcube.cube import CubeError
from cropcube.cube.common.runner import Runner
from cropcube.cube.geo.window import Window
from cropcube.cube.labelling.fusion import FusionWeights
from cropcube.cube.sensors import NODATA
from cropcube.cube.store.schema import TEST, TRAIN
from cropcube.cube.store.store import Store
from cropcube.models import registry
from cropcube.models.dense.transfer import transfer
from cropcube.training.dense.cubes import label_stacks
from cropcube.training.dense.gaps import hide_observations
from cropcube.training.dense.plan import TrainingPlan
from cropcube.training.dense.recipe import Recipe

OWN_NETWORK = """
from torch import nn

class Pixels(nn.Module):
    def __init__(self, classes, channels, periods, hidden=8):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(channels * periods, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, classes, 1)
        )

    def forward(self, features):
        return self.layers(features.view(len(features), -1, *features.shape[3:]))
"""


def joined(*paths):
    stacks = label_stacks([Store.open(path) for path in paths], None, FusionWeights())
    with Runner() as runner:
        return TrainingPlan.of(stacks, Recipe(model="unet")).with_splits(None, runner, False).cubes


def ground_of(store, pixels):
    """The centres of these pixels, in one CRS for all cubes."""
    rows, columns = np.nonzero(pixels)
    move = Transformer.from_crs(store.manifest.crs, "EPSG:32651", always_xy=True)
    x, y = move.transform(*store.grid.transform @ (columns + 0.5, rows + 0.5))
    return shapely.points(x, y)


def whole(store):
    return Window.whole(store.manifest.shape)


def test_two_cubes_train_one_run_with_classes_matched_by_name(train_small, small_cube, tmp_path):
    other = radar_cube(tmp_path / "b", names=("other", "maize", "rice"), seed=1, left=100)
    run = train_small(small_cube, other, steps_per_epoch=40, batch_size=8)
    card = models.load(run).card
    assert card.classes == ("rice", "maize", "other")
    assert len(card.test_splits) == len(card.label_fingerprints) == 2
    for number, path in enumerate((small_cube, other)):
        map = tmp_path / f"{number}.tif"
        evaluation.predict(run, path, out=map, runtime="torch")
        assert evaluation.evaluate(map, path).oa > 0.8


@pytest.mark.parametrize("split_before", [False, True])
@pytest.mark.parametrize("grid", [{}, {"left": 21}, {"left": 10, "crs": "EPSG:32652"}])
def test_no_place_is_in_both_training_and_test(small_cube, tmp_path, grid, split_before):
    other = radar_cube(tmp_path / "b", seed=1, **grid)
    if split_before:
        cube.split(other, seed=7, block=16)
    cubes = joined(small_cube, other)
    for trained, tested in (cubes, cubes[::-1]):
        training = ground_of(trained.store, trained.subsets(whole(trained.store)) == TRAIN)
        stored_split = tested.store.split("default").read(whole(tested.store))
        test = ground_of(tested.store, stored_split == TEST)
        _, distances = shapely.STRtree(test).query_nearest(training, return_distance=True)
        assert len(training) > 200 and distances.min() > 15


def test_a_second_year_takes_over_the_split_of_the_first(small_cube, tmp_path):
    cube.split(small_cube, seed=3)
    first, second = joined(small_cube, radar_cube(tmp_path / "b", seed=1))
    stored = first.store.split("default").read(whole(first.store))
    np.testing.assert_array_equal(second.subsets(whole(second.store)), stored)


def test_a_cube_with_too_few_labels_for_a_split_only_trains(small_cube, tmp_path):
    other = radar_cube(tmp_path / "b", left=100)
    fields = [pixel_box(0, 100, 3, 103), pixel_box(4, 104, 7, 107)]
    survey = write_shapes(tmp_path / "two.gpkg", fields, crop=["rice", "maize"])
    cube.labels(other, "crops", survey, column="crop", overwrite=True)
    _, second = joined(small_cube, other)
    assert second.split is None and (second.subsets(whole(second.store)) == TRAIN).all()
    with pytest.raises(CubeError, match="leaves a subset empty"):
        joined(other)


def test_cubes_that_cannot_be_joined_are_refused(train_small, small_cube, tmp_path):
    with pytest.raises(CubeError, match="the same cube"):
        train_small(small_cube, small_cube)
    with pytest.raises(CubeError, match="no month in common"):
        train_small(small_cube, radar_cube(tmp_path / "june", days=["06-05"], months="6"))
    with pytest.raises(CubeError, match="on the ground"):
        train_small(small_cube, radar_cube(tmp_path / "web", crs="EPSG:3857"))


def test_fine_tuning_starts_from_the_run_and_learns_another_class(train_small, tmp_path):
    first = models.load(train_small(steps_per_epoch=30))
    other = radar_cube(tmp_path / "b", names=("other", "maize", "rice"), seed=1, left=100)
    tuned = models.load(train_small(other, out="tuned", from_run=first, steps_per_epoch=30))
    assert (tuned.card.model, tuned.card.classes) == ("unet", ("other", "maize", "rice"))
    assert tuned.card.mean == first.card.mean and tuned.card.validation_macro_f1 > 0.8
    assert set(tuned.card.label_fingerprints) > set(first.card.label_fingerprints)

    still = models.load(train_small(other, out="a", from_run=first, settings="learning_rate=1e-9"))
    old = first.network.classifier.weight
    torch.testing.assert_close(still.network.classifier.weight[[2, 1]], old)
    with pytest.raises(CubeError, match="model of the run given as --from is unet"):
        train_small(other, out="b-run", from_run=first, model="utae")


@pytest.mark.parametrize("model", ["maostfnet", "late-fusion", "tsvit"])
def test_transfer_moves_each_class_to_its_new_place(trained_run, model):
    card = models.load(trained_run).card.model_copy(
        update={"model": model, "options": {"width": 4}}
    )
    source = models.DenseRun.of(card)
    target = models.DenseRun.of(card.model_copy(update={"classes": card.classes[::-1]}))
    transfer(source, target)
    features = torch.randn(1, 4, 16, 8, 8)
    torch.testing.assert_close(target.network(features).flip(1), source.network(features))


def test_fine_tuning_on_another_split_of_the_same_labels_has_no_test_blocks(
    train_small, small_cube
):
    first = train_small()
    cube.split(small_cube, name="second", seed=1)
    assert models.load(train_small(out="same", from_run=first)).card.test_splits
    assert not models.load(train_small(out="b", from_run=first, split="second")).card.test_splits


def test_a_run_has_seen_its_ground_even_if_the_labels_were_edited(train_small, tmp_path):
    first = train_small()
    for name, left in (("same", 0), ("elsewhere", 100)):
        relabelled = radar_cube(tmp_path / name, seed=2, left=left)
        cube.split(relabelled, seed=5)
        tuned = models.load(train_small(relabelled, out=f"{name}-run", from_run=first))
        assert bool(tuned.card.test_splits) == (name == "elsewhere")


def test_the_default_split_is_made_when_it_is_asked_for(train_small, tmp_path):
    assert models.load(train_small(radar_cube(tmp_path / "new"), split="default")).card.test_splits


def test_an_opened_cube_trains_as_its_path_does(train_small, small_cube):
    assert weights(train_small(cube.open(small_cube))) == weights(train_small(out="by-path"))


@pytest.mark.parametrize(
    ("options", "model", "width"),
    [
        ({"recipe": None, "model": None}, "compact", None),
        ({"recipe": "quick", "model": None}, "compact", None),
        ({"recipe": "quick", "model": "stlrnet-teacher"}, "stlrnet-teacher", 16),
        ({"settings": "[options]\nwidth = 4\nfusion = 'fixed'", "model": None}, "maostfnet", 4),
    ],
)
def test_the_default_model_is_compact_unless_the_recipe_needs_another(
    train_small, options, model, width
):
    run = models.load(train_small(**options, patch=None))
    assert (run.card.model, run.card.recipe["options"].get("width")) == (model, width)
    assert run.trust.is_calibrated and run.card.learned_gaps


def test_compact_joins_cubes_and_is_fine_tuned_to_another_class(train_small, small_cube, tmp_path):
    other = radar_cube(tmp_path / "b", names=("other", "maize", "rice"), seed=1, left=30)
    brief = {"settings": "cross_validate = false", "steps_per_epoch": 30, "batch_size": None}
    first = train_small(model="compact", **brief)
    brief["steps_per_epoch"] = 120
    tuned = models.load(train_small(small_cube, other, out="tuned", from_run=first, **brief))
    assert (tuned.card.model, tuned.card.classes) == ("compact", ("rice", "maize", "other"))
    assert tuned.card.validation_macro_f1 > 0.9 and tuned.card.training_years == (2019, 2019)


def test_a_recipe_chooses_channels(train_small, labelled_cube):
    settings = 'channels = ["vh", "ndvi", "GNDVI"]\n[options]\nwidth = 4'
    run = models.load(train_small(labelled_cube, labels="truth", settings=settings))
    assert run.card.channels == ("NDVI", "GNDVI", "VH")
    patch = cube.patches(labelled_cube, labels="truth", patch=64)[0]
    inputs = run.standardise(*(torch.from_numpy(patch[name][None]) for name in ("optical", "sar")))
    seen = patch["sar"][0, 1] != NODATA
    expected = (patch["sar"][0, 1] / 100 - run.card.mean[0][2]) / run.card.deviation[0][2]
    np.testing.assert_allclose(inputs[0, 0, 2][seen], expected[seen], atol=1e-5)


def test_hiding_makes_gaps_but_keeps_a_period_and_changes_no_value():
    torch.manual_seed(0)
    optical, sar = torch.randint(1, 999, (2, 400, 4, 2, 8, 8), dtype=torch.int16)
    clouded, radar = hide_observations(optical, sar)
    hidden = clouded == NODATA
    assert torch.equal(clouded[~hidden], optical[~hidden])
    assert torch.equal(hidden[:, :, 0], hidden[:, :, 1])
    by_image = hidden.float().mean((2, 3, 4))
    assert (by_image == 0).any(1).all()
    assert 0.4 < (by_image == 0).all(1).float().mean() < 0.75
    assert ((by_image > 0) & (by_image < 1)).any() and (by_image[:, 1:3] == 1).all(1).any()
    assert 0 < (radar == NODATA).float().mean() < 0.1


def test_observations_are_hidden_unless_the_recipe_says_not(train_small):
    runs = [
        train_small(
            out=switch,
            settings=f"hide_observations = {switch}",
            steps_per_epoch=6,
            model="stlrnet-teacher",
        )
        for switch in ("true", "false")
    ]
    assert [models.load(run).card.learned_gaps for run in runs] == [True, False]
    first, second = (models.load(run).network.head[0].weight for run in runs)
    assert not torch.equal(first, second)


@pytest.fixture
def own_module(tmp_path, monkeypatch):
    """`my_networks.py` in the working folder. Returns a function that forgets its import."""
    (tmp_path / "my_networks.py").write_text(OWN_NETWORK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        sys.modules.pop("my_networks", None)
        for name in set(registry._NETWORKS) - set(models.NAMES):
            del registry._NETWORKS[name]

    yield forget
    forget()


def test_a_users_module_trains_and_is_imported_only_when_named(
    train_small, small_cube, own_module, tmp_path
):
    name = "my_networks:Pixels"
    settings = "learning_rate = 5e-2\n[options]\nhidden = 6"
    run = train_small(model=name, settings=settings, steps_per_epoch=30)
    own_module()
    for load in (models.load, lambda run: train_small(out="tuned", from_run=run)):
        with pytest.raises(CubeError, match="never imports code"):
            load(run)
    assert "my_networks" not in sys.modules
    evaluation.predict(run, small_cube, out=tmp_path / "map.tif", model=name, all_land=True)
    assert evaluation.evaluate(tmp_path / "map.tif", small_cube).oa > 0.95
    assert models.load(run).network.module.layers[0].out_channels == 6


def test_a_users_module_reaches_a_worker_that_lacks_its_file(own_module, tmp_path):
    network = models.create("my_networks:Pixels", classes=2, months=[7], channels=["VV"])
    features = torch.randn(1, 1, 1, 4, 4)
    job = pickle.dumps((network, features, network(features).detach()))
    (tmp_path / "my_networks.py").unlink()
    own_module()
    network, features, expected = pickle.loads(job)
    assert "my_networks" not in sys.modules and torch.equal(network(features), expected)


@pytest.mark.acceptance
def test_a_users_module_maps_on_a_cluster(train_small, small_cube, own_module, tmp_path):
    run = train_small(model="my_networks:Pixels", settings="seed = 1", steps_per_epoch=20)
    with dask_cluster(tmp_path) as (address, _):
        evaluation.predict(run, small_cube, out="far.tif", all_land=True, scheduler=address)
    evaluation.predict(run, small_cube, out="near.tif", all_land=True)
    np.testing.assert_array_equal(read("far.confidence.tif"), read("near.confidence.tif"))


def test_a_registered_module_trains_under_its_name(train_small, own_module):
    class Smooth(torch.nn.Conv2d):
        halo = 1

        def __init__(self, classes, channels):
            super().__init__(channels, classes, 3, padding=1)

        def forward(self, features):
            return super().forward(features.mean(1))

    models.register("Smooth", Smooth)
    run = models.load(train_small(model="smooth", settings="seed = 1"))
    assert (run.card.model, run.network.halo, run.network.window) == ("smooth", 1, None)
    with pytest.raises(CubeError, match="built-in"):
        models.register("unet", Smooth)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("no_such_module:Net", "Cannot import no_such_module"),
        ("my_networks:Pixel", "has no class Pixel"),
        ("my_networks:nn", "derived from torch.nn.Module"),
        ("my_networks.py/x:", "package.module:Class"),
        ("torch.nn:Linear", "Cannot create Linear"),
        ("torch.nn:Identity", "must return logits shaped"),
    ],
)
def test_an_unsuitable_module_is_refused(train_small, own_module, name, message):
    with pytest.raises(CubeError, match=message):
        train_small(model=name, settings="seed = 1")
