"""Which parcels train, validate and calibrate, and which classes there are to learn."""

from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.legend import OTHER, Legend
from ...cube.parcels.blocks import assign_blocks

SUBSETS = ("training", "validation", "calibration")
_BY_PRIORITY = ("spare", *SUBSETS, "test")
_RARE_BELOW = 10
_FEWEST_TO_LEARN = 3
_ATTEMPTS = 20


class Shares(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    validation: float = Field(default=0.1, gt=0, le=0.45)
    calibration: float = Field(default=0.2, gt=0, le=0.45)
    fold_calibration: float = Field(default=0.5, gt=0, le=0.5)
    """The share of the fold before the test fold that calibrates. Half of it validates."""
    rare_below: int | None = Field(default=None, ge=1)
    """A class with fewer parcels counts as `other`. By default ten, or less if all are few."""
    folds: Literal[0] | Annotated[int, Field(ge=2)] = 3
    """Of the cross-validation that scores few labels. With zero, even few labels are held out."""


def merge_rare(labels: pd.Series, fewest: int | None) -> tuple[Legend, tuple[str, ...]]:
    """The legend, and the labels that it counts as `other`."""
    counts = labels.value_counts().sort_index()
    if fewest is None:
        second_largest = counts.nlargest(2).min()
        fewest = int(np.clip(second_largest // 2, _FEWEST_TO_LEARN, _RARE_BELOW))
    rare = tuple(str(name) for name, count in counts.items() if count < fewest and name != OTHER)
    names = {OTHER if name in rare else str(name) for name in counts.index}
    if len(names) < 2:
        largest = ", ".join(f"'{name}' with {n:,}" for name, n in counts.nlargest(3).items())
        raise CubeError(
            f"Training needs two classes of at least {fewest} parcels, and the largest are "
            f"{largest}. Label more, or lower split.rare_below in a recipe."
        )
    if rare:
        note(
            f"{len(rare)} rare classes have fewer than {fewest} parcels each, too few to learn. "
            f"Their {counts.loc[list(rare)].sum():,} parcels count as '{OTHER}': "
            f"{', '.join(rare)}. Label more, or lower split.rare_below in a recipe."
        )
    return Legend.of(sorted(names)), rare


def split_by_block(blocks: np.ndarray, labels: np.ndarray, shares: Shares, seed: int) -> np.ndarray:
    """Each parcel's subset. A class that chance keeps out of training takes one block there."""
    held_out = [shares.validation, shares.calibration]
    if blocks.max() >= len(SUBSETS) - 1:
        for attempt in range(_ATTEMPTS):
            subset = assign_blocks(blocks, [1 - sum(held_out), *held_out], seed + attempt)
            subset[_with_every_class(subset == 0, blocks, labels)] = 0
            if len(np.unique(subset)) == len(SUBSETS):
                return np.array(SUBSETS)[subset]
    raise _too_few_blocks(blocks)


def cross_validation_folds(
    blocks: np.ndarray, labels: np.ndarray, count: int, seed: int
) -> list[np.ndarray]:
    """Masks of whole blocks to hold out in turn. A block that a class needs is never held out."""
    count = min(count, blocks.max() + 1)
    assigned = assign_blocks(blocks, [1 / count] * count, seed)
    folds = [~_with_every_class(assigned != fold, blocks, labels) for fold in range(count)]
    folds = [held_out for held_out in folds if held_out.any()]
    if not folds:
        raise _too_few_blocks(blocks)
    return folds


def one_role_a_place(roles: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Where a field's seasons have different roles, all but the highest become spare."""
    priority = pd.Series(pd.Index(_BY_PRIORITY).get_indexer(pd.Index(roles)))
    roles = np.where(priority == priority.groupby(places).transform("max"), roles, "spare")
    if not set(SUBSETS) <= set(roles):
        raise CubeError(
            "The same fields lie in several folds, which leaves none to train, validate or "
            "calibrate. Give each field one fold in all its seasons."
        )
    return roles


def split_by_fold(
    parcels: pd.DataFrame, blocks: np.ndarray, fold: int, shares: Shares, seed: int
) -> np.ndarray:
    """The paper's split: a fold tests, the one before validates and calibrates, the rest train."""
    folds = np.asarray(pd.to_numeric(parcels.get("fold", np.nan), errors="coerce"), float)
    numbers = np.unique(folds).tolist()
    if np.isnan(folds).any() or len(numbers) < 3:
        raise CubeError("--fold needs a `fold` column that puts every parcel in one of 3 or more.")
    if fold not in numbers:
        raise unknown("fold", fold, (f"{number:g}" for number in numbers))
    roles = np.where(folds == fold, "test", "training").astype(object)
    before = folds == numbers[numbers.index(fold) - 1]
    if len(np.unique(blocks[before])) < 2:
        raise CubeError(f"The fold before {fold} is one block, too few to validate and calibrate.")
    portions = {"validation": 0.5, "calibration": shares.fold_calibration}
    if shares.fold_calibration < 0.5 and len(np.unique(blocks[before])) > 2:
        portions["spare"] = 0.5 - shares.fold_calibration
    assigned = assign_blocks(blocks[before], list(portions.values()), seed)
    roles[before] = np.array(list(portions))[assigned]
    return roles.astype(str)


def _with_every_class(training: np.ndarray, blocks: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The mask of training parcels, with the largest block of each class that it lacks."""
    for label in np.unique(labels):
        if not training[labels == label].any():
            training = training | (blocks == np.bincount(blocks[labels == label]).argmax())
    return training


def _too_few_blocks(blocks: np.ndarray) -> CubeError:
    return CubeError(
        f"The labels lie in {blocks.max() + 1} blocks, too few to give training every class and "
        "leave some to check it on. Label a wider area, or lower --block-km."
    )
