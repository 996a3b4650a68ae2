"""Training `compact`: on pixels, then on tiles where the labels cover whole fields."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from ...cube.common.console import note
from ...cube.store.schema import TRAIN
from ...models.dense.card import DenseCard
from ...models.dense.compact import Compact
from ...models.dense.run import DenseRun
from ...models.dense.transfer import transfer
from ...models.pixel_encoder import SMALLEST_VARIANCE
from ..dense.job import Fitted, TrainingJob
from ..dense.plan import has_learned_from
from ..loop import Optimisation, fit
from ..trust import HELD_OUT_TILES, Logits
from .augmentation import Augmentation
from .folds import has_few_labels
from .sample import TILE, Sampler
from .scoring import cross_validate, validate
from .squares import Squares
from .tasks import Objective, PixelStage, TileStage

_EPOCHS = 4
_USUAL_CLASSES = 10
"""More classes than this take more steps."""
_PIXEL_BATCH = 384
_TILE_BATCH = 8
_MOST_PIXELS = 1_000_000
_MOST_TILES = 4000
_DENSE_PIXELS_A_TILE = 50
_SPARSE_TILES = 12 * HELD_OUT_TILES
"""Those held out where each has few labels."""
_NORMALISING_PIXELS = 10_000
_TILES_SCORED_EACH_EPOCH = 48
_FINE_TUNING_RATE = 0.3
_USUAL = Augmentation(lost_run=0.5)
_FOR_FEW_LABELS = Augmentation(shift_days=10, date_gain=0.05, band_gain=0.03, decibels=0.9)
_SMALLEST_VARIANCE_OF_FEW = 0.1
"""Channels that hardly differ among a few fields may differ widely in another year or place."""
_NO_GAPS = {"lost": 0, "lost_run": 0, "lost_sensor": 0}


def fit_compact(job: TrainingJob) -> Fitted:
    if has_few_labels(job):
        return _fit_on_every_label(job)
    sampler = Sampler(job.data, job.card, job.teacher and job.teacher.to(job.device))
    class_pixels = job.data.class_pixels[TRAIN]
    covers_fields = job.data.patches(TRAIN, TILE).labelled.mean() >= _DENSE_PIXELS_A_TILE
    with_context = covers_fields and job.recipe.options.get("context", True)
    pixels, tiles = sampler.training(_MOST_PIXELS, _MOST_TILES if with_context else 0)
    validation = sampler.validation(TILE, HELD_OUT_TILES if covers_fields else _SPARSE_TILES)
    note(f"Training compact on {len(pixels):,} of {class_pixels.sum():,} labelled pixels.")
    absent = job.data.unlearnable()
    if absent:
        note(f"Warning: the training blocks have no pixels of {', '.join(absent)}.")

    learner = _Learner(job, _card(job, class_pixels, tiles is not None), class_pixels, _USUAL)
    step = max(1, len(validation) // _TILES_SCORED_EACH_EPOCH) if covers_fields else 1
    scored_each_epoch = validation[::step]
    folder = job.folder if tiles is None else job.folder / "pixels"
    network = learner.on_pixels(pixels, scored_each_epoch, folder)
    if tiles is not None:
        learner.on_tiles(network, tiles, scored_each_epoch, job.folder)
    score, trust = validate(learner.logits(network), learner.card, pixels, validation)
    return learner.fitted(network, trust, validation_macro_f1=score)


def _fit_on_every_label(job: TrainingJob) -> Fitted:
    examples = Sampler(job.data, job.card).everything()
    note(f"Training compact on all {len(examples):,} labelled pixels, and cross-validating it.")
    class_pixels = examples.class_pixels(len(job.card.classes)).numpy()
    card = _card(job, class_pixels, False)
    learner = _Learner(job, card, class_pixels, _FOR_FEW_LABELS, _SMALLEST_VARIANCE_OF_FEW)
    fold_learner = learner
    if job.start and any(has_learned_from(job.start.card, cube) for cube in job.data.cubes):
        note("The run given as --from knows these labels, so cross-validation starts afresh.")
        fold_learner = replace(learner, job=replace(job, start=None))

    # The first fold keeps the log, since the final model has nothing left to be scored on.
    folders = iter([job.folder])

    def learn(pixels: Squares, held_out: Squares) -> Logits:
        folder = next(folders, None)
        return learner.logits(fold_learner.on_pixels(pixels, held_out if folder else None, folder))

    score, trust = cross_validate(learn, job, examples)
    network = learner.on_pixels(examples.middles, None, None)
    return learner.fitted(network, trust, validation_macro_f1=score, cross_validated=True)


@dataclass(frozen=True)
class _Learner:
    """Makes networks for one job, with sizes that suit its labels unless the recipe gives them."""

    job: TrainingJob
    card: DenseCard
    class_pixels: np.ndarray
    augmentation: Augmentation
    smallest_variance: float = SMALLEST_VARIANCE

    def on_pixels(
        self, pixels: Squares, validation: Squares | None, folder: Path | None
    ) -> Compact:
        network = self._fresh(pixels)
        present = pixels.class_pixels(network.classes) > 0
        shares = torch.from_numpy(self.class_pixels).sqrt() * present
        steps = self._steps({200: 300, 5_000: 500, 300_000: 1200, 100_000_000: 12_000}, 120_000)
        # With nothing held out the last epoch is kept whatever its score, so any pixels will do.
        scored = validation or pixels[:1]
        stage = PixelStage(network, self._objective, pixels, scored, _PIXEL_BATCH, steps, shares)
        if folder:
            folder.mkdir(exist_ok=True)
        fit(stage, self._settings(6e-3), folder=folder, seed=self.card.seed, title="Pixels, epoch")
        return network.eval()

    def on_tiles(self, network: Compact, tiles: Squares, validation: Squares, folder: Path) -> None:
        steps = self._steps({5_000: 100, 300_000: 800, 100_000_000: 5000}, 24_000)
        batch_size = self.job.recipe.batch_size or _TILE_BATCH
        stage = TileStage(network, self._objective, tiles, validation, batch_size, steps)
        fit(stage, self._settings(8e-3), folder=folder, seed=self.card.seed, title="Patches, epoch")
        network.eval()

    def logits(self, network: Compact) -> Logits:
        return lambda images: network.image_logits(images.to(self.job.device))

    def fitted(self, network: Compact, trust: dict[str, Tensor], **scores: Any) -> Fitted:
        card = self.card.model_copy(update=scores | {"epoch": self._settings(1).epochs})
        return Fitted(card, network.cpu().state_dict(), trust)

    def _fresh(self, pixels: Squares) -> Compact:
        torch.manual_seed(self.card.seed)
        run = DenseRun.of(self.card)
        network = cast(Compact, run.network)
        if self.job.start:
            transfer(self.job.start, run)
        else:
            spread = pixels.features[:: max(1, len(pixels) // _NORMALISING_PIXELS)]
            network.encoder.adapt(spread.flatten(2).float(), self.smallest_variance)
        network.physical.adopt(self.card.mean, self.card.deviation)
        return network.to(self.job.device)

    @property
    def _objective(self) -> Objective:
        augmentation = self.augmentation
        if not self.job.recipe.hide_observations:
            augmentation = replace(augmentation, **_NO_GAPS)
        return Objective(self.card, augmentation, self.job.recipe.loss)

    def _steps(self, by_labels: dict[int, int], most_work: int) -> int:
        """Those of an epoch, from a table of all steps by the number of labelled pixels.

        `most_work` limits steps times periods, and so the time that long series take.
        """
        labels = np.log(self.class_pixels.sum())
        steps = np.exp(np.interp(labels, np.log(list(by_labels)), np.log(list(by_labels.values()))))
        steps *= np.sqrt(max(1, np.count_nonzero(self.class_pixels) / _USUAL_CLASSES))
        steps = min(steps, most_work / len(self.card.periods))
        return self.job.recipe.steps_per_epoch or round(steps / _EPOCHS)

    def _settings(self, learning_rate: float) -> Optimisation:
        if self.job.start:
            learning_rate *= _FINE_TUNING_RATE
        usual = {"epochs": _EPOCHS, "learning_rate": learning_rate, "weight_decay": 0.05}
        recipe = self.job.recipe
        given = recipe.model_dump(include=recipe.model_fields_set & set(Optimisation.model_fields))
        return Optimisation.model_validate(usual | {"keep": "last"} | given)


def _card(job: TrainingJob, class_pixels: np.ndarray, context: bool) -> DenseCard:
    """With the size of network that the labels can fill."""
    classes = np.count_nonzero(class_pixels)
    width = 24
    if classes > 12:
        width = 32 if classes <= 32 else 48
    hidden = 96 if class_pixels.sum() <= 10_000_000 else 128
    sizes = {"width": width, "hidden": max(hidden, 4 * width)}
    options = sizes | job.recipe.options | {"context": context}
    return job.card.model_copy(update={"options": options, "any_months": True})
