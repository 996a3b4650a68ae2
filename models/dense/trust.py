"""How far to believe a network at each pixel. It needs only the network's input and logits."""

import math
from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...cube.features import needed_bands
from ..pixel_encoder import channel_groups, is_observed, root_offset, unskewed
from .card import DenseCard

_LARGEST_VALUE = 8.0
"""Standard deviations at which an input is clipped."""
_FEWEST_MONTHS = 0.5
"""As a share of those in which training pixels were usually observed."""
_LARGEST_LOG_TEMPERATURE = 8.0
_MOST_DOUBT = 0.8
"""The largest share of a pixel's probability that is spread evenly over the classes."""
_DOUBT_PER_NOVELTY = 2.5
_DOUBT_PER_CERTAINTY = -0.12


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
    """To the nearest prototype of the likeliest class, in mean squared standard deviations."""
    nearest: Tensor
    """The same to the nearest of any class. Both are shaped (batch, 1, y, x)."""
    missing: Tensor
    """Each sensor's share of the run's periods with no observation; (batch, sensor, y, x)."""


class Trust(nn.Module):
    """Calibrates a run's logits, and finds the pixels where no confidence can be given.

    With no tensors, as in a run of format 1, it only counts observations. Its tensors:

    projection (period, component, channel)
        Whitens each sensor's channels by their spread within a class.
    prototypes (class, prototype, period, component)
        Typical training pixels, so projected.
    component_sensors (component, sensor)
        One where a component belongs to a sensor.
    usual_months (month, sensor)
        The share of training pixels observed.
    distances (2,)
        The usual distance of a held-out pixel, and that beyond which one is unfamiliar.
    calibration (4 + sensor,)
        The coefficients of `calibrated`.
    """

    projection: Tensor
    prototypes: Tensor
    component_sensors: Tensor
    usual_months: Tensor
    distances: Tensor
    calibration: Tensor
    channels: Tensor
    gap: Tensor
    mean: Tensor
    deviation: Tensor
    offset: Tensor
    centre: Tensor
    trained: Tensor
    months: Tensor

    def __init__(self, card: DenseCard, tensors: dict[str, Tensor]) -> None:
        super().__init__()
        groups = _compared_channels(card)
        channels = [position for group in groups for position in group]
        self.register_buffer("channels", torch.tensor(channels))
        edges = accumulate(map(len, groups), initial=0)
        self.sensors = [slice(start, stop) for start, stop in pairwise(edges)]
        self.learned_gaps = card.learned_gaps
        self.gaps_are_nan = card.fill == "nan"
        self.is_calibrated = "calibration" in tensors

        mean = torch.tensor(card.mean)[:, channels]
        deviation = torch.tensor(card.deviation)[:, channels]
        offset = torch.tensor([root_offset(card.channels[position]) for position in channels])
        gap = torch.zeros_like(deviation)
        if card.fill == "raw-zero":
            gap = -mean * torch.where(deviation > 0, 1 / deviation, 0)
        by_channel = {"gap": gap, "mean": mean, "deviation": deviation, "offset": offset}
        for name, tensor in (by_channel | {"centre": unskewed(mean, offset)}).items():
            self.register_buffer(name, tensor[..., None, None])

        trained = torch.stack([deviation[:, each].any(1) for each in self.sensors], 1).float()
        lengths = [len(list(days)) for _, days in groupby(day[:2] for day in card.periods)]
        months = torch.eye(len(lengths)).repeat_interleave(torch.tensor(lengths), 1)
        usual = (months @ trained).clamp_max(1)
        own = {"trained": trained, "months": months, "usual_months": usual}
        for name, tensor in (own | tensors).items():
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
            unfamiliar = torch.zeros_like(unmapped)
            return Assessment(logits.softmax(1), unfamiliar, few_observations, unmapped)
        evidence = self.evidence(values, observed, logits, times)
        probabilities = calibrated(logits, evidence, self.distances[0], self.calibration)
        unfamiliar = evidence.nearest[:, 0] > self.distances[1]
        return Assessment(probabilities, unfamiliar, few_observations, unmapped)

    def observations(self, inputs: Tensor, times: list[int]) -> tuple[Tensor, Tensor]:
        """The values to compare, zero in gaps; and one where observed, (batch, time, sensor, y, x).

        Reflectances are compared by their roots, or changes in dark bands would hardly count.
        """
        inputs = inputs.index_select(2, self.channels)
        if self.gaps_are_nan:
            present = is_observed(inputs)
            firsts = [inputs[:, :, each.start : each.start + 1] for each in self.sensors]
            observed = torch.where(is_observed(torch.cat(firsts, 2)), 1.0, 0.0)
        else:
            present = inputs != self.gap[times]
            flags = torch.where(present, 1.0, 0.0)
            observed = torch.cat([flags[:, :, each].amax(2, True) for each in self.sensors], 2)
        clipped = inputs.clamp(-_LARGEST_VALUE, _LARGEST_VALUE)
        physical = clipped * self.deviation[times] + self.mean[times]
        values = unskewed(physical, self.offset) - self.centre[times]
        return torch.where(present, values, 0.0), observed

    def evidence(
        self, values: Tensor, observed: Tensor, logits: Tensor, times: list[int]
    ) -> PixelEvidence:
        """Distances are taken over what was observed, so a gap makes no pixel unfamiliar."""
        points = (self.projection[times] @ values.flatten(3)).flatten(1, 2)
        flags = observed.flatten(3).flatten(1, 2)
        prototypes = self.prototypes.flatten(0, 1)[:, times]
        lengths = prototypes.square() @ self.component_sensors
        weights = torch.cat([-2 * prototypes.flatten(1), lengths.flatten(1)], 1)
        # Squared distances, but for the pixel's own length, which is the same to every prototype.
        partial = weights @ torch.cat([points, flags], 1)
        by_class = partial.unflatten(1, self.prototypes.shape[:2]).amin(2)
        components = self.component_sensors.sum(0).repeat(len(times))[:, None]
        count = (flags * components).sum(1, True).clamp_min(1)
        by_class = ((by_class + points.square().sum(1, True)) / count).view_as(logits)
        is_likeliest = logits == logits.amax(1, True)
        return PixelEvidence(
            distance=torch.where(is_likeliest, by_class, 0.0).amax(1, True),
            nearest=by_class.amin(1, True),
            missing=1 - observed.sum(1) / self.trained.sum(0)[:, None, None],
        )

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
        return few, torch.zeros_like(few)


