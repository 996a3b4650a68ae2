"""How far to believe a network at each pixel. It needs only the network's input and logits."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..pixel_encoder import channel_groups, is_observed
from .card import DenseCard

LARGEST_VALUE = 8.0
"""Standard deviations at which an input is clipped."""
_FEWEST_MONTHS = 0.5
"""As a share of those in which training pixels were usually observed."""
_MOST_DOUBT = 0.4
"""The largest share of a pixel's probability that is spread evenly over the classes."""
_HALF_DOUBT_DISTANCE = 0.65
"""As a share of the distance at which a pixel is unfamiliar."""
_DOUBT_STEEPNESS = 5


class Assessment(NamedTuple):
    """Every field but the first is true or false, shaped (batch, y, x)."""

    probabilities: Tensor
    """Calibrated, shaped (batch, classes, y, x). The likeliest class is the network's own."""
    unfamiliar: Tensor
    """Unlike anything in training."""
    few_observations: Tensor
    unmapped: Tensor
    """Most months are missing, and the run never learned gaps."""


class PixelEvidence(NamedTuple):
    """What calibration goes by, beside the logits."""

    distance: Tensor
    """To the nearest prototype, in mean squared standard deviations; (batch, 1, y, x)."""
    missing: Tensor
    """Each sensor's share of the run's periods with no observation; (batch, sensor, y, x)."""


