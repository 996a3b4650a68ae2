from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropcube.cube.parcels import read_parcels
from cropcube.cube.parcels.season import Season
from cropcube.cube.parcels.table import ParcelTable, Series
from cropcube.evaluation.parcels import evaluate
from cropcube.training.parcels import train
from cropcube.training.studies.parcels import study, variants
from cropcube.training.studies.parcels.scoring import SLICES
from cropcube.training.studies.parcels.subject import TableSubject
from cropcube.training.studies.trials import TrialResult

SEASON = Season(2019)
CONTROL = {"checkpoints": "07-31,08-31", "risk": 0.5, "block_km": 0.2}


def test_numbers_equal_those_of_train_and_evaluate(simulated_parcels, tmp_path):
    rows = pd.read_parquet(simulated_parcels).drop(columns="geometry")
    rows["fold"] = pd.qcut(rows.lon, 3, labels=False) + 1
    rows.to_parquet(table := tmp_path / "folded.parquet")
    (recipe := tmp_path / "narrow.toml").write_text(
        "architecture.width = 16\noptimisation = { epochs = 30, learning_rate = 0.02 }"
    )
    for model in ("s2-gru", "gcat"):
        train(table, out=tmp_path / model, model=model, recipe=recipe, fold=2, seed=3, **CONTROL)
    direct = evaluate(tmp_path / "gcat", table, against=tmp_path / "s2-gru")
    report = study("earliness", table, out=tmp_path / "out", recipe=recipe, seeds="3", **CONTROL)

    line, gains = report.tables["scores"][1], report.tables["gains"][0]
    risk, lead = direct.full_season.risk, direct.comparison.lead_time_gain
    assert line["mcac"] == direct.mcac.value > 0
    for found, column, estimate in (
        (line, "risk", risk),
        (line, "mcac_difference", direct.comparison.mcac_gain),
        (gains, "lead_time_gain", lead),
    ):
        three = [found[column + end] for end in ("", "_low", "_high")]
        assert three == pytest.approx([estimate.value, *estimate.interval])
    assert gains["earlier"] + gains["same"] + gains["later"] == pytest.approx(1)
    assert not report.skipped
    assert not report.notes
    results = [TrialResult.load(path) for path in tmp_path.glob("out/runs/gcat-*/scores/*.npz")]
    for by, slices in results[0].slices.items():
        assert set(SLICES[by]) == next(iter(slices.values())).values.keys()
    assert len(list((tmp_path / "out").glob("parcels-earliness/*.png"))) == 4


def test_one_sensor_leaves_rows_out_and_folds_are_assigned_by_block(simulated_parcels, tmp_path):
    rows = pd.read_parquet(simulated_parcels).drop(columns="geometry").query("sensor == 's2'")
    rows["block"] = pd.qcut(rows.lat, 15, labels=False)
    rows.to_parquet(table := tmp_path / "optical.parquet")
    options = {"budget": "tiny", "epochs": 1, "seeds": "0", "checkpoints": "08-31"}
    report = study("alignment", table, out=tmp_path, **options)
    assert report.skipped == {"Nearest-date matching": "It needs Sentinel-1."}
    assert [line["baseline"] for line in report.tables["scores"]] == [None, *["Asynchronous"] * 2]
    (assigned,) = tmp_path.glob("runs/tables/folds-*")
    folds = pd.read_parquet(assigned).groupby("block").fold
    assert (folds.nunique().max(), folds.first().nunique()) == (1, 5)


def test_zeros_and_rescues_without_radar_are_explained_once(simulated_parcels, tmp_path, run):
    rows = pd.read_parquet(simulated_parcels).drop(columns="geometry").query("sensor == 's2'")
    rows.to_parquet(table := tmp_path / "optical.parquet")
    options = "--budget=tiny --epochs=1 --seeds=0 --checkpoints=08-31 --block-km=0.2 --risk=0.001"
    code, output, error = run(
        "parcels", "study", "earliness", table, "--out", tmp_path, *options.split()
    )
    folder = tmp_path / "parcels-earliness"
    assert (code, error.count("Leaving out")) == (0, 1)
    assert pd.read_csv(folder / "scores.csv").coverage.tolist() == [0, 0]
    for text in (" ".join(output.split()), (folder / "report.html").read_text()):
        assert (
            "No threshold passed calibration at a risk of 0.1% in 2 of 2 runs (S2-GRU; GCAT)"
            in text
        )
        assert "Raise --risk" in text
        assert "The table has no radar" in text


def dated(seed):
    """Four parcels with irregular dates, whose one value is its own date."""
    random, series = np.random.default_rng(seed), {}
    for sensor, column in (("s2", "B04"), ("s1a", "VV")):
        parcel, day = np.nonzero(random.random((4, 300)) < 0.08)
        dates, values = np.datetime64("2019-01-01") + day, day[:, None].astype(np.float32)
        series[sensor] = Series((column,), parcel, dates, values, np.zeros(len(day), np.float32))
    return ParcelTable(Path(), pd.DataFrame({"id": range(4)}), series)


