"""Which parcels train, validate and calibrate, and which classes there are to learn."""

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.legend import OTHER, Legend
from ...cube.parcels.blocks import assign_blocks

SUBSETS = ("training", "validation", "calibration")


class Shares(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    validation: float = Field(default=0.1, gt=0, le=0.45)
    calibration: float = Field(default=0.2, gt=0, le=0.45)
    fold_calibration: float = Field(default=0.5, gt=0, le=0.5)
    """The share of the fold before the test fold that calibrates. Half of it validates."""
    rare_below: int = Field(default=10, ge=1)
    """A class with fewer parcels is merged into `other`."""


def merge_rare(labels: pd.Series, fewest: int) -> tuple[Legend, tuple[str, ...]]:
    """The legend, and the labels that it counts as `other`."""
    counts = labels.value_counts().sort_index()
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
        for attempt in range(20):
            subset = assign_blocks(blocks, [1 - sum(held_out), *held_out], seed + attempt)
            for label in np.unique(labels):
                if not (subset[labels == label] == 0).any():
                    subset[blocks == np.bincount(blocks[labels == label]).argmax()] = 0
            if len(np.unique(subset)) == len(SUBSETS):
                return np.array(SUBSETS)[subset]
    raise CubeError(
        f"The labels lie in {blocks.max() + 1} blocks, too few to give training every class and "
        "leave some to validate and calibrate. Label a wider area, or lower --block-km."
    )


def split_by_fold(
    parcels: pd.DataFrame, blocks: np.ndarray, fold: int, shares: Shares, seed: int
) -> np.ndarray:
    """The paper's split: a fold tests, the one before validates and calibrates, the rest train."""
    folds = np.asarray(pd.to_numeric(parcels.get("fold", np.nan), errors="coerce"), float)
    if np.isnan(folds).any() or len(numbers := np.unique(folds).tolist()) < 3:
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
    roles[before] = np.array(list(portions))[
        assign_blocks(blocks[before], [*portions.values()], seed)
    ]
    return roles.astype(str)
