"""Runs and tables of format 1 must keep their meaning. The files in format-1/ are never remade."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from made_up import parcel_rows, saved

from cropcube.evaluation.parcels import calibrate, decide
from cropcube.evaluation.parcels.calibrated_run import CalibratedRun

PINNED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("table", ["table.parquet", "table.csv"])
def test_a_saved_run_decides_a_saved_table_as_it_did(tmp_path, table):
    decide(PINNED / "run", PINNED / table, as_of="2019-08-15", out=tmp_path / "decisions.csv")
    now, then = (pd.read_csv(folder / "decisions.csv") for folder in (tmp_path, PINNED))
    # Format 1 called a declaration uncontradicted although the parcel was deferred.
    then["contradicts_declared"] = then.contradicts_declared.where(then.decision == "accept")
    pd.testing.assert_frame_equal(now[then.columns], then, atol=1e-4)


def test_saved_decisions_carry_forward(tmp_path):
    then = pd.read_csv(PINNED / "decisions.csv").assign(accepted_class="maize")
    previous = saved(then, tmp_path / "then.csv")
    out = tmp_path / "now.csv"
    decide(PINNED / "run", PINNED / "table.csv", as_of="2019-09-30", out=out, previous=previous)
    assert pd.read_csv(out).accepted_class[1:].tolist() == ["maize"] * 4


def test_a_saved_run_judges_each_parcel_on_its_own_sensors(tmp_path):
    rows = pd.read_parquet(PINNED / "table.parquet").query("id != 3 or sensor == 's2'")
    out = tmp_path / "decisions.csv"
    decide(PINNED / "run", saved(rows, tmp_path / "t.parquet"), as_of="2019-08-15", out=out)
    assert (pd.read_csv(out).decision == "accept").tolist() == [False, True, True, False, True]


def test_a_saved_run_takes_a_new_calibration(tmp_path):
    run = shutil.copytree(PINNED / "run", tmp_path / "run")
    calibrate(run, saved(parcel_rows(60, year=2020), tmp_path / "t.parquet"))
    first, second = CalibratedRun.open(run).calibrations
    assert first == CalibratedRun.open(PINNED / "run").calibrations[0]
    assert second.scope.season == 2020