def days_of(series, parcel):
    chosen = series.parcel == parcel
    return SEASON.days(series.dates[chosen]).tolist(), series.values[chosen, 0].tolist()


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_alignments_match_plain_loops(seed, parcel):
    table = dated(seed)
    optical, radar = (days_of(each, parcel)[0] for each in table.series.values())
    checkpoints = SEASON.days(SEASON.checkpoints).tolist()

    def found(kind):
        return dict(
            zip(*days_of(variants.aligned(table, kind, SEASON).series["s1a"], parcel), strict=True)
        )

    nearest = {}
    for day in optical:
        limit = min([each for each in checkpoints if each >= day], default=999)
        if known := [each for each in radar if each <= limit]:
            nearest[day] = min(known, key=lambda each, day=day: abs(each - day))
    assert found("nearest-date") == nearest

    grid = found("15-day-grid")
    assert grid == {day: max(each for each in radar if each <= day) for day in grid}
    assert set(np.diff(list(grid))) == {15}
    assert checkpoints[0] in grid or radar[0] > checkpoints[0]

    ends = np.arange(checkpoints[0] - 120, 340, 30)
    windows = {end: [day for day in radar if end - 30 < day <= end] for end in ends}
    means = {end: np.mean(days) for end, days in windows.items() if days}
    assert found("30-day-composite") == pytest.approx(means)


@given(st.integers(0, 10**6), st.integers(0, 3))
def test_degradations_touch_only_their_sensor(seed, parcel):
    table = dated(seed)
    before = days_of(table.series["s2"], parcel)[0]

    def kept(kind, amount):
        changed = variants.degraded(table, kind, amount, SEASON, seed)
        assert changed.series["s1a"] is table.series["s1a"]
        return days_of(changed.series["s2"], parcel)[0]

    thinned = before[:1]
    for day in before:
        thinned += [day] * (day - thinned[-1] >= 20)
    assert kept("thin-optical", 20) == thinned
    left = kept("optical-outage", 60)
    lost = [day for day in before if day not in left]
    assert not lost or (lost[-1] - lost[0] < 60 and not any(lost[0] < d < lost[-1] for d in left))
    assert (kept("drop-optical", 0), kept("drop-optical", 1)) == (before, [])


def test_a_degraded_table_reads_back_with_every_parcel(simulated_parcels, tmp_path):
    table = read_parcels(simulated_parcels)
    radar = next(name for name in table.series if name != "s2")
    noisy = variants.degraded(table, "sar-noise", 0.3, SEASON, 0)
    noise = noisy.series[radar].values - table.series[radar].values
    assert noise[:, 0].std() / table.series[radar].values[:, 0].std() == pytest.approx(0.3, rel=0.1)

    sparse = variants.degraded(table.only(["s2"]), "drop-optical", 0.9, SEASON, 0)
    variants.write(sparse, tmp_path / "sparse.parquet")
    back = read_parcels(tmp_path / "sparse.parquet")
    assert (back.observations(date.max) == 0).any()
    assert back.parcels.label.tolist() == table.parcels.label.tolist()
    np.testing.assert_array_equal(back.series["s2"].values, sparse.series["s2"].values)


def test_a_table_is_known_by_its_contents_and_by_how_it_is_read(
    simulated_parcels, tmp_path, monkeypatch
):
    monkeypatch.setattr(TableSubject, "seconds", lambda *arguments: 0)
    rows = pd.read_parquet(simulated_parcels).drop(columns="geometry")

    def runs(rows, name, **options):
        rows.to_parquet(tmp_path / name)
        plan = study("checkpoints", tmp_path / name, out=tmp_path, dry_run=True, **options)
        return {run.folder for run in plan.runs}

    first = runs(rows, "table.parquet")
    assert runs(rows, "moved.parquet") == first
    assert not runs(rows.assign(B04=rows.B04 * 1.01), "table.parquet") & first
    assert not runs(rows, "table.parquet", where="label <> 'rice'") & first


def test_one_season_of_a_spreadsheet_in_gbk_is_studied(simulated_parcels, tmp_path):
    rows = pd.read_parquet(simulated_parcels).drop(columns="geometry")
    rows["date"] = pd.to_datetime(rows["date"])
    rows["label"] = rows["label"].replace({"rice": "水稻"})
    later = rows.assign(date=rows["date"] + pd.Timedelta(days=366), label="fallow")
    pd.concat([rows, later]).to_csv(table := tmp_path / "both.csv", index=False, encoding="gbk")
    (path := tmp_path / "mine.toml").write_text(
        'title = "t"\nfolds = "none"\nrow = [{ name = "a", train.model = "s2-gru" }]\n'
        'table = [{ name = "classes", by = "class", columns = ["parcels"] }]'
    )
    options = {"budget": "tiny", "epochs": 1, "seeds": "0", "year": 2019, "encoding": "gbk"}
    report = study(path, table, out=tmp_path, **options, **CONTROL)
    assert {line["class"] for line in report.tables["classes"]} == set(rows["label"].dropna())
    commands = pd.read_csv(tmp_path / "parcels-mine" / "trials.csv").commands[0]
    assert commands.count("--encoding gbk") == 2