class Trust(nn.Module):
    """Calibrates a run's logits, and finds the pixels where no confidence can be given.

    With no tensors, as in a run of format 1, it only counts observations. Its tensors:

    projection (period, component, channel)
        Whitens each sensor's channels by their spread within a class.
    prototypes (prototype, period, component)
        Typical training pixels, so projected.
    component_sensors (component, sensor)
        One where a component belongs to a sensor.
    usual_months (month, sensor)
        The share of training pixels observed.
    distances (2,)
        The usual distance of a held-out pixel, and that beyond which one is unfamiliar.
    calibration (3 + sensor,)
        The coefficients of `calibrated`.
    """

    projection: Tensor
    prototypes: Tensor
    component_sensors: Tensor
    usual_months: Tensor
    distances: Tensor
    calibration: Tensor
    gap: Tensor
    trained: Tensor
    months: Tensor

    def __init__(self, card: DenseCard, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        deviation = torch.tensor(card.deviation)
        groups = channel_groups(card.channels)
        self.sensors = [slice(g[0], g[-1] + 1) for g in groups if deviation[:, g].any()]
        self.learned_gaps = card.learned_gaps
        self.gaps_are_nan = card.fill == "nan"
        self.is_calibrated = "calibration" in tensors

        gap = torch.zeros_like(deviation)
        if card.fill == "raw-zero":
            gap = -torch.tensor(card.mean) * torch.where(deviation > 0, 1 / deviation, 0)
        trained = torch.stack([deviation[:, each].any(1) for each in self.sensors], 1).float()
        lengths = [len(list(days)) for _, days in groupby(day[:2] for day in card.periods)]
        months = torch.eye(len(lengths)).repeat_interleave(torch.tensor(lengths), 1)
        usual = (months @ trained).clamp_max(1)
        own = {"gap": gap[..., None, None], "trained": trained, "months": months}
        for name, tensor in (own | {"usual_months": usual} | tensors).items():
            self.register_buffer(name, tensor)

    def forward(
        self, inputs: Tensor, logits: Tensor, times: Sequence[int] | None = None
    ) -> Assessment:
        """`inputs` hold the run's periods, or those at `times`. Each pixel is judged alone."""
        times = list(range(len(self.trained)) if times is None else times)
        logits = logits.float()
        values, observed = self.observations(inputs.float(), times)
        few_observations, unmapped = self._too_few(observed, times)
        if not self.is_calibrated:
            return Assessment(logits.softmax(1), unmapped & ~unmapped, few_observations, unmapped)
        evidence = self.evidence(values, observed, times)
        probabilities = calibrated(logits, evidence, self.distances, self.calibration)
        unfamiliar = evidence.distance[:, 0] > self.distances[1]
        return Assessment(probabilities, unfamiliar, few_observations, unmapped)

    def observations(self, inputs: Tensor, times: list[int]) -> tuple[Tensor, Tensor]:
        """The inputs with zero in gaps; and one where observed, (batch, time, sensor, y, x)."""
        if self.gaps_are_nan:
            present = is_observed(inputs)
            firsts = [inputs[:, :, each.start : each.start + 1] for each in self.sensors]
            observed = torch.where(is_observed(torch.cat(firsts, 2)), 1.0, 0.0)
        else:
            present = inputs != self.gap[times]
            flags = torch.where(present, 1.0, 0.0)
            observed = torch.cat([flags[:, :, each].amax(2, True) for each in self.sensors], 2)
        return torch.where(present, inputs.clamp(-LARGEST_VALUE, LARGEST_VALUE), 0.0), observed

    def evidence(self, values: Tensor, observed: Tensor, times: list[int]) -> PixelEvidence:
        """Distances are taken over what was observed, so a gap makes no pixel unfamiliar."""
        points = (self.projection[times] @ values.flatten(3)).flatten(1, 2)
        flags = observed.flatten(3).flatten(1, 2)
        prototypes = self.prototypes[:, times]
        lengths = prototypes.square() @ self.component_sensors
        weights = torch.cat([-2 * prototypes.flatten(1), lengths.flatten(1)], 1)
        nearest = (weights @ torch.cat([points, flags], 1)).amin(1, True)
        components = self.component_sensors.sum(0).repeat(len(times))[:, None]
        count = (flags * components).sum(1, True).clamp_min(1)
        distance = ((nearest + points.square().sum(1, True)) / count).unflatten(2, values.shape[3:])
        return PixelEvidence(distance, 1 - observed.sum(1) / self.trained.sum(0)[:, None, None])

    def observed_months(self, observed: Tensor, times: list[int]) -> Tensor:
        """One where a sensor saw a pixel in a month, shaped (batch, month, sensor, y, x)."""
        counts = self.months[:, times] @ observed.flatten(2)
        return counts.clamp_max(1).unflatten(2, observed.shape[2:])

    def _too_few(self, observed: Tensor, times: list[int]) -> tuple[Tensor, Tensor]:
        """Months that were not asked for do not count, so an early map is not marked."""
        usual = self.months[:, times].amax(1) @ self.usual_months
        months = self.observed_months(observed, times).sum(1)
        margins = months - _FEWEST_MONTHS * usual[:, None, None]
        # The first sensor is the optical one, if the run has it.
        mostly_missing = margins[:, 0] < 0
        if not self.learned_gaps:
            return mostly_missing, mostly_missing
        few = mostly_missing & ((months[:, 0] == 0) | (margins.amax(1) < 0))
        return few, few & ~few


def calibrated(
    logits: Tensor, evidence: PixelEvidence, distances: Tensor, coefficients: Tensor
) -> Tensor:
    """Probabilities at a temperature that suits each pixel, and doubt where it is unusual.

    The logarithm of the temperature is linear in the pixel's distance, the network's certainty and
    each sensor's missing share. The doubt is fixed, since held-out labels hold no unknown crop
    from which to learn it.
    """
    novelty = (evidence.distance / distances[0]).clamp(1 / math.e, math.e**3).log()
    certainty = (1 - (1.0001 - logits.softmax(1).amax(1, True)).log()).log()
    terms = torch.cat([novelty, certainty, evidence.missing], 1)
    log_temperature = (terms * coefficients[1:, None, None]).sum(1, True) + coefficients[0]
    probabilities = (logits * (-log_temperature).exp()).softmax(1)
    half_doubt = (_HALF_DOUBT_DISTANCE * distances[1] / distances[0]).log()
    doubt = _MOST_DOUBT * (_DOUBT_STEEPNESS * (novelty - half_doubt)).sigmoid()
    return probabilities * (1 - doubt) + doubt / logits.shape[1]
