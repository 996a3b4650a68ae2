"""Accuracy, risk and scale on the real Arkansas table in $CUBE_REAL_DATA. Finished runs are reused.

Give `accuracy` or `million` to run one part.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import CUBE_COMMAND, DATA, Targets, scratch, timed

from cropcube.cube.tables import write_batches
from cropcube.evaluation.parcels import calibrate, decide, evaluate
from cropcube.training.parcels import train

ROWS = pd.read_parquet(Path(os.environ["CUBE_REAL_DATA"]) / "arkansas-2021.parquet")
FOLDER = DATA / "arkansas"
SEEDS = range(3)


def saved(rows: pd.DataFrame, name: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    rows.to_parquet(path := FOLDER / f"{name}.parquet")
    return path


def trained(model: str, seed: int) -> Path:
    north, run = saved(ROWS[ROWS.zone == "north"], "north"), FOLDER / f"{model}-{seed}"
    choice = {"recipe" if model == "gcat-paper" else "model": model}
    return train(north, out=run, seed=seed, **choice).run


def accuracy(targets: Targets) -> None:
    south, means = ROWS[ROWS.zone == "south"], {}
    table = saved(south, "south")
    for model, seeds in {"ensemble": SEEDS, "boosting": SEEDS, "gcat-paper": [0]}.items():
        reports = [evaluate(trained(model, seed), table).checkpoints for seed in seeds]
        scores = np.array([[s.macro_f1.value for s in stages.values()] for stages in reports])
        print(f"{model}, macro F1 from April to September, a row for each seed:\n{scores.round(3)}")
        means[model] = scores.mean(0)
    for day, at in {"30 June": 2, "31 July": 3, "30 September": 5}.items():
        targets.at_least(f"Macro F1 on {day}", means["ensemble"][at], means["boosting"][at])

    truth, squares = south.groupby("id").label.first(), south.lon // 0.1 * 1000 + south.lat // 0.1
    for seed in SEEDS:
        run, out = shutil.copytree(trained("ensemble", seed), scratch("run")), scratch("d.parquet")
        surveyed = squares.isin(squares.drop_duplicates().sample(frac=0.5, random_state=seed))
        calibrate(run, saved(south[surveyed], "sample"))
        decide(run, saved(south[~surveyed], "rest"), as_of="2021-09-30", out=out, overwrite=True)
        rows = pd.read_parquet(out).set_index("id")
        called = rows[rows.decision == "accept"]
        wrong = called.accepted_class != truth[called.index]
        print(f"Seed {seed}: {wrong[called.accepted_on < '2021-07'].mean():.3f} wrong by 30 June")
        targets.at_most("Share of accepted parcels that are wrong", wrong.mean(), 0.05)
        targets.at_least("Share accepted", len(called) / len(rows), 0.5)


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
    targets = Targets()
    for part in sys.argv[1:] or ("accuracy", "million"):
        {"accuracy": accuracy, "million": million}[part](targets)
    targets.exit()
