"""The commands behind one dense trial: `train`, `predict` and `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

import torch

from .... import models
from ....cube.common.command_line import command_line
from ....cube.store.store import Store
from ....evaluation.prediction.predict import predict
from ....evaluation.scoring.evaluate import evaluate
from ...dense.train import train
from ..spec import Settings
from ..subject import TrialWorker, data_changed
from ..trials import Run, Trial, TrialResult
from .perturbations import write_perturbed
from .scoring import trial_result

_EVALUATE_OPTIONS = ("against", "subset", "native", "strata", "min_crop_cover")
# So that rows differ in their models alone, and all are scored on the same pixels.
_PREDICT_OPTIONS = {"precision": "float32", "map_gaps": True}


@dataclass(frozen=True)
class CubeWorker(TrialWorker):
    cube: str
    fingerprints: dict[str, str]
    device: str | None

    @classmethod
    def of(cls, store: Store, device: str | None) -> CubeWorker:
        return cls(store.location, _fingerprints(store), device)

    def train(self, run: Run) -> None:
        train(run.data, **run.arguments, device=self.device, workers=_threads())

    def score(self, trial: Trial) -> TrialResult:
        plain = map_path(trial, perturbed=False)
        scored = map_path(trial)
        if not plain.exists():
            predict(
                trial.run.folder, trial.data, **self._predict_options(trial), workers=_threads()
            )
        if not scored.exists():
            perturbation = trial.score["perturb"], trial.score["month"]
            store = Store.open(trial.data)
            write_perturbed(load_run(trial.run), store, *perturbation, plain, scored, self.device)
        found = evaluate(scored, trial.data, **_evaluate_options(trial), workers=_threads())
        return trial_result(found, trial.score)

    def commands(self, trial: Trial) -> list[str]:
        lines = [
            command_line("train", run.data, options=run.arguments | {"device": self.device})
            for run in filter(None, (trial.run.teacher, trial.run))
        ]
        return [
            *lines,
            command_line(
                "predict", trial.run.folder, trial.data, options=self._predict_options(trial)
            ),
            command_line("evaluate", map_path(trial), trial.data, options=_evaluate_options(trial)),
        ]

    def require_unchanged(self) -> None:
        if not self.fingerprints.items() <= _fingerprints(Store.open(self.cube)).items():
            raise data_changed(self.cube)

    def _predict_options(self, trial: Trial) -> Settings:
        return {
            "out": map_path(trial, perturbed=False),
            "months": trial.score["months"] or trial.run.recipe["months"],
            "model": _own_class(trial.run),
            "device": self.device,
            **trial.score["predict"],
            **_PREDICT_OPTIONS,
        }


def map_path(trial: Trial, *, perturbed: bool = True) -> Path:
    """The map that a trial scores, or the plain one of which that is a perturbation."""
    score = trial.score
    parts = ["map", *(score["months"] or ())]
    if score["predict"]["runtime"] == "torch":
        parts.append("torch")
    if perturbed:
        parts += filter(None, (score["perturb"], score["month"]))
    return trial.run.folder / "maps" / f"{'-'.join(map(str, parts))}.tif"


def load_run(run: Run) -> models.DenseRun:
    """With the user's own network, if the study names one."""
    return models.load(run.folder, model=_own_class(run))


def _own_class(run: Run) -> str | None:
    """The user's own network, if the study names one."""
    return run.recipe["model"] if ":" in run.recipe["model"] else None


def _evaluate_options(trial: Trial) -> Settings:
    return {key: trial.score[key] for key in _EVALUATE_OPTIONS}


def _threads() -> int:
    """Workers for tiles. Given a number, a command stays off the cluster that runs it."""
    return torch.get_num_threads()


def _fingerprints(store: Store) -> dict[str, str]:
    manifest = store.manifest
    labels = {f"labels {name}": source.fingerprint for name, source in manifest.labels.items()}
    splits = {f"split {name}": split.fingerprint for name, split in manifest.splits.items()}
    return {"imagery": store.revision()} | labels | splits
