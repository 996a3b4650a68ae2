"""Scoring and calibrating a model on labels that did not train it."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...cube.common.console import note
from ...cube.common.files import staged
from ...evaluation.confusion import Confusion
from ...models.dense.card import DenseCard
from ...models.dense.trust import calibrated
from ..dense.job import TrainingJob
from ..trust import HeldOut, Logits, fit_calibration, fit_prototypes, try_model
from .folds import Folds
from .squares import Squares

RESULTS = "cross_validation.parquet"
_PIXELS_AT_ONCE = 128**2
_MOST_NAMED = 8
_LONE_SHARE = 0.8

type Scored = tuple[float, dict[str, Tensor]]
"""Macro F1, and the tensors of the run's trust."""


def validate(model: Logits, card: DenseCard, pixels: Squares, validation: Squares) -> Scored:
    """On the validation blocks, for a model that `pixels` trained."""
    prototypes = fit_prototypes(card, pixels)
    held_out = try_model(model, card, prototypes, validation)
    return _score(held_out), prototypes | fit_calibration(held_out)


def cross_validate(
    learn: Callable[[Squares, Squares], Logits], job: TrainingJob, examples: Squares
) -> Scored:
    """Learn without each fold in turn, and write every pixel's result from outside its fold.

    `learn` is given the pixels to train on, and those held out, which it may only score.
    """
    card = job.card
    labels = examples.middles.labels.flatten().numpy()
    folds = Folds.of(job.data, examples.places.numpy(), labels, card.seed)
    _warn_of_lone_classes(card, labels, folds)
    answers = []
    order = []
    for training, testing in folds:
        pixels = examples.middles[training]
        prototypes = fit_prototypes(card, pixels)
        model = learn(pixels, examples[testing])
        answers.append(try_model(model, card, prototypes, examples[testing]))
        order.append(testing)
    held_out = HeldOut.joined(answers)
    trust = fit_prototypes(card, examples) | fit_calibration(held_out)
    in_order = held_out[held_out.as_observed][torch.from_numpy(np.concatenate(order).argsort())]
    _write_results(job.folder / RESULTS, card, in_order, trust, folds, examples)
    return _score(held_out), trust


def macro_f1(model: Logits, examples: Squares, classes: int) -> float:
    size = max(1, _PIXELS_AT_ONCE // examples.labels[0].numel())
    predicted = [model(batch.float()).argmax(1).cpu() for batch in examples.features.split(size)]
    return _macro_f1(examples.labels, torch.cat(predicted), classes)


def _score(held_out: HeldOut) -> float:
    plain = held_out[held_out.as_observed]
    return _macro_f1(plain.labels, plain.logits.flatten(1).argmax(1), plain.logits.shape[1])


def _macro_f1(labels: Tensor, predicted: Tensor, classes: int) -> float:
    return float(Confusion.of(labels.byte().numpy(), predicted.byte().numpy(), classes).macro_f1)


def _warn_of_lone_classes(card: DenseCard, labels: np.ndarray, folds: Folds) -> None:
    def share_in_one_block(label: int) -> float:
        blocks = folds.blocks[labels == label]
        return np.bincount(blocks).max() / len(blocks)

    lone = [
        card.classes[label]
        for label in np.unique(labels)
        if share_in_one_block(label) > _LONE_SHARE
    ]
    if len(lone) > _MOST_NAMED:
        lone[_MOST_NAMED:] = [f"and {len(lone) - _MOST_NAMED} more"]
    if lone:
        note(
            f"Warning: labelled only or mostly in one place: {', '.join(lone)}. The model learns "
            "such a class, but cross-validation scores it far too low. Add labels of it elsewhere."
        )


def _write_results(
    path: Path,
    card: DenseCard,
    answers: HeldOut,
    trust: dict[str, Tensor],
    folds: Folds,
    examples: Squares,
) -> None:
    usual_distance = trust["distances"][0]
    probabilities = calibrated(
        answers.logits, answers.evidence, usual_distance, trust["calibration"]
    )
    names = np.array(card.classes, object)
    results = {
        "cube": examples.places[:, 0].numpy(),
        "lon": folds.lon,
        "lat": folds.lat,
        "block": folds.blocks,
        "fold": folds.folds,
        "reference": names[answers.labels.numpy()],
        "predicted": names[answers.logits.flatten(1).argmax(1).numpy()],
        "confidence": probabilities.flatten(1).amax(1).numpy(),
    }
    with staged(path) as draft:
        pd.DataFrame(results).to_parquet(draft, index=False)
