"""Fitting a run's trust: prototypes of its training pixels, and calibration on held-out ones."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from scipy.optimize import brentq
from torch import Tensor

from ..cube.common.errors import CubeError
from ..cube.legend import NO_LABEL
from ..cube.periods import FIRST_DAYS
from ..models.dense.card import DenseCard
from ..models.dense.run import DenseRun, Standardiser, channels_last
from ..models.dense.trust import PixelEvidence, Trust, calibrated, doubt, novelty_and_certainty
from ..models.pixel_encoder import fill_gaps
from .compact.augmentation import Augmentation
from .compact.sample import TILE, Sampler
from .compact.squares import Squares
from .dense.data import TrainingData

HELD_OUT_TILES = 160
_PROTOTYPE_PIXELS = 10_000
_PROTOTYPES = 64
_MOST_COMPONENTS = 6
"""For each sensor and period."""
_SMALLEST_VARIANCE = 0.1
"""Added to the variance within classes, as a share of a channel's whole variance."""
_PIXELS_AT_ONCE = 128**2
_FEWEST_PATCHES = 24
_CALIBRATION_PIXELS = 40_000
_UNFAMILIAR_SHARE = 0.02
_FEWEST_TIMES_USUAL = 4.0
"""No pixel is unfamiliar at less than this many times the usual distance."""
_OTHER_SEASON = Augmentation()
_CLOUDY_SEASON = Augmentation(shift_days=14, lost=0.2, lost_run=0.6)
_DISTANCE_EXPONENT = 0.3
_MEAN_DOUBT = 0.065
"""The confidence that doubt takes from held-out pixels, before the temperature gives some back."""
_MOST_UNDERCONFIDENCE = 0.04
_AS_OBSERVED_WEIGHT = 6.0
"""Against one for each of the two altered tests, which are harsher than most seasons."""
_PRIOR_PIXELS = 5.0
"""The pull towards a temperature of one, which steadies a fit on few labels."""

type Logits = Callable[[Tensor], Tensor]
"""A model, from images in physical units to logits."""


@dataclass(frozen=True)
class HeldOut:
    """A model's answers on labelled pixels that did not train it, shaped (pixel, ..., 1, 1)."""

    logits: Tensor
    labels: Tensor
    distance: Tensor
    nearest: Tensor
    missing: Tensor
    as_observed: Tensor
    """False where the series was altered first."""

    @classmethod
    def joined(cls, parts: Sequence[HeldOut]) -> HeldOut:
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, chosen: Tensor) -> HeldOut:
        return HeldOut(*(each[chosen] for each in vars(self).values()))

    @property
    def evidence(self) -> PixelEvidence:
        return PixelEvidence(self.distance, self.nearest, self.missing)


