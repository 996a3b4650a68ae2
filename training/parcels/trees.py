"""Fitting the boosting model: Newton boosting (Friedman et al., 2000) of randomised trees.

scikit-learn's fast boosting keeps its trees private, so they could not be saved without a pickle.
Its single trees are public, and with random thresholds about as quick to grow.
"""

from collections.abc import Iterator

import numpy as np
import torch
from scipy.special import softmax
from sklearn.tree import ExtraTreeRegressor
from sklearn.utils.class_weight import compute_sample_weight

from ...cube.common.console import progress_bar
from ...models.parcels.boosting import GRID_DAYS, LEAVES, Boosting, RegressionTree, gap_filled
from ...models.parcels.inputs import Inputs
from .prefixes import ParcelExamples

_CHUNK = 4096
_LEARNING_RATE = 0.15
_FEATURE_SHARE = 0.3
_FEWEST_FEATURES = 100
"""A split tries one random threshold a feature, and so needs many to choose from."""
_LEAF_PARCELS = (2, 8)
# Where the model is sure and wrong, the loss is nearly straight and Newton's step has no limit.
_LEAST_CURVATURE = 1e-6
_LONGEST_STEP = 2


def fit_boosting(
    model: Boosting,
    training: ParcelExamples,
    inputs: Inputs,
    stages: np.ndarray,
    rounds: int,
    seed: int,
) -> None:
    """Fit one forest for each stage, on the observations up to its day."""
    chunks = np.array_split(np.arange(len(training.labels)), len(training.labels) // _CHUNK + 1)
    batches = [(training.encoded.batch(rows, torch.device("cpu")), len(rows)) for rows in chunks]
    with progress_bar("Boosting", len(stages)) as advance:
        for forest, day in zip(model.stages, stages.tolist(), strict=True):
            grid = torch.arange(day, min(inputs.first_day, day) - 1, -GRID_DAYS).flip(0)
            pieces = [gap_filled(batch, grid, grid[-1].expand(size)) for batch, size in batches]
            features = torch.cat(pieces).numpy()
            trees = boosted_trees(features, training.labels, model.classes, rounds, seed)
            forest.adopt(list(trees), model.classes, grid)
            advance(1)


def boosted_trees(
    features: np.ndarray, labels: np.ndarray, classes: int, rounds: int, seed: int
) -> Iterator[RegressionTree]:
    """A tree for each class, round after round. Every class weighs the same."""
    features = np.asfortranarray(features)
    weights = compute_sample_weight("balanced", labels)
    truth = np.eye(classes)[labels]
    logits = np.zeros(truth.shape)
    grower = ExtraTreeRegressor(
        max_leaf_nodes=LEAVES,
        max_features=float(np.clip(_FEWEST_FEATURES / features.shape[1], _FEATURE_SHARE, 1)),
        min_samples_leaf=int(np.clip(len(labels) // 50, *_LEAF_PARCELS)),
        random_state=np.random.RandomState(seed),
    )
    for _ in range(rounds):
        probabilities = softmax(logits, axis=1)
        curvature = np.maximum(probabilities * (1 - probabilities), _LEAST_CURVATURE)
        steps = _LEARNING_RATE * (truth - probabilities) / curvature
        for crop in range(classes):
            grower.fit(features, steps[:, crop], sample_weight=weights * curvature[:, crop])
            tree = RegressionTree.of(grower, _LONGEST_STEP)
            logits[:, crop] += tree.value[grower.apply(features)]
            yield tree
