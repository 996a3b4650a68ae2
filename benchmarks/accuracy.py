"""Accuracy, calibration and training time of `compact`, beside a forest and MAOSTFNet.

    CUBE_REAL_DATA=FOLDER python benchmarks/accuracy.py [--models ...] [--cases ...] [--seeds ...]

Each model's result for a case and seed is kept, so the benchmark can be run in parts. The summary
shows all that are kept. After changing a model, give --again. Times are processor seconds.
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import accuracy_cubes as cubes
import numpy as np
import pandas as pd
import rasterio
from common import scratch
from sklearn.metrics import roc_auc_score
from targets import Targets

from cropcube import cube, evaluation, training
from cropcube.evaluation.scoring.scores import Evaluation

RESULTS = cubes.FOLDER / "results"
MODELS = ("compact", "forest", "maostfnet")
LEFT_OUT = ("corn", "cotton", "rice")
BLANK = 255
TEST = 2

type Figures = dict[str, float]


@dataclass
class Entrant:
    """One model and seed."""

    model: str
    seed: int

    def train(self, path: Path, labels: str) -> float:
        """Returns the processor seconds that it took."""
        self.run = scratch(f"accuracy-{self.model}-{self.seed}") / "run"
        started = time.process_time()
        training.train(path, out=self.run, model=self.model, labels=labels, seed=self.seed)
        return time.process_time() - started

    def predict(self, path: Path) -> Path:
        """Every pixel is mapped, so that all models are scored on the same ones."""
        out = self.run.with_name(f"{path.stem}.tif")
        evaluation.predict(self.run, path, out=out, all_land=True, map_gaps=True)
        return out


def monthly(entrant: Entrant) -> Figures:
    figures = {"seconds": entrant.train(cubes.painted("north"), "truth")}
    for name in ("north", "south", "cloud"):
        path = cubes.painted(name)
        classes = entrant.predict(path)
        figures[f"{name} macro F1"] = _scores(classes, path, name == "north").macro_f1
        scored = _scored_pixels(name)
        right = (_read(classes) + 1 == _read(cubes.truth(name)))[scored]
        confidence = _read(classes.with_suffix(".confidence.tif"))[scored]
        stated = confidence != BLANK
        error = calibration_error(confidence[stated] / 100, right[stated])
        figures |= {f"{name} calibration error": error, f"{name} blank": 1 - stated.mean()}
    return figures


def points(entrant: Entrant) -> Figures:
    """Each seed draws its own 200 points."""
    seconds = entrant.train(cubes.painted("north"), cubes.survey(200, entrant.seed))
    south = cubes.painted("south")
    return {"seconds": seconds, "south macro F1": _scores(entrant.predict(south), south).macro_f1}


def ten_days(entrant: Entrant) -> Figures:
    seconds = entrant.train(cubes.painted("north", ten_days=True), "truth")
    south = cubes.painted("south", ten_days=True)
    return {"seconds": seconds, "south macro F1": _scores(entrant.predict(south), south).macro_f1}


def left_out(entrant: Entrant) -> Figures:
    """How well low or blank confidence finds a crop that training never saw."""
    rows = []
    for crop in LEFT_OUT:
        row = {"seconds": entrant.train(cubes.painted("north"), cubes.labels_without(crop))}
        for name in ("north", "south"):
            classes = entrant.predict(cubes.painted(name))
            scored = _scored_pixels(name)
            is_new = _read(cubes.truth(name))[scored] == cubes.CLASSES.index(crop) + 1
            confidence = _read(classes.with_suffix(".confidence.tif"))[scored].astype(int)
            blank = confidence == BLANK
            row[f"{name} AUROC"] = roc_auc_score(is_new, np.where(blank, 1, -confidence))
            row[f"{name} known blank"] = blank[~is_new].mean()
        print(f"Without {crop}: {row}", flush=True)
        rows.append(row)
    return pd.DataFrame(rows).mean().to_dict()


def demo(entrant: Entrant) -> Figures:
    path = cubes.demo()
    seconds = entrant.train(path, "primary")
    scores = evaluation.evaluate(entrant.predict(path), path, against="primary")
    return {"seconds": seconds, "macro F1": scores.macro_f1, "boundary F1": scores.boundary_f1}


def flanders(entrant: Entrant) -> Figures:
    """Trained on 2019, and scored on 2018, 75 km away."""
    seconds = entrant.train(cubes.flanders(2019), "truth")
    classes = entrant.predict(cubes.flanders(2018))
    scores = _scores(classes, cubes.flanders(2018))
    blank = _read(classes.with_suffix(".confidence.tif")) == BLANK
    return {"seconds": seconds, "macro F1": scores.macro_f1, "OA": scores.oa, "blank": blank.mean()}


CASES: dict[str, Callable[[Entrant], Figures]] = {
    "monthly": monthly,
    "points": points,
    "ten-days": ten_days,
    "left-out": left_out,
    "demo": demo,
    "flanders": flanders,
}


def calibration_error(confidence: np.ndarray, right: np.ndarray, bins: int = 15) -> float:
    """The mean gap between confidence and accuracy, over bins of equal width."""
    numbers = np.minimum(confidence * bins, bins - 1).astype(int)
    return np.abs(np.bincount(numbers, confidence - right)).sum() / len(right)


def _scores(classes: Path, path: Path, test_blocks: bool = False) -> Evaluation:
    subset = "test" if test_blocks else "all"
    return evaluation.evaluate(classes, path, against="truth", subset=subset, any_season=True)


def _scored_pixels(name: str) -> np.ndarray:
    """The north's test blocks, or all of another painting."""
    if name == "north":
        return cube.open(cubes.painted(name))["split_default"].to_numpy() == TEST
    return np.ones(_read(cubes.truth(name)).shape, bool)


