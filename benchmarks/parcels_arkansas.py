"""Accuracy, risk and speed on the real Arkansas table in $CUBE_REAL_DATA. Finished runs are reused.

Name the parts to run, or get all: accuracy, few, training, risk, shifts, others, million.
"""

import os
import shutil
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from common import CUBE_COMMAND, DATA, scratch, timed
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import f1_score
from targets import Targets

from cropcube.cube.common.tables import write_batches
from cropcube.evaluation.parcels import calibrate, decide, evaluate
from cropcube.training.parcels import train

ROWS = pd.read_parquet(Path(os.environ["CUBE_REAL_DATA"]) / "arkansas-2021.parquet")
NORTH, SOUTH = (ROWS[ROWS.zone == zone] for zone in ("north", "south"))
FOLDER = DATA / "arkansas"
SEEDS = range(3)
SURVEYS = 20
TARGETS = {"2021-06-30": 0.81, "2021-07-31": 0.92, "2021-09-30": 0.945}
FEW_LABELS = 10


def saved(rows: pd.DataFrame, name: str) -> Path:
    FOLDER.mkdir(parents=True, exist_ok=True)
    path = FOLDER / f"{name}.parquet"
    rows.to_parquet(path)
    return path


def trained(model: str, seed: int, rows: pd.DataFrame = NORTH, name: str = "north") -> Path:
    choice = {"recipe" if model == "gcat-paper" else "model": model}
    out = FOLDER / f"{name}-{model}-{seed}"
    return train(saved(rows, name), out=out, seed=seed, **choice).run


def south_scores(run: Path) -> list[float]:
    """Macro F1 on each day of `TARGETS`."""
    stages = evaluate(run, saved(SOUTH, "south")).checkpoints
    return [stage.macro_f1.value for day, stage in stages.items() if str(day) in TARGETS]


def forest_features(rows: pd.DataFrame, day: str) -> pd.DataFrame:
    """Each parcel's bands, NDVI and LSWI up to a day, with gaps interpolated."""
    rows = rows[rows.date <= day]
    rows = rows.assign(
        NDVI=(rows.B08 - rows.B04) / (rows.B08 + rows.B04),
        LSWI=(rows.B08 - rows.B11) / (rows.B08 + rows.B11),
    )
    dates = np.unique(ROWS.date[ROWS.date <= day])
    series = []
    for channel in (*rows.filter(regex="^B").columns, "NDVI", "LSWI"):
        by_date = rows.pivot(index="date", columns="id", values=channel).reindex(dates)
        series.append(by_date.interpolate(limit_direction="both").T)
    return pd.concat(series, axis=1)


@cache
def south_features(day: str) -> pd.DataFrame:
    return forest_features(SOUTH, day)


def forest_scores(rows: pd.DataFrame, seed: int) -> list[float]:
    """The same for a random forest, fitted for each day on every one of these parcels."""
    labels = ROWS.groupby("id").label.first()
    scores = []
    for day in TARGETS:
        features = forest_features(rows, day)
        forest = RandomForestClassifier(100, class_weight="balanced", random_state=seed)
        forest.fit(features.to_numpy(), labels[features.index])
        south = south_features(day)
        predicted = forest.predict(south.to_numpy())
        scores.append(f1_score(labels[south.index], predicted, average="macro"))
    return scores


def mean_scores(title: str, scores: list[list[float]]) -> np.ndarray:
    mean = np.mean(scores, axis=0)
    print(
        f"{title}, on {', '.join(TARGETS)}: {mean.round(3)} ± {np.std(scores, 0, ddof=1).round(3)}"
    )
    return mean


def default_scores(rows: pd.DataFrame, name: str, seed: int) -> list[float]:
    started = time.process_time()
    run = trained("ensemble", seed, rows, name)
    seconds = time.process_time() - started
    scores = south_scores(run)
    print(f"  Seed {seed}: {np.round(scores, 3)}, {seconds:.0f} processor seconds", flush=True)
    return scores


def accuracy(targets: Targets) -> None:
    """North to south, beside a forest."""
    default = mean_scores("ensemble", [default_scores(NORTH, "north", seed) for seed in SEEDS])
    mean_scores("forest", [forest_scores(NORTH, seed) for seed in SEEDS])
    for (day, target), score in zip(TARGETS.items(), default, strict=True):
        targets.at_least(f"Macro F1 on {day}", score, target)


def few(targets: Targets) -> None:
    """The same from ten northern parcels of each class, drawn anew for each seed."""
    parcels = NORTH.drop_duplicates("id").groupby("label").id
    draws = [NORTH[NORTH.id.isin(parcels.sample(FEW_LABELS, random_state=seed))] for seed in SEEDS]
    default = mean_scores("ensemble", [default_scores(draws[seed], "few", seed) for seed in SEEDS])
    forest = mean_scores("forest", [forest_scores(draws[seed], seed) for seed in SEEDS])
    for day, gain in zip(TARGETS, default - forest, strict=True):
        targets.at_least(f"Gain over the forest on {day}", gain, 0.05)


def others(targets: Targets) -> None:
    """The default must not trail the models that it could be replaced by."""
    default = mean_scores("ensemble", [south_scores(trained("ensemble", seed)) for seed in SEEDS])
    for model in ("gcat", "gcat-paper", "boosting"):
        scores = mean_scores(model, [south_scores(trained(model, seed)) for seed in SEEDS])
        targets.at_least(f"Smallest gain over {model}", (default - scores).min(), 0)