def calibrated(
    logits: Tensor, evidence: PixelEvidence, usual_distance: Tensor, coefficients: Tensor
) -> Tensor:
    """Probabilities at a temperature that suits each pixel, and with its doubt spread evenly.

    The first coefficient is the bias of `doubt`. The others give the logarithm of the temperature:
    a constant, and factors of novelty, of certainty and of each sensor's missing share.
    """
    novelty, certainty = novelty_and_certainty(logits, evidence, usual_distance)
    terms = torch.cat([novelty, (1 + certainty).log(), evidence.missing], 1)
    log_temperature = (terms * coefficients[2:, None, None]).sum(1, True) + coefficients[1]
    # Unbounded, it can overflow while it is fitted, and the fit then runs away.
    log_temperature = log_temperature.clamp(-_LARGEST_LOG_TEMPERATURE, _LARGEST_LOG_TEMPERATURE)
    probabilities = (logits * (-log_temperature).exp()).softmax(1)
    unknown = doubt(novelty, certainty, coefficients[0])
    return probabilities * (1 - unknown) + unknown / logits.shape[1]


def novelty_and_certainty(
    logits: Tensor, evidence: PixelEvidence, usual_distance: Tensor
) -> tuple[Tensor, Tensor]:
    """How far a pixel lies from its class, and how sure the network is, both as logarithms."""
    novelty = (evidence.distance / usual_distance).clamp(1 / math.e, math.e**3).log()
    # A distance over fewer periods says less.
    novelty = novelty * (1 - evidence.missing.mean(1, True) / 2)
    certainty = -(1.000001 - logits.softmax(1).amax(1, True)).log()
    return novelty, certainty


def doubt(novelty: Tensor, certainty: Tensor, bias: Tensor | float) -> Tensor:
    """The chance that a pixel is of no class that the run knows.

    Its slopes are fixed, since held-out labels hold no unknown crop from which to learn them.
    """
    log_odds = _DOUBT_PER_NOVELTY * novelty + _DOUBT_PER_CERTAINTY * certainty + bias
    return _MOST_DOUBT * log_odds.sigmoid()


def _compared_channels(card: DenseCard) -> list[list[int]]:
    """For each sensor that training saw, the positions of the channels that distances go by."""

    def repeats_its_bands(name: str) -> bool:
        return set(needed_bands(name)) <= set(card.channels) - {name}

    deviation = torch.tensor(card.deviation)
    return [
        [position for position in group if not repeats_its_bands(card.channels[position])]
        for group in channel_groups(card.channels)
        if deviation[:, group].any()
    ]
