"""One parcel trial: `evaluate`, with the sums by block that intervals across repeats need."""

from functools import cache
from typing import Any

import numpy as np
from pydantic import BaseModel, NonNegativeFloat

from ....cube.common.console import note, stderr
from ....cube.common.files import fingerprint
from ....evaluation.parcels.metrics import BootstrapScore, ParcelScorer, share_of_season
from ....evaluation.parcels.probability import block_sums
from ....evaluation.parcels.replay import Replay
from ....evaluation.parcels.scores import Replayed, replayed
from ..spec import Settings, Strict
from ..trials import CONFUSION, SliceScores, Trial, TrialResult
from .variants import Degradation

_OF_STAGE = {
    "oa": "OA",
    "macro_f1": "Macro F1",
    "kappa": "Kappa",
    "ece": "ECE",
    "nll": "NLL",
    "brier": "Brier",
    "coverage": "Coverage",
    "risk": "Risk",
}
GAINS = {
    "mcac_gain": "MCAC gain",
    "lead_time_gain": "Lead-time gain, days",
    "earlier": "Earlier",
    "same": "Same date",
    "later": "Later",
    "rescued": "Rescued",
    "rescued_risk": "Risk of the rescued",
    "unresolved": "Both unresolved",
}
COLUMNS = _OF_STAGE | {"mcac": "MCAC", "parcels": "Parcels", "f1": "F1"} | GAINS
SLICES = dict.fromkeys(("", "seed", "fold"), (*_OF_STAGE, "mcac", "parcels", *GAINS)) | {
    "class": ("f1", "coverage", "risk", "parcels"),
    "checkpoint": (*_OF_STAGE,),
}
OF_DECISIONS = {"coverage", "risk", "mcac", *GAINS}
FULL_SEASON = "Full season"

note_once = cache(note)


class ReplayScoring(Strict):
    degrade: Degradation | None = None
    amount: NonNegativeFloat = 0
    replay: bool = False


def options(trial: Trial) -> Settings:
    return {"against": trial.other and trial.other.folder, "year": trial.score["year"]}


def replay_of(trial: Trial) -> Replayed:
    """Every row and figure replays the same parcels, and would repeat the same notes."""
    with stderr.capture() as said:
        played = replayed(trial.run.folder, trial.data, **options(trial))
    for line in said.get().splitlines():
        note_once(line)
    return played


def score(trial: Trial) -> TrialResult:
    played = replay_of(trial)
    found, scorer = played.scores(), played.scorer
    result, everyone = scorer.result, np.full(len(scorer.labels), True)

    def sums(values: np.ndarray, among: np.ndarray = everyone) -> np.ndarray:
        return block_sums(scorer.blocks, among, np.where(among, values, 0))

    stages = {}
    named = {f"{day:%d %b}": each for day, each in found.checkpoints.items()}
    for at, (name, stage) in enumerate((named | {FULL_SEASON: found.full_season}).items()):
        accepted = result.accepted & (result.first <= at)
        blocks = {"coverage": sums(accepted), "risk": sums(scorer.wrong, accepted)}
        stages[name] = SliceScores(_values(stage), blocks | {CONFUSION: scorer.confusions(at)})

    values = stages[FULL_SEASON].values | _values(found) | {"parcels": found.parcels}
    blocks = {**stages[FULL_SEASON].blocks, "mcac": sums(share_of_season(result))}
    if played.other and found.comparison:
        gains = {name: sums(*each) for name, each in _gains(scorer, played.other).items()}
        totals = {name: each.sum(0) for name, each in gains.items()}
        values |= {
            name: total / count if count else np.nan for name, (count, total) in totals.items()
        }
        values, blocks = values | _values(found.comparison), blocks | gains
    classes = {
        name: SliceScores(_values(each) | {"parcels": each.parcels})
        for name, each in found.full_season.classes.items()
    }
    reference = f"the labels of {found.season}"
    if trial.score["year"] is None:
        reference += " in the replayed table"
    elif found.in_sample:
        reference += ", in the parcels that chose the thresholds"
    names = np.array([*scorer.classes, ""])[scorer.labels].tolist()
    identity = fingerprint(found.season, played.parcels.parcels["id"].astype(str).tolist(), names)
    slices = {"": {"": SliceScores(values, blocks)}, "checkpoint": stages, "class": classes}
    return TrialResult(reference, identity, list(range(scorer.blocks.max() + 1)), slices)


def lead_times(own: Replay, other: Replay) -> np.ndarray:
    """Days sooner; NaN unless both accept."""
    return (other.accepted_on - own.accepted_on) / np.timedelta64(1, "D")


def _gains(scorer: ParcelScorer, other: Replay) -> dict[str, Any]:
    """Each score as a value for each parcel, and the parcels that it is the mean over."""
    own, lead = scorer.result, lead_times(scorer.result, other)
    both, rescued = own.accepted & other.accepted, own.accepted & ~other.accepted
    return {
        "mcac_gain": [share_of_season(own) - share_of_season(other)],
        "lead_time_gain": [lead, both],
        "same": [lead == 0, both],
        "rescued": [rescued],
        "rescued_risk": [scorer.wrong, rescued],
        "unresolved": [~own.accepted & ~other.accepted],
    }


def _values(scores: BaseModel) -> dict[str, float]:
    estimates = {name: each.value for name, each in scores if isinstance(each, BootstrapScore)}
    return {name: np.nan if value is None else value for name, value in estimates.items()}
