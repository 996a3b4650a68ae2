"""Runs and tables of format 1 must keep their meaning. The files in format-1/ are never remade."""

import json
from pathlib import Path

import pandas as pd
import pytest

from cropcube.evaluation.parcels import decide

PINNED = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("table", ["table.parquet", "table.csv"])
def test_a_saved_run_decides_a_saved_table_as_it_did(tmp_path, table):
    decide(PINNED / "run", PINNED / table, as_of="2019-08-15", out=tmp_path / "decisions.csv")
    now, then = (pd.read_csv(folder / "decisions.csv") for folder in (tmp_path, PINNED))
    pd.testing.assert_frame_equal(now, then, atol=1e-4)


def test_a_new_run_has_the_same_layout(home):
    def layout(run):
        card, calibrations = (
            json.loads((run / f"{n}.json").read_text()) for n in ("card", "calibrations")
        )
        used = pd.read_parquet(run / "parcels.parquet")
        return card["format_version"], *map(list, (card, card["inputs"], calibrations[0], used))

    assert layout(home / "run") == layout(PINNED / "run")