def fit_trust(run: DenseRun, data: TrainingData, device: torch.device) -> dict[str, Tensor]:
    """The tensors of `Trust` for any network, calibrated on the validation blocks."""
    run.to(device).network.eval()
    sampler = Sampler(data, run.card)
    side = run.network.window or data.side
    count = max(_FEWEST_PATCHES, HELD_OUT_TILES * TILE**2 // side**2)
    if data.recipe.validation_steps:
        count = min(count, data.recipe.validation_steps * (data.recipe.batch_size or 8))

    def logits(images: Tensor) -> Tensor:
        return run.network(channels_last(_standardised(run.standardise, images.to(device))))

    pixels, _ = sampler.training(_PROTOTYPE_PIXELS, most_patches=300)
    tensors = fit_prototypes(run.card, pixels)
    held_out = try_model(logits, run.card, tensors, sampler.validation(side, count))
    run.to(torch.device("cpu"))
    return tensors | fit_calibration(held_out)


def fit_prototypes(card: DenseCard, pixels: Squares) -> dict[str, Tensor]:
    """What training pixels look like: the tensors of `Trust` that need no held-out labels."""
    random = np.random.default_rng(card.seed)
    pixels = pixels.middles[random.permutation(len(pixels))[:_PROTOTYPE_PIXELS]]
    labels = pixels.labels.flatten().long()
    trust = Trust(card, {})
    times = list(range(len(card.periods)))
    inputs = _standardised(Standardiser(card), pixels.features)
    values, observed = trust.observations(inputs, times)
    for number, channels in enumerate(trust.sensors):
        values[:, :, channels].masked_fill_(observed[:, :, number, None] == 0, torch.nan)
    values = fill_gaps(values)[..., 0, 0]

    residuals = values.clone()
    for label in labels.unique():
        residuals[labels == label] -= values[labels == label].mean(0)
    deviation = values.std(0, correction=0)
    scale = torch.where(deviation > 1e-4, 1 / deviation, 0)
    projection, component_sensors = _projection(residuals * scale, trust.sensors)
    projection *= scale[:, None]
    points = torch.einsum("tdc,ntc->ntd", projection, values)
    each = max(2, _PROTOTYPES // len(card.classes))
    members = [points[labels == label] for label in range(len(card.classes))]
    # A class with no pixels borrows the others', so that it makes nothing look familiar.
    prototypes = [_cluster_centres(own if len(own) else points, each, random) for own in members]
    return {
        "projection": projection,
        "prototypes": torch.stack(prototypes),
        "component_sensors": component_sensors,
        "usual_months": trust.observed_months(observed, times).mean((0, 3, 4)),
    }


@torch.no_grad()
def try_model(
    model: Logits, card: DenseCard, prototypes: dict[str, Tensor], examples: Squares
) -> HeldOut:
    """The answers on examples as they are, then with gaps, and as another season might show them.

    The first of these are in the order of the examples' labelled pixels.
    """
    trust = Trust(card, prototypes)
    standardise = Standardiser(card)
    times = list(range(len(card.periods)))
    days = period_days(card)
    alterations: list[Callable[[Tensor], Tensor]] = [
        lambda images: images,
        lambda images: _CLOUDY_SEASON(images, card.channels, days),
        lambda images: _OTHER_SEASON.vary(images, card.channels, days),
    ]
    size = max(1, _PIXELS_AT_ONCE // examples.labels[0].numel())
    parts = []
    torch.manual_seed(card.seed)
    for alter in alterations:
        for first in range(0, len(examples), size):
            batch = examples[first : first + size]
            images = alter(batch.features.float())
            values, observed = trust.observations(_standardised(standardise, images), times)
            logits = model(images).float().cpu()
            evidence = trust.evidence(values, observed, logits, times)
            kept = batch.labels != NO_LABEL
            if alter is not alterations[0]:
                kept &= observed.flatten(1, 2).any(1)
            logits, distance, nearest, missing = (
                each.movedim(1, -1)[kept][..., None, None] for each in (logits, *evidence)
            )
            labels = batch.labels[kept].long()
            as_observed = torch.full((len(labels),), alter is alterations[0])
            parts.append(HeldOut(logits, labels, distance, nearest, missing, as_observed))
    return HeldOut.joined(parts)


def fit_calibration(held_out: HeldOut) -> dict[str, Tensor]:
    """The tensors of `Trust` that come from held-out answers."""
    held_out = held_out[held_out.logits.flatten(1).isfinite().all(1)]
    if not held_out.as_observed.any():
        raise CubeError(
            "The network gives NaN or infinite logits for every held-out pixel. "
            "Check its code for a division by zero or a logarithm of zero."
        )
    order = torch.randperm(len(held_out.labels), generator=torch.Generator().manual_seed(0))
    held_out = held_out[order[:_CALIBRATION_PIXELS]]
    plain = held_out[held_out.as_observed]
    usual = plain.distance.median().clamp_min(1e-3)
    limit = held_out.nearest.quantile(1 - _UNFAMILIAR_SHARE).clamp_min(_FEWEST_TIMES_USUAL * usual)
    bias = _doubt_bias(plain, usual)

    prior = torch.zeros(3 + held_out.missing.shape[1])
    stiffness = torch.full_like(prior, _PRIOR_PIXELS / len(held_out.labels) + 1e-4)
    # Left free, the temperature would fall with distance, to undo the doubt.
    prior[1] = _DISTANCE_EXPONENT
    stiffness[1] += 1
    weights = torch.where(held_out.as_observed, _AS_OBSERVED_WEIGHT, 1.0)
    temperature = prior.clone().requires_grad_()
    optimiser = torch.optim.LBFGS([temperature], max_iter=30, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        coefficients = torch.cat([bias, temperature])
        probabilities = calibrated(held_out.logits, held_out.evidence, usual, coefficients)
        likelihoods = probabilities.flatten(1).gather(1, held_out.labels[:, None]).clamp_min(1e-9)
        surprise = -(weights @ likelihoods.log()[:, 0]) / weights.sum()
        total = surprise + (stiffness * (temperature - prior).square()).sum()
        total.backward()
        return total

    optimiser.step(loss)
    calibration = torch.cat([bias, temperature.detach()])
    return {"distances": torch.stack([usual, limit]), "calibration": calibration}


def _doubt_bias(plain: HeldOut, usual_distance: Tensor) -> Tensor:
    """That at which doubt costs known pixels a set amount, so that they stay calibrated."""
    error_rate = float((plain.logits.flatten(1).argmax(1) != plain.labels).float().mean())
    budget = min(_MEAN_DOUBT, error_rate + _MOST_UNDERCONFIDENCE)
    novelty, certainty = novelty_and_certainty(plain.logits, plain.evidence, usual_distance)
    # The likeliest class gets its own share of the doubt back.
    lost_share = 1 - 1 / max(2, plain.logits.shape[1])

    def excess(bias: float) -> float:
        return float(doubt(novelty, certainty, bias).mean()) * lost_share - budget

    return torch.tensor([brentq(excess, -30, 30)], dtype=torch.float32)


def period_days(card: DenseCard) -> float:
    """The mean length of a run's periods."""
    return 365 / 12 / len(FIRST_DAYS[card.period])


def _standardised(standardise: Standardiser, images: Tensor) -> Tensor:
    return standardise.scaled(images.to(torch.float32, copy=True), range(images.shape[1]))


def _projection(residuals: Tensor, sensors: Sequence[slice]) -> tuple[Tensor, Tensor]:
    """For each period and sensor, the main axes of the spread within classes, at unit variance."""
    count, periods, channels = residuals.shape
    blocks = []
    for sensor in sensors:
        own = residuals[..., sensor].double()
        variances, axes = torch.linalg.eigh(torch.einsum("ntc,ntd->tcd", own, own) / count)
        kept = min(_MOST_COMPONENTS, own.shape[2])
        whitening = (axes * (variances[:, None] + _SMALLEST_VARIANCE).rsqrt()).mT[:, -kept:]
        block = torch.zeros(periods, whitening.shape[1], channels)
        block[..., sensor] = whitening
        blocks.append(block)
    sizes = torch.tensor([block.shape[1] for block in blocks])
    return torch.cat(blocks, 1), torch.eye(len(sensors)).repeat_interleave(sizes, 0)


def _cluster_centres(points: Tensor, count: int, random: np.random.Generator) -> Tensor:
    """With fewer points than that, some are repeated."""
    rows = points.flatten(1).numpy()
    first = rows[np.resize(random.permutation(len(rows)), count)]
    with warnings.catch_warnings(action="ignore"):  # An emptied cluster keeps its centre.
        centres, _ = kmeans2(rows, first, minit="matrix")
    return torch.from_numpy(centres).float().unflatten(1, points.shape[1:])
