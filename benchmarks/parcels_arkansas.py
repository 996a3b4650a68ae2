"""Accuracy, risk and speed on the real Arkansas table in $CUBE_REAL_DATA. Finished runs are reused.

Name the parts to run: accuracy, risk, training, million. By default, all.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import CUBE_COMMAND, DATA, scratch, timed
from targets import Targets

from cropcube.cube.common.tables import write_batches
from cropcube.evaluation.parcels import calibrate, decide, evaluate
from cropcube.training.parcels import train

ROWS = pd.read_parquet(Path(os.environ["CUBE_REAL_DATA"]) / "arkansas-2021.parquet")
NORTH, SOUTH = (ROWS[ROWS.zone == zone] for zone in ("north", "south"))
FOLDER = DATA / "arkansas"
SEEDS = range(3)
SURVEYS = 20


def saved(rows: pd.DataFrame, name: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(path := FOLDER / f"{name}.parquet")
    return path


def trained(model: str, seed: int) -> Path:
    choice = {"recipe" if model == "gcat-paper" else "model": model}
    return train(saved(NORTH, "north"), out=FOLDER / f"{model}-{seed}", seed=seed, **choice).run


def accuracy(targets: Targets) -> None:
    table, means = saved(SOUTH, "south"), {}
    for model in ("ensemble", "gcat", "gcat-paper", "boosting"):
        reports = [evaluate(trained(model, seed), table).checkpoints for seed in SEEDS]
        scores = np.array([[s.macro_f1.value for s in stages.values()] for stages in reports])
        means[model], spread = scores.mean(0), scores.std(0, ddof=1)
        print(f"{model}, April to September: {means[model].round(3)} ± {spread.round(3)}")
    for day, at in {"30 June": 2, "31 July": 3, "30 September": 5}.items():
        targets.at_least(f"Macro F1 on {day}", means["ensemble"][at], means["boosting"][at])
    targets.at_least("Macro F1 on 30 September", means["ensemble"][5], 0.92)


def outcome(run: Path, rows: pd.DataFrame, decision: str) -> dict[str, float]:
    out = scratch("decisions.parquet")
    decide(run, saved(rows, "rest"), as_of="2021-09-30", out=out, overwrite=True)
    decided = pd.read_parquet(out).set_index("id")
    called = decided[decided.decision == decision]
    wrong = called.accepted_class != rows.groupby("id").label.first()[called.index]
    early = called.accepted_on < "2021-07"
    return {
        "called": len(called) / len(decided),
        "wrong": wrong.mean(),
        "called by 30 June": early.sum() / len(decided),
        "wrong by 30 June": wrong[early].mean(),
    }


def risk(targets: Targets) -> None:
    """The south as the north's calibration leaves it, and after surveys of half its squares."""
    runs = [trained("ensemble", seed) for seed in SEEDS]
    frozen = pd.DataFrame(outcome(run, SOUTH, "provisional") for run in runs)
    squares, outcomes = SOUTH.lon // 0.1 * 1000 + SOUTH.lat // 0.1, []
    for survey in range(SURVEYS * len(runs)):
        run = shutil.copytree(runs[survey % len(runs)], scratch("run"))
        surveyed = squares.isin(squares.drop_duplicates().sample(frac=0.5, random_state=survey))
        calibrate(run, saved(SOUTH[surveyed], "sample"))
        outcomes.append(outcome(run, SOUTH[~surveyed], "accept"))
    accepted = pd.DataFrame(outcomes)
    for title, rows in {"Provisional": frozen, "Accepted after recalibration": accepted}.items():
        print(f"{title}:\n{rows.agg(['mean', 'min', 'max']).round(3)}")
    targets.at_most("Mean share of accepted parcels that are wrong", accepted.wrong.mean(), 0.05)
    # The bound may fail in one calibration of twenty.
    targets.at_most("Share of surveys that end above 5%", (accepted.wrong > 0.05).mean(), 0.05)
    targets.at_least("Smallest share accepted", accepted.called.min(), 0.5)


def training(targets: Targets) -> None:
    cost = timed(CUBE_COMMAND, "parcels", "train", saved(NORTH, "north"), "--out", scratch("run"))
    targets.at_most("Seconds to train the default model", cost.seconds, 180)


def million(targets: Targets) -> None:
    """The table a hundred times over, under new ids."""
    if not (table := FOLDER / "million.parquet").exists():
        copies = (ROWS.assign(id=ROWS.id + 10_000 * copy) for copy in range(100))
        write_batches((pa.Table.from_pandas(rows) for rows in copies), table)
    options = ("--as-of", "2021-09-30", "--out", scratch("million.parquet"), "--overwrite")
    cost = timed(CUBE_COMMAND, "parcels", "decide", trained("ensemble", 0), table, *options)
    targets.at_most("Seconds to decide a million parcels", cost.seconds, 300)
    targets.at_most("Peak gigabytes", cost.peak_bytes / 1e9, 4)


if __name__ == "__main__":
    targets, parts = (
        Targets(),
        {part.__name__: part for part in (accuracy, risk, training, million)},
    )
    for name in sys.argv[1:] or parts:
        parts[name](targets)
    targets.exit()
