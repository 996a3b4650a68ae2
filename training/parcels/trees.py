"""Fitting the boosting model."""

from contextlib import suppress
from importlib.metadata import version

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits
from torch import Tensor

from ...cube.common.console import progress_bar
from ...cube.common.errors import CubeError
from ...models.parcels.boosting import GRID_DAYS, LEAVES, BoostedTrees, Boosting, gap_filled
from ...models.parcels.inputs import Inputs
from .prefixes import ParcelExamples

_CHUNK = 4096
_CHECKED_PARCELS = 256
_LEVELS = 63
_WORTH_THREADS = 20_000  # parcels


def fit_boosting(
    model: Boosting,
    training: ParcelExamples,
    inputs: Inputs,
    stages: np.ndarray,
    rounds: int,
    seed: int,
) -> None:
    """Fit one forest for each stage, on the observations up to its day, with classes balanced."""
    chunks = np.array_split(np.arange(len(training.labels)), len(training.labels) // _CHUNK + 1)
    batches = [(training.encoded.batch(rows, torch.device("cpu")), len(rows)) for rows in chunks]
    threads = threadpool_limits(1 if len(training.labels) < _WORTH_THREADS else None, "openmp")
    with threads, progress_bar("Boosting", len(stages)) as advance:
        for forest, day in zip(model.stages, stages.tolist(), strict=True):
            grid = torch.arange(day, min(inputs.first_day, day) - 1, -GRID_DAYS).flip(0)
            features = [gap_filled(batch, grid, grid[-1].expand(size)) for batch, size in batches]
            trees = HistGradientBoostingClassifier(
                max_iter=rounds,
                max_leaf_nodes=LEAVES,
                max_bins=_LEVELS,
                max_features=0.3,
                early_stopping=False,  # pyright: ignore[reportArgumentType]
                class_weight="balanced",
                random_state=seed,
            )
            snapped = _snapped(torch.cat(features).numpy())
            _adopt(forest, trees.fit(snapped, training.labels), grid, snapped[:_CHECKED_PARCELS])
            advance(1)


def _adopt(
    forest: BoostedTrees, fitted: HistGradientBoostingClassifier, grid: Tensor, sample: np.ndarray
) -> None:
    """A scikit-learn that keeps its trees otherwise gives an error, and never a wrong model."""
    with suppress(AttributeError, LookupError, TypeError, ValueError, RuntimeError):
        forest.adopt(fitted, grid)
        probabilities = forest(torch.from_numpy(sample)).softmax(1)
        if np.allclose(probabilities, fitted.predict_proba(sample), atol=1e-3):
            return
    raise CubeError(
        f"Cannot save the boosted trees of scikit-learn {version('scikit-learn')}. "
        "Choose another --model, or install an earlier scikit-learn."
    )


def _snapped(features: np.ndarray) -> np.ndarray:
    """Each value moved to the nearest of its column's quantiles.

    scikit-learn then splits halfway between those, which means the same for the raw values. Its
    own binning, with class weights, would take longer than growing the trees.
    """
    levels = np.quantile(features, (np.arange(_LEVELS) + 0.5) / _LEVELS, axis=0).T
    for column, own in zip(features.T, levels, strict=True):
        column[:] = own[np.searchsorted((own[1:] + own[:-1]) / 2, column)]
    return features
