"""Fitting the boosting model."""

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from ...cube.console import progress_bar
from ...models.parcel.boosting import GRID_DAYS, LEAVES, Boosting, Forest, gap_filled
from ...models.parcel.inputs import Inputs
from .prefixes import Examples

_CHUNK = 4096


def fit_boosting(
    model: Boosting, training: Examples, inputs: Inputs, stages: np.ndarray, rounds: int, seed: int
) -> None:
    """Fit one forest for each stage, on the observations up to its day, with classes balanced."""
    rows = np.arange(len(training.labels))
    chunks = np.array_split(rows, len(rows) // _CHUNK + 1)
    batches = [training.encoded.batch(chunk, torch.device("cpu")) for chunk in chunks]
    with progress_bar("Boosting", len(stages)) as advance:
        for forest, day in zip(model.forests, stages.tolist(), strict=True):
            assert isinstance(forest, Forest)
            grid = torch.arange(day, min(inputs.first_day, day) - 1, -GRID_DAYS).flip(0)
            features = [
                gap_filled(batch, grid, torch.full((len(chunk),), day))
                for batch, chunk in zip(batches, chunks, strict=True)
            ]
            trees = HistGradientBoostingClassifier(
                max_iter=rounds,
                max_leaf_nodes=LEAVES,
                max_bins=63,
                max_features=0.3,
                early_stopping=False,  # pyright: ignore[reportArgumentType]
                class_weight="balanced",
                random_state=seed,
            )
            forest.adopt(trees.fit(torch.cat(features).numpy(), training.labels), grid)
            advance(1)
