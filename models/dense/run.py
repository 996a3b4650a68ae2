"""A trained dense network with everything needed to feed it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from rich.console import RenderableType
from torch import Tensor, nn

from ...cube.common.console import Report, table
from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint
from ...cube.sensors import Bands
from ..bundle import read_card, read_weights, serialised
from ..registry import build, is_known, model_name
from .card import DenseCard
from .network import DenseNetwork
from .own import OwnNetwork
from .trust import Trust

TRUST_PREFIX = "trust."


class Standardiser(nn.Module):
    """From stored counts to a network's input, on whichever device holds them."""

    mean: Tensor
    scale: Tensor

    def __init__(self, card: DenseCard) -> None:
        super().__init__()
        self.layout = card.layout
        self.features = card.feature_set
        self.fill = card.fill
        deviation = torch.tensor(card.deviation)[..., None, None]
        never_seen = torch.nan if card.fill == "nan" else 0
        self.register_buffer("mean", torch.tensor(card.mean)[..., None, None])
        self.register_buffer("scale", torch.where(deviation > 0, 1 / deviation, never_seen))

    def forward(
        self,
        optical: Tensor,
        sar: Tensor,
        months: Sequence[int] | None = None,
        times: Sequence[int] | None = None,
    ) -> Tensor:
        """Counts are shaped (batch, time, band, y, x).

        They hold all the run's periods, unless `months` names their calendar months or `times`
        their positions among the run's own.
        """
        if times is None:
            times = self.layout.times(months) if months else range(len(self.layout.periods))
        self._check_shapes(optical, sar, len(times))
        return self.scaled(self.features(optical, sar), times)

    def scaled(self, values: Tensor, times: Sequence[int]) -> Tensor:
        """Standardise, in place, what `features` derived for these of the run's periods."""
        times = list(times)
        if self.fill == "raw-zero":
            values.nan_to_num_(0)
        values.sub_(self.mean[times]).mul_(self.scale[times])
        return values if self.fill == "nan" else values.nan_to_num_(0)

    def _check_shapes(self, optical: Tensor, sar: Tensor, periods: int) -> None:
        for counts, bands in zip((optical, sar), self.features.bands.values(), strict=True):
            if counts.shape[-4:-2] != (periods, len(bands)):
                raise CubeError(
                    f"Counts for {periods} periods must be shaped (batch, {periods}, {len(bands)}, "
                    f"y, x), not {tuple(counts.shape)}. Read them with `cube.patches(..., "
                    "months=run.card.months, bands=run.card.bands)`, or name others with `months`."
                )


def channels_last(inputs: Tensor) -> Tensor:
    """The same (batch, time, channel, y, x) values, laid out as fast convolutions want them."""
    return inputs.movedim(2, -1).contiguous().movedim(-1, 2)


class DenseRunSummary(Report):
    card: DenseCard
    parameters: int

    def lines(self) -> Iterator[RenderableType]:
        card = self.card
        yield f"{card.model}, {self.parameters:,} parameters"
        months = ", ".join(map(str, card.months))
        if card.any_months:
            months += ", or any of them"
        score = "Cross-validated macro F1" if card.cross_validated else "Validation macro F1"
        facts = {
            "Classes": ", ".join(card.classes),
            "Months": months,
            "Period": card.period,
            "Sensors": ", ".join(card.sensors),
            "Channels": " ".join(card.channels),
            "Labels": ", ".join(card.labels),
            "Split": "none: every label trained" if card.cross_validated else card.split,
            "Epoch": card.epoch,
            score: card.validation_macro_f1,
        }
        yield table(("Run", ""), facts.items())


@dataclass(repr=False)
class DenseRun:
    """It can be pickled for workers, even with a network of the user's own."""

    card: DenseCard
    network: DenseNetwork
    standardise: Standardiser
    trust: Trust
    trust_weights: dict[str, Tensor] = field(default_factory=dict)
    """What `trust` was made from. A run of format 1 has none, and is not calibrated."""
    folder: Path | None = None
    """Where it was loaded from."""

    @classmethod
    def of(
        cls, card: DenseCard, weights: dict[str, Tensor] | None = None, model: str | None = None
    ) -> DenseRun:
        """With fresh weights unless some are given. Only a user's `model` is ever imported."""
        if model is None and not is_known(card.model):
            raise CubeError(
                f"The run's network, '{card.model}', is not one of cropcube's, and a run never "
                "imports code by itself. If you trust that code, name it with "
                "--model package.module:Class."
            )
        name = card.model if model is None else model_name(model)
        network = build(name, len(card.classes), card.layout, card.options)
        run = cls(card, network.eval(), Standardiser(card), Trust(card, {}))
        if weights is not None:
            run._load(weights, name)
        return run

    def _load(self, weights: dict[str, Tensor], model: str) -> None:
        own = {}
        trust = {}
        for name, tensor in weights.items():
            if name.startswith(TRUST_PREFIX):
                trust[name.removeprefix(TRUST_PREFIX)] = tensor
            else:
                own[name] = tensor
        try:
            self.network.load_state_dict(own)
        except RuntimeError:
            raise CubeError(
                f"The run's weights do not fit the network '{model}' as its card describes it. "
                "Use the model that trained it, or train it again."
            ) from None
        self.set_trust(trust)

    def set_trust(self, weights: dict[str, Tensor]) -> None:
        """Calibrate the run with the tensors that training fitted."""
        self.trust_weights = weights
        self.trust = Trust(self.card, weights)

    def weights(self) -> dict[str, Tensor]:
        """Every tensor that a saved run holds."""
        trust = {TRUST_PREFIX + name: tensor for name, tensor in self.trust_weights.items()}
        return self.network.state_dict() | trust

    def with_bands(self, bands: Bands) -> DenseRun:
        """The same network, fed from counts of other bands."""
        card = self.card.model_copy(update={"bands": dict(bands)})
        return replace(self, card=card, standardise=Standardiser(card))

    def to(self, device: torch.device) -> DenseRun:
        """Move the run to a device, in place, as `Module.to` does."""
        self.network.to(device)
        self.standardise.to(device)
        self.trust.to(device)
        if not isinstance(self.network, OwnNetwork):  # A user's code may rely on the usual layout.
            for parameter in self.network.parameters():
                if parameter.ndim == 4:
                    parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
        return self

    def summary(self) -> DenseRunSummary:
        parameters = sum(parameter.numel() for parameter in self.network.parameters())
        return DenseRunSummary(card=self.card, parameters=parameters)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


RunLike = str | Path | DenseRun


def load(run: RunLike, /, *, model: str | None = None) -> DenseRun:
    """A saved run: its card, its network in evaluation mode, and its standardiser.

    Parameters
    ----------
    run
        The folder that `cube train` wrote. A run that is already loaded is returned as it is.
    model
        For a network of your own that is not registered: its class, as `package.module:Class`.
    """
    if isinstance(run, DenseRun):
        return run
    folder = Path(run).expanduser()
    card = read_card(folder, DenseCard)
    loaded = DenseRun.of(card, read_weights(folder, card), model)
    loaded.folder = folder
    return loaded


def run_fingerprint(run: DenseRun) -> str:
    """A hash of what the run computes now, even if it was trained further since it was loaded."""
    weights = hashlib.sha256(serialised(run.weights())).hexdigest()
    card = run.card
    inputs = card.periods, card.channels, card.sar_ratio, card.fill, card.mean, card.deviation
    return fingerprint(weights, card.model, card.options, card.classes, inputs)