def _read(path: Path) -> np.ndarray:
    with rasterio.open(path) as file:
        return file.read(1)


def summarise() -> None:
    rows = [row for path in RESULTS.glob("*.json") for row in json.loads(path.read_text())]
    values = pd.DataFrame(rows).groupby(["case", "figure", "model"])["value"]
    shown = values.agg(lambda each: f"{each.mean():.3f} ±{each.std(ddof=0):.3f} ({len(each)})")
    print("\nMean, standard deviation and number of seeds. North is its test blocks.")
    print(shown.unstack(fill_value="").to_string())
    _check(values.mean().to_dict())


def _check(means: dict[tuple[str, str, str], float]) -> None:
    """A target is left out until the results that it needs are there."""
    targets = Targets()

    def check(compare: Callable, case: str, figure: str, target: float, peer: str = "") -> None:
        ours = means.get((case, figure, "compact"))
        theirs = means.get((case, figure, peer))
        if ours is None or (peer and theirs is None):
            print(f"  not run {case}, {figure} {peer}")
        elif not peer:
            compare(f"{case}, {figure}", ours, target)
        elif figure == "seconds":
            compare(f"{case}, training time over {peer}'s", ours / theirs, target)
        else:
            compare(f"{case}, {figure} less {peer}'s", ours - theirs, target)

    check(targets.at_least, "monthly", "south macro F1", 0.86)
    check(targets.at_least, "monthly", "cloud macro F1", 0.73)
    check(targets.at_least, "points", "south macro F1", 0.76)
    check(targets.at_least, "ten-days", "south macro F1", 0.92)
    for name in cubes.PAINTINGS:
        check(targets.at_most, "monthly", f"{name} calibration error", 0.05)
    check(targets.at_least, "left-out", "north AUROC", 0.90)
    for name in ("north", "south"):
        check(targets.at_most, "left-out", f"{name} known blank", 0.05)
    for figure in ("macro F1", "boundary F1"):
        check(targets.at_least, "demo", figure, -0.005, "maostfnet")
    for figure in ("macro F1", "OA"):
        check(targets.at_least, "flanders", figure, 0, "forest")
    for case in ("monthly", "demo"):
        check(targets.at_most, case, "seconds", 0.1, "maostfnet")
    targets.exit()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--cases", nargs="*", default=list(CASES), choices=CASES)
    parser.add_argument("--seeds", nargs="*", default=[0, 1, 2], type=int)
    parser.add_argument("--again", action="store_true", help="replace results that are kept")
    asked = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    for model in asked.models:
        for case in asked.cases:
            for seed in asked.seeds:
                path = RESULTS / f"{model}-{case}-{seed}.json"
                if asked.again or not path.exists():
                    figures = CASES[case](Entrant(model, seed))
                    key = {"model": model, "case": case, "seed": seed}
                    rows = [key | {"figure": k, "value": float(v)} for k, v in figures.items()]
                    path.write_text(json.dumps(rows))
    summarise()


if __name__ == "__main__":
    main()
