"""A labelled table made ready for training: its season, classes and subsets."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint
from ...cube.legend import OTHER, Legend
from ...cube.parcels.blocks import spatial_blocks
from ...cube.parcels.season import Season, complete_until
from ...cube.parcels.table import ParcelTable, read_labelled
from ...models.parcels.inputs import Inputs
from ...models.parcels.registry import sensors_read
from .prefixes import Examples
from .recipe import ParcelRecipe
from .split import merge_rare, split_by_block, split_by_fold

# From before autumn sowing until the winter after the harvest, for the default checkpoints.
_BEFORE_FIRST_CHECKPOINT = timedelta(days=245)
_AFTER_LAST_CHECKPOINT = timedelta(days=125)


@dataclass(frozen=True)
class Dataset:
    table: ParcelTable
    season: Season
    legend: Legend
    merged: tuple[str, ...]
    labels: np.ndarray
    blocks: np.ndarray
    roles: np.ndarray

    @classmethod
    def read(
        cls, path: Path, recipe: ParcelRecipe, year: int | None, fold: int | None
    ) -> "Dataset":
        table, season = _one_season(read_labelled(path), recipe, year)
        names = table.parcels.label
        blocks, kind = spatial_blocks(table.parcels, recipe.control.block_km)
        if fold is None:
            legend, merged = merge_rare(names, recipe.split.rare_below)
            labels = _positions(names, legend)
            roles = split_by_block(blocks, labels, recipe.split, recipe.seed)
        else:
            roles = split_by_fold(table.parcels, blocks, fold, recipe.split, recipe.seed)
            legend, merged = merge_rare(names.loc[roles == "training"], recipe.split.rare_below)
            labels = _positions(names, legend)
        sizes = ", ".join(f"{n:,} {role}" for role, n in pd.Series(roles).value_counts().items())
        note(f"Season {season.year}, split by {blocks.max() + 1:,} {kind}: {sizes}.")
        return cls(table, season, legend, merged, labels, blocks, roles)

    def subset(self, role: str) -> ParcelTable:
        return self.table.select(self.roles == role)

    def examples(self, role: str, inputs: Inputs) -> Examples:
        encoded = inputs.encode(self.subset(role), self.season)
        return Examples(encoded, self.labels[self.roles == role])

    @property
    def split_fingerprint(self) -> str:
        return fingerprint(self.table.parcels["id"].astype(str).tolist(), self.roles.tolist())

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.labels.tobytes())
        for series in self.table.series.values():
            for part in (series.parcel, series.dates.view(int), series.values, series.cloud):
                digest.update(np.ascontiguousarray(part).data)
        return fingerprint(digest.hexdigest(), self.legend.names, self.split_fingerprint)


def _positions(names: pd.Series, legend: Legend) -> np.ndarray:
    positions = pd.Index(legend.names).get_indexer(pd.Index(names))
    return np.where(positions < 0, [*legend.names, OTHER].index(OTHER), positions)


def _one_season(
    table: ParcelTable, recipe: ParcelRecipe, year: int | None
) -> tuple[ParcelTable, Season]:
    season = Season(year, recipe.checkpoints) if year else Season.of(table, recipe.checkpoints)
    first, last = season.checkpoints[0], season.checkpoints[-1]
    table = table.between(first - _BEFORE_FIRST_CHECKPOINT, last + _AFTER_LAST_CHECKPOINT)
    reached = season.reached(complete_until(table.dates)) if season.covered_by(table) else ()
    if not reached:
        raise CubeError(
            f"{table.source} does not cover the first checkpoint, {first}. "
            "Check --year, or give --checkpoints that suit its dates."
        )
    if reached[-1] < last:
        note(f"The table ends on {table.dates[-1]}, so the last checkpoint is {reached[-1]}.")
        season = Season(reached[-1].year, recipe.checkpoints[: len(reached)])
    if unseen := season.reached(table.dates[0].item() - timedelta(days=1)):
        if unseen == season.checkpoints:
            raise CubeError(
                f"{table.source} has no observation by {unseen[-1]}, the last checkpoint that it "
                "reaches. Give --checkpoints that suit its dates."
            )
        season = Season(season.year, season.month_days[len(unseen) :])
        start = season.checkpoints[0]
        note(f"The table starts on {table.dates[0]}, so the first checkpoint is {start}.")
    table = table.only(sensors_read(recipe.model, table.series))
    observed = table.observations(table.dates[-1].item()) > 0
    if not observed.all():
        note(f"Leaving out {np.sum(~observed):,} parcels with no observation in {season.year}.")
    return table.select(observed), season
