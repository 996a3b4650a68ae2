import tomllib
from datetime import date

import numpy as np
import pandas as pd
import pytest
from made_up import parcel_rows, saved

from cropcube.cube.common.errors import CubeError
from cropcube.cube.parcels.blocks import spatial_blocks
from cropcube.cube.parcels.extraction.recipe import BUILT_IN_KEEPS_CLOUDS
from cropcube.evaluation.parcels import calibrate, decide, evaluate
from cropcube.models.parcels.registry import MODELS
from cropcube.training.parcels import fitting, train
from cropcube.training.parcels.prefixes import PrefixTask, class_weights
from cropcube.training.parcels.recipe import RECIPES
from cropcube.training.parcels.split import one_role_a_place

ROWS = parcel_rows(240)
SMALL = """
boosting_rounds = 3
architecture.width = 16
optimisation = { epochs = 4, learning_rate = 0.02 }
split.folds = 0
"""


@pytest.fixture
def trained(tmp_path):
    (tmp_path / "small.toml").write_text(SMALL)

    def trained(rows=ROWS, out="run", **options):
        options = {"recipe": tmp_path / "small.toml", "checkpoints": "06-30,09-30"} | options
        return train(saved(rows, tmp_path / "t.parquet"), out=tmp_path / out, **options)

    return trained


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns(trained, model):
    report = trained(model=model)
    assert report.validation_macro_f1["09-30"] > 0.8
    kinds = {path.suffix for path in report.run.rglob("*") if path.is_file()}
    assert kinds <= {".json", ".safetensors", ".parquet", ".csv", ""}


@pytest.mark.parametrize("model", ["q-gcat", "decision-fusion", "elects", "boosting"])
def test_radar_alone_will_do(trained, model):
    report = trained(ROWS[ROWS.sensor != "s2"], model=model)
    assert report.validation_macro_f1["09-30"] > 0.5  # Chance is a third.


def test_a_quality_variant_reads_cloud_only_if_it_was_trained_with_it(trained, tmp_path, capsys):
    bare = ROWS.drop(columns="cloud")
    tables = [saved(rows, tmp_path / f"{n}.parquet") for n, rows in enumerate((ROWS, bare))]
    run = trained(bare, model="gcat-tq", epochs=1).run
    assert "every date as clear" in capsys.readouterr().err
    first, second = (evaluate(run, table).full_season.nll for table in tables)
    assert first == second
    with pytest.raises(CubeError, match="lacks cloud"):
        evaluate(trained(out="cloudy", model="gcat-tq", epochs=1).run, tables[1])


def test_subsets_are_whole_blocks_and_rare_classes_are_merged(trained, capsys):
    report = trained(ROWS.assign(label=ROWS.label.mask(ROWS.id < 4, ROWS.id.astype(str))), epochs=1)
    used = pd.read_parquet(report.run / "parcels.parquet")
    assert (used.groupby(spatial_blocks(used)[0]).role.nunique() == 1).all()
    assert report.classes == ("maize", "other", "soybean", "wheat")
    assert "4 rare classes" in capsys.readouterr().err


def test_the_papers_recipe_and_folds(trained, tmp_path):
    rows = ROWS.assign(fold=ROWS.id % 5 + 1, block=ROWS.id % 40)
    report = trained(rows, recipe="gcat-paper", fold=1, epochs=1)
    used = pd.read_parquet(report.run / "parcels.parquet")
    folds = (used.id % 5 + 1).groupby(used.role).agg(set).to_dict()
    assert folds == {
        "test": {1},
        "training": {2, 3, 4},
        "validation": {5},
        "calibration": {5},
        "spare": {5},
    }
    assert (report.model, report.calibration.control.rule) == ("gcat", "four-bin")
    calibrate(report.run, tmp_path / "t.parquet", rule="cluster")
    assert evaluate(report.run, tmp_path / "t.parquet").parcels == 48


def test_few_labels_all_train_and_are_scored_out_of_fold(trained, tmp_path, monkeypatch):
    (tmp_path / "few.toml").write_text(SMALL.replace("folds = 0", "folds = 3"))
    masks = []
    fit_members = fitting._fit_members

    def recorded(data, inputs, recipe, device, training):
        masks.append(training)
        assert set(data.blocks[training]).isdisjoint(data.blocks[~training])
        return fit_members(data, inputs, recipe, device, training)

    monkeypatch.setattr(fitting, "_fit_members", recorded)
    report = trained(ROWS[ROWS.id < 24], recipe=tmp_path / "few.toml", model="attention", epochs=8)
    assert masks[-1].all()
    assert (np.sum(masks[:-1], axis=0) == 2).all()
    assert report.classes == ("maize", "soybean", "wheat")
    assert report.validation_macro_f1["09-30"] > 0.8
    assert "spatial cross-validation in 3 folds" in " ".join(str(report).split())
    scores = evaluate(report.run, tmp_path / "t.parquet")
    assert scores.cross_validated
    macro_f1 = [stage.macro_f1.value for stage in scores.checkpoints.values()]
    assert macro_f1 == pytest.approx(list(report.validation_macro_f1.values()))
    table = saved(ROWS, tmp_path / "all.parquet")
    decided = decide(report.run, table, as_of="2019-09-30", out=tmp_path / "d.csv")
    assert decided.decisions["defer"] == 240


