"""A trained dense network with everything needed to feed it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch
from rich.console import RenderableType
from torch import Tensor, nn

from ...cube.common.console import Report, table
from ...cube.common.errors import CubeError
from ...cube.features import CHANNELS, SarRatio, features
from ...cube.legend import Legend
from ..bundle import Card, read_card, read_weights
from ..registry import create
from .network import DenseNetwork

Fill = Literal["mean", "raw-zero"]


class DenseCard(Card):
    kind: str = "dense"
    months: tuple[int, ...]
    any_months: bool
    """Trained with random masks, so it serves any subset of its months."""
    channels: tuple[str, ...] = CHANNELS
    sensors: tuple[str, ...]
    units: dict[str, str]
    resolution: str
    sar_convention: str | None
    sar_ratio: SarRatio
    fill: Fill
    mean: list[list[float]]
    """By month and channel, as is `deviation`."""
    deviation: list[list[float]]
    """Zero where training saw no value; the network then never gets one."""
    labels: tuple[str, ...]
    split: str
    split_fingerprint: str
    recipe: dict[str, Any]
    epoch: int = 0
    validation_macro_f1: float = 0

    @property
    def legend(self) -> Legend:
        return Legend(self.classes)


class Standardiser(nn.Module):
    """From stored counts to a network's input, on whichever device holds them."""

    mean: Tensor
    scale: Tensor

    def __init__(self, card: DenseCard) -> None:
        super().__init__()
        self.months, self.fill = card.months, card.fill
        self.sar_ratio: SarRatio = card.sar_ratio
        deviation = torch.tensor(card.deviation)[..., None, None]
        self.register_buffer("mean", torch.tensor(card.mean)[..., None, None])
        self.register_buffer("scale", torch.where(deviation > 0, 1 / deviation, 0))

    def forward(self, optical: Tensor, sar: Tensor, months: Sequence[int] | None = None) -> Tensor:
        """Counts are shaped (batch, time, band, y, x), and hold `months`."""
        months = months or self.months
        if optical.shape[-4:-3] != (len(months),):
            raise CubeError(
                f"Counts for the months {tuple(months)} must be shaped (batch, {len(months)}, "
                f"band, y, x), not {tuple(optical.shape)}. Read the run's months with "
                "`cube.patches(..., months=run.card.months)`, or name others with `months`."
            )
        if any(month not in self.months for month in months):
            raise CubeError(f"Months must be among the run's, {self.months}, not {tuple(months)}.")
        times = [self.months.index(month) for month in months]
        values = features(optical, sar, self.sar_ratio)
        if self.fill == "raw-zero":
            values.nan_to_num_(0)
        return values.sub_(self.mean[times]).mul_(self.scale[times]).nan_to_num_(0)


def channels_last(inputs: Tensor) -> Tensor:
    """The same (batch, time, channel, y, x) values, laid out as fast convolutions want them."""
    return inputs.movedim(2, -1).contiguous().movedim(-1, 2)


class _Summary(Report):
    card: DenseCard
    parameters: int

    def lines(self) -> Iterator[RenderableType]:
        card = self.card
        yield f"{card.model}, {self.parameters:,} parameters"
        facts = {
            "Classes": ", ".join(card.classes),
            "Months": ", ".join(map(str, card.months)) + ", or any of them" * card.any_months,
            "Sensors": ", ".join(card.sensors),
            "Labels": ", ".join(card.labels),
            "Split": card.split,
            "Epoch": card.epoch,
            "Validation macro F1": card.validation_macro_f1,
        }
        yield table(("Run", ""), facts.items())


@dataclass
class DenseRun:
    card: DenseCard
    network: DenseNetwork
    standardise: Standardiser

    @classmethod
    def of(cls, card: DenseCard, weights: dict[str, Tensor] | None = None) -> "DenseRun":
        network = create(card.model, classes=len(card.classes), months=card.months, **card.options)
        if weights is not None:
            try:
                network.load_state_dict(weights)
            except RuntimeError:
                raise CubeError("A run's weights do not fit its card. Train it again.") from None
        return cls(card, network.eval(), Standardiser(card))

    def to(self, device: torch.device) -> "DenseRun":
        self.network.to(device)
        self.standardise.to(device)
        for parameter in self.network.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return self

    def _summary(self) -> Report:
        return _Summary(
            card=self.card, parameters=sum(map(Tensor.numel, self.network.parameters()))
        )

    def __repr__(self) -> str:
        return str(self._summary())

    def _repr_html_(self) -> str:
        return self._summary()._repr_html_()


def load(run: str | Path, /) -> DenseRun:
    """A saved run: its card, its network in evaluation mode, and its standardiser."""
    folder = Path(run).expanduser()
    return DenseRun.of(read_card(folder, DenseCard), read_weights(folder))
