"""Training `forest`, with scikit-learn."""

from typing import cast

import numpy as np
import torch

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...models.dense.forest import Forest, forest_columns
from ...models.dense.run import DenseRun
from ...models.trees import Trees
from ..dense.job import Fitted, TrainingJob
from ..trust import HELD_OUT_TILES
from .augmentation import Augmentation
from .folds import has_few_labels
from .sample import TILE, Sampler
from .scoring import cross_validate, validate
from .squares import Squares

_MOST_PIXELS = 30_000


def fit_forest(job: TrainingJob) -> Fitted:
    if job.start or job.teacher:
        raise CubeError(
            "A forest can be neither fine-tuned nor distilled. Leave out --from and --teacher, "
            "or name all the cubes to train on."
        )
    sampler = Sampler(job.data, job.card)
    few = has_few_labels(job)
    if few:
        examples = sampler.everything()
        note(f"Training forest on all {len(examples):,} labelled pixels, and cross-validating it.")
        score, trust = cross_validate(lambda part, _: _grown(job, part).image_logits, job, examples)
        forest = _grown(job, examples.middles)
    else:
        pixels, _ = sampler.training(_MOST_PIXELS)
        note(f"Training forest on {len(pixels):,} labelled pixels.")
        forest = _grown(job, pixels)
        validation = sampler.validation(TILE, HELD_OUT_TILES)
        score, trust = validate(forest.image_logits, job.card, pixels, validation)
    facts = {"any_months": True, "epoch": 1, "validation_macro_f1": score, "cross_validated": few}
    return Fitted(job.card.model_copy(update=facts), forest.state_dict(), trust)


def _grown(job: TrainingJob, pixels: Squares) -> Forest:
    from sklearn.ensemble import RandomForestClassifier  # Slow to import, and only needed here.

    card = job.card
    forest = cast(Forest, DenseRun.of(card).network)
    forest.physical.adopt(card.mean, card.deviation)
    # Each pixel counts once as it was observed, and once with gaps.
    clear = pixels.features.float()
    gaps = Augmentation(lost=0, lost_run=0, lost_sensor=0, cut_short=0.3)
    if job.recipe.hide_observations:
        gaps = Augmentation(lost_run=0.5, cut_short=0.3)
    torch.manual_seed(card.seed)
    columns = forest_columns(torch.cat([clear, gaps.hide(clear, card.channels)]))
    labels = np.tile(pixels.labels.flatten().numpy(), 2)
    weights = None if pixels.weights is None else np.tile(pixels.weights.flatten().numpy(), 2)
    model = RandomForestClassifier(
        forest.trees,
        min_samples_leaf=forest.leaf_pixels,
        max_samples=min(len(labels), _MOST_PIXELS),
        random_state=card.seed,
        n_jobs=torch.get_num_threads(),
    )
    forest.plant(Trees.of(model.fit(columns.T, labels, weights), forest.classes))
    return forest
