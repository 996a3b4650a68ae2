from itertools import combinations
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cropcube.training.studies.charts import chart
from cropcube.training.studies.spec import FigureSpec, TableSpec
from cropcube.training.studies.summary import summary
from cropcube.training.studies.text_tables import text_tables
from cropcube.training.studies.trials import CONFUSION, PlannedRow, Repeat, SliceScores, TrialResult

TABLE = TableSpec(name="scores", columns=("oa",), compare=("oa",), intervals=("oa",))
SUBJECT = SimpleNamespace(cost=lambda entry, columns: {})


def row(name, right, reference="survey", identity=None, seeds=None):
    """`right` is shaped (seed, block): the pixels right, of 100."""
    trials = []
    for seed, hits in zip(seeds or range(len(right)), np.asarray(right), strict=True):
        counts = np.array([[[hit, 100 - hit], [0, 0]] for hit in hits])
        whole = SliceScores({"oa": hits.mean() / 100}, {CONFUSION: counts})
        result = TrialResult(
            reference, identity or reference, list(range(len(hits))), {"": {"": whole}}
        )
        trials.append(SimpleNamespace(repeat=Repeat(seed, None), result=result, finished=True))
    return PlannedRow(name, trials)


@given(st.integers(0, 10**6), st.integers(2, 4), st.integers(0, 9))
def test_a_gain_in_every_block_is_certain_however_much_blocks_and_seeds_vary(seed, seeds, gain):
    right = np.random.default_rng(seed).integers(10, 90, (seeds, 12))
    _, line = summary(TABLE, [row("a", right), row("b", right + gain)], SUBJECT).itertuples()
    assert line.oa == pytest.approx((right.mean() + gain) / 100)
    assert line.oa_sd == pytest.approx(right.mean(1).std(ddof=1) / 100)
    paired = line.oa_difference_low, line.oa_difference, line.oa_difference_high
    assert paired == pytest.approx([gain / 100] * 3, abs=1e-12)
    assert line.oa_high - line.oa_low > 0.02


def test_the_interval_over_blocks_matches_normal_theory():
    gaps = np.random.default_rng(0).integers(-20, 25, 200)
    rows = [row("a", [np.full(200, 50)]), row("b", [50 + gaps])]
    _, line = summary(TABLE, rows, SUBJECT).itertuples()
    half = 1.96 * gaps.std() / np.sqrt(200) / 100
    expected = gaps.mean() / 100 - half, gaps.mean() / 100 + half
    assert (line.oa_difference_low, line.oa_difference_high) == pytest.approx(
        expected, abs=half / 8
    )


def test_seeds_that_disagree_widen_the_interval():
    rows = [row("a", np.full((3, 9), 50)), row("b", np.repeat([[40], [55], [70]], 9, axis=1))]
    _, line = summary(TABLE, rows, SUBJECT).itertuples()
    assert line.oa_difference == pytest.approx(0.05)
    assert line.oa_difference_low < 0 < 0.1 < line.oa_difference_high


def test_a_difference_leaves_out_a_seed_that_one_row_lacks():
    rows = [row("a", [[10, 10], [50, 50]]), row("b", [[60, 60]], seeds=[1])]
    assert summary(TABLE, rows, SUBJECT).oa_difference[1] == pytest.approx(0.1)


def test_rows_of_different_references_are_never_compared_or_shown_together():
    rows = [
        row("a", [[50, 50]]),
        row("easy", [[99, 99]], "own map"),
        row("b", [[60, 60]]),
        row("gappy", [[90, 90]], identity="other pixels"),
    ]
    frame = summary(TABLE, rows, SUBJECT)
    assert frame.dropna(subset="oa_difference")[["row", "baseline"]].values.tolist() == [["b", "a"]]
    parts = list(text_tables(TABLE, frame, {"oa": "OA"}))
    assert [[cells[0] for cells in part.cells] for part in parts] == [
        ["a", "b"],
        ["easy"],
        ["gappy"],
    ]
    assert ["Δ OA" in part.header for part in parts] == [True, False, False]


def test_a_table_says_which_differences_could_be_chance():
    right = np.random.default_rng(0).integers(30, 70, (1, 40))
    rows = [row("a", right), row("better", right + 9), row("alike", right[:, ::-1] + 1)]
    frame = summary(TABLE, rows, SUBJECT)
    assert frame.oa_could_be_chance[1:].tolist() == [False, True]
    (part,) = text_tables(TABLE, frame, {"oa": "OA"})
    assert [cells[-1].endswith("†") for cells in part.cells] == [False, False, True]
    assert "could be chance" in part.footnote and "in OA for alike." in part.footnote
    (part,) = text_tables(TABLE, frame[:2], {"oa": "OA"})
    assert "unlikely to be chance" in part.footnote and "luck of training" in part.footnote


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_chart_has_room_for_many_long_class_names():
    names = [f"dbl crop winter wheat/soybeans, irrigated {k}" for k in range(40)]
    lines = [{"row": row, "class": name, "f1": 0.5} for row in "ab" for name in names]
    frame = pd.DataFrame(lines).assign(reference="survey", repeats=1)
    figure = chart(FigureSpec(name="f", by="class", columns=("f1",)), frame, {"f1": "F1"})
    figure.draw_without_rendering()
    labels = [*figure.axes[0].get_yticklabels(), *figure.legends]
    boxes = [label.get_window_extent() for label in labels]
    assert len(boxes) == 41
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) for box in boxes)


def test_a_result_survives_its_file(tmp_path: Path):
    result = row("a", [[1, 2]]).trials[0].result
    result.slices["class"] = {"maize/rice": SliceScores({"f1": np.nan})}
    result.save(tmp_path / "result.npz")
    loaded = TrialResult.load(tmp_path / "result.npz")
    assert (loaded.reference, loaded.block_keys) == ("survey", [0, 1])
    assert np.isnan(loaded.slices["class"]["maize/rice"].values["f1"])
    assert loaded.slices[""][""].blocks[CONFUSION][:, 0, 0].tolist() == [1, 2]