def test_seasons_train_together_and_a_place_has_one_role(trained, tmp_path):
    """The same fields grow other crops in the two summers, and 2018 numbers them otherwise."""
    places = ROWS.groupby("id")[["lon", "lat"]].first()
    earlier = parcel_rows(240, year=2018, seed=1).drop(columns=["lon", "lat"]).join(places, on="id")
    rows = pd.concat([earlier.assign(id=239 - earlier.id, block=earlier.id % 7), ROWS])
    rows = rows[rows.date.dt.month.between(6, 9)].fillna({"block": 99})
    rows["block"] = rows.block.mask(rows.block == 99, rows.id % 11 + 7)
    report = trained(rows, model="attention")
    used = pd.read_parquet(report.run / "parcels.parquet")
    assert used.season.value_counts().to_dict() == {2018: 240, 2019: 240}
    assert (used.groupby(["lon", "lat"]).role.nunique() == 1).all()
    assert report.validation_macro_f1["09-30"] > 0.9
    calibrations = [report.calibration, *report.earlier_calibrations]
    assert [each.scope.through for each in calibrations] == [date(2019, 9, 30), date(2018, 9, 30)]
    assert sum(each.parcels for each in calibrations) == (used.role == "calibration").sum()
    assert trained(rows, "one", model="attention", year=2018, epochs=1).seasons == (2018,)


def test_a_tested_field_trains_in_no_season():
    roles = np.array(["training", "test", "training", "validation", "calibration", "training"])
    places = np.array([0, 0, 2, 3, 4, 4])
    expected = ["spare", "test", "training", "validation", "calibration", "spare"]
    assert one_role_a_place(roles, places).tolist() == expected


def test_a_failed_overwrite_keeps_the_old_run(trained, monkeypatch):
    run = trained(model="attention", epochs=1).run
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    monkeypatch.setattr(PrefixTask, "validate", lambda task: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trained(model="attention", epochs=2, overwrite=True)
    assert {name: (run / name).read_bytes() for name in before} == before


def test_class_weights_are_capped_after_normalising():
    weights = class_weights(np.repeat(np.arange(8), [1] + [100] * 7), 8, "inverse")
    assert weights == pytest.approx([5] + [0.08 / 1.07] * 7)


def test_an_interrupted_run_resumes_to_the_same_weights(trained, monkeypatch):
    whole, validate, calls = trained(out="whole", epochs=2), PrefixTask.validate, iter(range(3))
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(PrefixTask, "validate", lambda task: 0 * next(calls) + validate(task))
        trained(epochs=2)
    resumed = trained(epochs=2)
    weights = [(report.run / "weights.safetensors").read_bytes() for report in (whole, resumed)]
    assert weights[0] == weights[1]
    with pytest.raises(CubeError, match="out of date"):
        trained(ROWS[1:], epochs=2)


def test_a_table_that_ends_midway_keeps_the_checkpoints_that_it_reaches(trained):
    report = trained(ROWS[ROWS.date < "2019-07-10"], model="boosting")
    assert list(report.validation_macro_f1) == ["06-30"]


def test_checkpoints_before_the_first_observation_are_dropped(trained, capsys):
    rows = ROWS[ROWS.date.between("2019-06-01", "2019-09-30")]
    report = trained(rows, model="boosting", checkpoints="04-30,05-31,06-30,09-30")
    assert list(report.validation_macro_f1) == ["06-30", "09-30"]
    assert "first checkpoint is 2019-06-30" in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (ROWS.drop(columns="label"), {}, "lacks the column label"),
        (ROWS.assign(label="rye"), {}, "two classes .* are 'rye' with 240"),
        (ROWS.assign(block=1), {}, "too few"),
        (ROWS[ROWS.sensor == "s2"], {"model": "s1-gru"}, "needs Sentinel-1"),
        (ROWS, {"model": "gact"}, "Did you mean 'gcat'"),
        (ROWS, {"year": 2021}, "--year"),
        (ROWS, {"fold": 1}, "`fold` column"),
        (ROWS, {"risk": 5}, "--risk 0.05"),
        (ROWS[ROWS.date.between("2019-07-01", "2019-08-15")], {}, "no observation by 2019-06-30"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(trained, tmp_path, rows, options, cause):
    with pytest.raises(CubeError, match=cause):
        trained(rows, **options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_france_trains_with_both_sensors(real_data, tmp_path, capsys, full):
    options = {} if full else {"model": "attention", "epochs": 1}
    report = train(real_data / "france-2023.parquet", out=tmp_path / "run", **options)
    assert report.calibration.scope.sensors == ("s2", "s1")
    assert report.calibration.scope.season == 2023
    assert "35 rare classes" in capsys.readouterr().err


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_northern_arkansas_maps_the_south(real_data, tmp_path, full):
    zones = pd.read_parquet(real_data / "arkansas-2021.parquet").groupby("zone")
    north, south = (saved(rows, tmp_path / f"{zone}.parquet") for zone, rows in zones)
    options = {} if full else {"model": "ltae", "epochs": 4}
    run = train(north, out=tmp_path / "run", **options).run
    scores = evaluate(run, south, as_of=None if full else "2021-07-31")
    by_month = {day.month: stage.macro_f1.value for day, stage in scores.checkpoints.items()}
    # In full, the floors are just under the benchmark's targets, which are for three seeds.
    for month, floor in ({6: 0.8, 7: 0.91, 9: 0.935} if full else {7: 0.6}).items():
        assert by_month[month] >= floor


def test_extraction_knows_each_built_in_recipe():
    recipes = {path.stem: tomllib.loads(path.read_text()) for path in RECIPES.glob("*.toml")}
    assert {
        name: recipe["keep_clouds"] for name, recipe in recipes.items()
    } == BUILT_IN_KEEPS_CLOUDS


def test_a_band_that_training_often_lacked_may_be_absent(trained, tmp_path):
    run = trained(ROWS.assign(B8A=ROWS.B08.where(ROWS.id % 2 == 0)), model="attention").run
    table = saved(parcel_rows(60, seed=1), tmp_path / "new.parquet")
    assert evaluate(run, table).full_season.oa.value > 0.9
