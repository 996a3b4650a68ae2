"""What a parcel row's `score` may ask for, and the result that a replayed season gives."""

import numpy as np
from pydantic import BaseModel, NonNegativeFloat

from ....cube.common.files import fingerprint
from ....evaluation.parcels.metrics import BootstrapScore, share_of_season
from ....evaluation.parcels.scores import ParcelScores, Replayed
from ..spec import Strict
from ..trials import CONFUSION, WHOLE, SliceScores, TrialResult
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


class ReplayScoring(Strict):
    degrade: Degradation | None = None
    amount: NonNegativeFloat = 0
    replay: bool = False


def trial_result(played: Replayed, is_replay: bool) -> TrialResult:
    """The scores of `parcels evaluate`, with the sums by block that intervals need."""
    found = played.scores()
    scorer = played.scorer
    checkpoints = _by_checkpoint(played, found)
    classes = {
        name: SliceScores(_values(each) | {"parcels": each.parcels})
        for name, each in found.full_season.classes.items()
    }
    whole = _whole(played, found, checkpoints[FULL_SEASON])
    slices = {WHOLE: {WHOLE: whole}, "checkpoint": checkpoints, "class": classes}

    reference = f"the labels of {found.season}"
    if is_replay:
        reference += " in the replayed table"
    elif found.in_sample:
        reference += ", in the parcels that chose the thresholds"
    ids = played.parcels.parcels["id"].astype(str).tolist()
    labels = np.array([*scorer.classes, ""])[scorer.labels].tolist()
    identity = fingerprint(found.season, ids, labels)
    return TrialResult(reference, identity, list(range(scorer.blocks.max() + 1)), slices)


def _by_checkpoint(played: Replayed, found: ParcelScores) -> dict[str, SliceScores]:
    scorer = played.scorer
    stages = {f"{day:%d %b}": each for day, each in found.checkpoints.items()}
    stages[FULL_SEASON] = found.full_season
    slices = {}
    for at, (name, stage) in enumerate(stages.items()):
        accepted = scorer.result.accepted & (scorer.result.first <= at)
        blocks = {
            "coverage": scorer.sums(accepted),
            "risk": scorer.sums(scorer.wrong, accepted),
            CONFUSION: scorer.confusions(at),
        }
        slices[name] = SliceScores(_values(stage), blocks)
    return slices


def _whole(played: Replayed, found: ParcelScores, full_season: SliceScores) -> SliceScores:
    scorer = played.scorer
    values = full_season.values | _values(found) | {"parcels": found.parcels}
    blocks = full_season.blocks | {"mcac": scorer.sums(share_of_season(scorer.result))}
    gains = scorer.gains(played.other) if played.other else {}
    for name, (by_parcel, among) in gains.items():
        blocks[name] = scorer.sums(by_parcel, among)
        count, total = blocks[name].sum(0)
        values[name] = total / count if count else np.nan
    return SliceScores(values, blocks)


def _values(scores: BaseModel) -> dict[str, float]:
    found = {name: each.value for name, each in scores if isinstance(each, BootstrapScore)}
    return {name: np.nan if value is None else value for name, value in found.items()}
