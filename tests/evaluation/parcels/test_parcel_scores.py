import json
from datetime import date

import numpy as np
import pandas as pd
import pytest
from made_up import parcel_rows, saved
from scipy.stats import binomtest
from sklearn.metrics import f1_score

from cropcube.evaluation.parcels import decide, evaluate
from cropcube.evaluation.parcels.metrics import ParcelScorer
from cropcube.evaluation.parcels.replay import Replay
from cropcube.training.parcels import train


def test_scores_follow_from_the_decisions(home, tmp_path, run):
    rows = parcel_rows(300, seed=8)
    rows = rows.assign(label=rows.label.mask(rows.id < 20, "hemp"))
    table, truth = saved(rows, tmp_path / "t.parquet"), rows.groupby("id").label.first().to_numpy()
    radar = tmp_path / "radar"
    train(home / "table.parquet", out=radar, model="s1-gru", recipe=home / "small.toml", epochs=4)

    def decided(folder, day):
        decide(folder, table, as_of=day, out=tmp_path / "d.parquet", overwrite=True)
        return pd.read_parquet(tmp_path / "d.parquet")

    scores = json.loads(
        run("parcels", "evaluate", home / "run", table, "--against", radar, "--json")[1]
    )
    assert scores["parcels"] == 300
    for day, stage in scores["checkpoints"].items():
        ours = decided(home / "run", day)
        called, wrong = ours.decision != "defer", (ours.accepted_class != truth).fillna(False)
        f1 = f1_score(truth, ours.predicted, average=None, zero_division=0)
        assert stage["macro_f1"]["value"] == pytest.approx(f1.mean())
        assert stage["classes"]["maize"]["f1"]["value"] == pytest.approx(f1[1])
        assert stage["coverage"]["value"] == pytest.approx(called.mean())
        assert stage["risk"]["value"] == pytest.approx(wrong[called].mean())
        low, high = stage["macro_f1"]["interval"]
        assert low < f1.mean() < high
    as_maize = (ours.accepted_class == "maize").fillna(False)
    assert stage["classes"]["maize"]["risk"]["value"] == pytest.approx(wrong[as_maize].mean())
    coverages = [stage["coverage"]["value"] for stage in scores["checkpoints"].values()]
    assert scores["mcac"]["value"] == pytest.approx(np.mean(coverages))

    theirs, comparison = decided(radar, "2019-09-30"), scores["comparison"]
    gain = (theirs.accepted_on - ours.accepted_on).dt.days.mean()
    assert comparison["lead_time_gain"]["value"] == pytest.approx(gain)
    assert comparison["rescued"]["value"] == pytest.approx(
        (called & (theirs.decision == "defer")).mean()
    )


def test_the_training_table_is_scored_on_its_calibration_parcels_and_says_so(home, capsys):
    scores = evaluate(home / "run", home / "table.parquet", as_of="2019-05-31")
    assert (
        scores.parcels
        == (pd.read_parquet(home / "run/parcels.parquet").role == "calibration").sum()
    )
    assert len(scores.checkpoints) == 2
    assert "chose the thresholds" in str(scores)
    assert "calibration's are scored" in " ".join(capsys.readouterr().err.split())


def test_a_risk_of_zero_has_an_interval_too(home, tmp_path):
    table = saved(parcel_rows(20, seed=8), tmp_path / "t.parquet")
    scores = evaluate(home / "run", table).full_season
    calls = round(20 * scores.coverage.value)
    assert scores.risk.value == 0
    assert scores.risk.interval == pytest.approx(tuple(binomtest(0, calls).proportion_ci()))


def test_the_papers_shares():
    def accepting(rows):
        first, zeros = np.full(17559, -1), np.zeros(17559, int)
        first[rows] = 0
        sure = np.broadcast_to([1.0, 0], (17559, 2, 2))
        return Replay((date(2019, 9, 30),), sure, zeros == 0, first, zeros, zeros == 0, first == 0)

    labels, blocks = (np.arange(17559) < 208).astype(int), np.arange(17559) % 5
    scorer = ParcelScorer(accepting(slice(7883 + 2603)), labels, blocks, ("a", "b"))
    assert scorer.mcac().value == pytest.approx(0.5972, abs=1e-4)
    assert scorer.against(accepting(slice(7883))).rescued.value == pytest.approx(0.1482, abs=1e-4)
    risk = ParcelScorer(accepting(slice(720)), labels, blocks, ("a", "b")).stage(0).risk
    assert risk.value == pytest.approx(0.2889, abs=1e-4)


def test_training_parcels_that_moved_a_little_are_still_not_scored(home, tmp_path):
    rows = pd.read_parquet(home / "table.parquet").eval("lon = lon + 0.0001").eval("id = id + 7")
    scores = evaluate(home / "run", saved(rows, tmp_path / "t.parquet"), as_of="2019-04-30")
    roles = pd.read_parquet(home / "run/parcels.parquet").role
    assert scores.parcels == (roles == "calibration").sum()