def decisions(run: Path, rows: pd.DataFrame) -> pd.DataFrame:
    out = scratch("decisions.parquet")
    decide(run, saved(rows, "rest"), as_of="2021-09-30", out=out, overwrite=True)
    return pd.read_parquet(out).set_index("id")


def outcome(run: Path, rows: pd.DataFrame, decision: str) -> dict[str, float]:
    decided = decisions(run, rows)
    called = decided[decided.decision == decision]
    wrong = called.accepted_class != rows.groupby("id").label.first()[called.index]
    early = called.accepted_on < "2021-07"
    return {
        "called": len(called) / len(decided),
        "wrong": wrong.mean(),
        "called by 30 June": early.sum() / len(decided),
        "wrong by 30 June": wrong[early].mean(),
    }


def surveyed(run: Path, seed: int) -> tuple[Path, pd.DataFrame]:
    """A copy of the run, calibrated on half of the south's squares, and the other half's rows."""
    run = shutil.copytree(run, scratch("run"))
    squares = SOUTH.lon // 0.1 * 1000 + SOUTH.lat // 0.1
    in_survey = squares.isin(squares.drop_duplicates().sample(frac=0.5, random_state=seed))
    calibrate(run, saved(SOUTH[in_survey], "sample"))
    return run, SOUTH[~in_survey]


def risk(targets: Targets) -> None:
    """The south as the north's calibration leaves it, and after surveys of half its squares."""
    runs = [trained("ensemble", seed) for seed in SEEDS]
    frozen = pd.DataFrame(outcome(run, SOUTH, "provisional") for run in runs)
    outcomes = []
    for survey in range(SURVEYS * len(runs)):
        outcomes.append(outcome(*surveyed(runs[survey % len(runs)], survey), "accept"))
    accepted = pd.DataFrame(outcomes)
    for title, rows in {"Provisional": frozen, "Accepted after recalibration": accepted}.items():
        print(f"{title}:\n{rows.agg(['mean', 'min', 'max']).round(3)}")
    targets.at_most("Mean share of accepted parcels that are wrong", accepted.wrong.mean(), 0.05)
    # The bound may fail in one calibration of twenty.
    targets.at_most("Share of surveys that end above 5%", (accepted.wrong > 0.05).mean(), 0.05)
    targets.at_least("Smallest share accepted", accepted.called.min(), 0.5)


def shifts(targets: Targets) -> None:
    """Faults in the whole table must lose `accept`, and sound subsets must keep it."""
    run, rows = surveyed(trained("ensemble", 0), 0)
    bands = rows.filter(regex="^B")
    from_june = (rows.date >= "2021-06-01").to_numpy()[:, None]
    faults = {
        "x 1.5": bands * 1.5,
        "x 1.25": bands * 1.25,
        "x 0.75": bands * 0.75,
        "+ 0.1 from June": bands + 0.1 * from_june,
        "+ 0.03 from June": bands + 0.03 * from_june,
        "B11 x 1.3": bands.assign(B11=bands.B11 * 1.3),
    }
    for name, values in faults.items():
        called = outcome(run, rows.assign(**values), "accept")["called"]
        targets.at_most(f"Share accepted with reflectance {name}", called, 0.01)

    whole = decisions(run, rows).decision
    squares = rows.lon // 0.5 * 1000 + rows.lat // 0.5
    for name, groups in {"crop": rows.label, "half-degree square": squares}.items():
        alone = pd.concat(decisions(run, subset).decision for _, subset in rows.groupby(groups))
        changed = (alone != whole[alone.index]).mean()
        targets.at_most(f"Share of decisions that change with each {name} alone", changed, 0.01)


def training(targets: Targets) -> None:
    """Beside the `cube` command of another version, if $CUBE_EARLIER names one."""
    arguments = ("parcels", "train", saved(NORTH, "north"), "--out")
    cost = timed(CUBE_COMMAND, *arguments, scratch("run"))
    targets.at_most("Seconds to train the default model", cost.seconds, 74)
    if "CUBE_EARLIER" in os.environ:
        earlier = timed(os.environ["CUBE_EARLIER"], *arguments, scratch("run"))
        targets.at_most("Time over the earlier version's", cost.seconds / earlier.seconds, 1)


def million(targets: Targets) -> None:
    """The table a hundred times over, under new ids."""
    table = FOLDER / "million.parquet"
    if not table.exists():
        copies = (ROWS.assign(id=ROWS.id + 10_000 * copy) for copy in range(100))
        write_batches((pa.Table.from_pandas(rows) for rows in copies), table)
    options = ("--as-of", "2021-09-30", "--out", scratch("million.parquet"), "--overwrite")
    cost = timed(CUBE_COMMAND, "parcels", "decide", trained("ensemble", 0), table, *options)
    targets.at_most("Seconds to decide a million parcels", cost.seconds, 300)
    targets.at_most("Peak gigabytes", cost.peak_bytes / 1e9, 4)


if __name__ == "__main__":
    targets = Targets()
    parts = {
        part.__name__: part for part in (accuracy, few, training, risk, shifts, others, million)
    }
    for name in sys.argv[1:] or parts:
        parts[name](targets)
    targets.exit()
