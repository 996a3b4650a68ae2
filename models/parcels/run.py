"""A trained parcel model with everything needed to feed it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import torch

from ...cube.parcels.season import REVISIT, Season
from ...cube.parcels.table import ParcelTable
from ..bundle import damaged, read_card, read_weights
from .card import ParcelCard
from .inference import predict
from .registry import Ensemble, create


@dataclass(frozen=True)
class ParcelRun:
    card: ParcelCard
    model: Ensemble

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> ParcelRun:
        """A saved run, with its model on `device` and in evaluation mode."""
        card = read_card(folder, ParcelCard)
        stages = len(card.checkpoints) + 1
        classes = len(card.classes)
        try:
            model = create(
                card.model, card.inputs, classes, stages, card.architecture, card.members
            )
            model.load_state_dict(read_weights(folder, card))
        except RuntimeError, KeyError:
            raise damaged(folder, "its weights do not fit its card") from None
        return cls(card, model.to(device).eval())

    def season(self, year: int | None, as_of: date) -> Season:
        """The season of that year, or else the one nearest to the day."""
        checkpoints = self.card.checkpoints
        return Season(year, checkpoints) if year else Season.around(as_of, checkpoints)

    def in_season(self, table: ParcelTable, season: Season, as_of: date) -> ParcelTable:
        """The observations that the model reads: its sensors, over the days it was trained on."""
        inputs = self.card.inputs
        first = season.date_of(inputs.first_day) - REVISIT
        last = season.date_of(inputs.last_day) + REVISIT
        table = table.only(inputs.streams).between(first, min(last, as_of))
        series = {
            sensor: own.with_columns(inputs.streams[sensor].optional)
            for sensor, own in table.series.items()
        }
        return replace(table, series=series)

    def logits(self, table: ParcelTable, season: Season, days: Sequence[date]) -> np.ndarray:
        """Shaped (parcel, day, class), each from the observations up to that day."""
        return predict(self.model, self.card.inputs.encode(table, season), season.days(days))
