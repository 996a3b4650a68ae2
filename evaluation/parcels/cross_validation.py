"""Scoring the labels of a run that all of them trained, by what cross-validation made of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ...cube.common.tables import write_table
from ...cube.parcels.places import same_parcel
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from ...models.bundle import damaged
from .calibrated_run import CalibratedRun

OUT_OF_FOLD = "cross-validation.parquet"


def save_out_of_fold(folder: Path, parcels: pd.DataFrame, logits: np.ndarray) -> None:
    """`logits` are shaped (parcel, stage, class): at each checkpoint, and for the full season."""
    rows = parcels.filter(["id", "season", "lon", "lat"])
    write_table(rows.assign(logits=list(logits.reshape(len(rows), -1))), folder / OUT_OF_FOLD)


@dataclass(frozen=True)
class OutOfFoldRun(CalibratedRun):
    """Answers for each training parcel with the model of the fold that held it out."""

    held_out: pd.DataFrame

    @classmethod
    def of(cls, run: CalibratedRun, season: Season) -> OutOfFoldRun:
        try:
            rows = pd.read_parquet(run.folder / OUT_OF_FOLD)
        except (OSError, pa.ArrowException) as error:
            raise damaged(run.folder / OUT_OF_FOLD, error) from None
        held_out = rows.loc[rows["season"] == season.year]
        return cls(run.card, run.model, run.folder, run.calibrations, held_out)

    def roles(self, table: ParcelTable, season: Season) -> np.ndarray:
        return np.where(same_parcel(table.parcels, self.held_out) >= 0, "test", "training")

    def logits(self, table: ParcelTable, season: Season, days: Sequence[date]) -> np.ndarray:
        """A day between two checkpoints gets the earlier one's."""
        rows = self.held_out["logits"].iloc[same_parcel(table.parcels, self.held_out)]
        saved = np.stack(rows.tolist()).reshape(len(table), -1, len(self.card.classes))
        stages = [len(season.reached(day)) - 1 for day in days]
        if days[-1] > season.checkpoints[-1] and days[-1] >= table.dates[-1].item():
            stages[-1] = -1
        return saved[:, stages]
