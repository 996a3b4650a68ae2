"""A labelled table made ready for training: its seasons, classes and subsets."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from ...cube.common.console import note
from ...cube.common.files import fingerprint
from ...cube.legend import OTHER, Legend
from ...cube.parcels.blocks import spatial_blocks
from ...cube.parcels.reading import ParcelFile
from ...cube.parcels.season import Season
from ...cube.parcels.table import ParcelTable
from ...evaluation.parcels.policy import fewest_acceptances
from ...models.parcels.inputs import Inputs
from ...models.parcels.registry import sensors_read
from .prefixes import ParcelExamples
from .recipe import ParcelRecipe
from .seasons import Seasons
from .split import (
    cross_validation_folds,
    merge_rare,
    one_role_a_place,
    split_by_block,
    split_by_fold,
)


@dataclass(frozen=True)
class ParcelData:
    seasons: Seasons
    legend: Legend
    merged: tuple[str, ...]
    labels: np.ndarray
    blocks: np.ndarray
    roles: np.ndarray
    folds: list[np.ndarray]
    """If every label trains: a mask of the parcels that each fold of cross-validation holds out."""

    @classmethod
    def read(
        cls, file: ParcelFile, recipe: ParcelRecipe, year: int | None, fold: int | None
    ) -> ParcelData:
        """Read the labelled parcels, and assign their blocks to subsets."""
        seasons = Seasons.read(file.labelled_rows(), recipe.checkpoints, year)
        seasons = replace(seasons, table=_observed(seasons.table, recipe.model))
        parcels = seasons.table.parcels
        places = seasons.first_appearances()
        blocks, kind = spatial_blocks(parcels, recipe.control.block_km)
        blocks = np.unique(blocks[places], return_inverse=True)[1]

        roles = np.full(len(parcels), "training")
        if fold is not None:
            roles = split_by_fold(parcels, blocks, fold, recipe.split, recipe.seed)
            roles = one_role_a_place(roles, places)
        legend, merged = merge_rare(parcels.label.loc[roles == "training"], recipe.split.rare_below)
        labels = _positions(parcels.label, legend)
        folds = []
        if fold is None and _too_few_to_hold_out(parcels, recipe):
            folds = cross_validation_folds(blocks, labels, recipe.split.folds, recipe.seed)
        elif fold is None:
            roles = split_by_block(blocks, labels, recipe.split, recipe.seed)

        years = ", ".join(map(str, seasons.years))
        title = "Seasons" if len(seasons.years) > 1 else "Season"
        sizes = ", ".join(f"{n:,} {role}" for role, n in pd.Series(roles).value_counts().items())
        note(f"{title} {years}, split by {blocks.max() + 1:,} {kind}: {sizes}.")
        return cls(seasons, legend, merged, labels, blocks, roles, folds)

    @property
    def table(self) -> ParcelTable:
        return self.seasons.table

    @property
    def season(self) -> Season:
        return self.seasons.latest

    def examples(self, keep: np.ndarray, inputs: Inputs) -> ParcelExamples:
        """The parcels where `keep` is true, as a model reads them."""
        return ParcelExamples(
            inputs.encode(self.table.select(keep), self.season), self.labels[keep]
        )

    @property
    def split_fingerprint(self) -> str:
        return fingerprint(self.table.parcels["id"].astype(str).tolist(), self.roles.tolist())

    @property
    def fingerprint(self) -> str:
        """Changes with anything in the table that training or calibration depends on."""
        digest = hashlib.sha256()
        places = self.table.parcels[["lon", "lat", "season"]].to_numpy(float)
        arrays = [self.labels, self.blocks, places]
        for series in self.table.series.values():
            arrays += [series.parcel, series.dates.view(int), series.values, series.cloud]
        for array in arrays:
            digest.update(np.ascontiguousarray(array).data)
        columns = {sensor: series.columns for sensor, series in self.table.series.items()}
        return fingerprint(digest.hexdigest(), columns, self.legend.names, self.split_fingerprint)


def _observed(table: ParcelTable, model: str) -> ParcelTable:
    table = table.only(sensors_read(model, table.series))
    observed = table.observations(date.max) > 0
    if not observed.all():
        note(f"Leaving out {np.sum(~observed):,} parcels with no observation in their season.")
    return table.select(observed)


def _positions(names: pd.Series, legend: Legend) -> np.ndarray:
    positions = pd.Index(legend.names).get_indexer(pd.Index(names))
    return np.where(positions < 0, [*legend.names, OTHER].index(OTHER), positions)


def _too_few_to_hold_out(parcels: pd.DataFrame, recipe: ParcelRecipe) -> bool:
    """Whether no season's calibration share could bound the risk, even without one error."""
    control = recipe.control
    sample = recipe.split.calibration * parcels["season"].value_counts().max()
    needed = fewest_acceptances(control.rule, control.risk, control.alpha)
    return bool(recipe.split.folds and sample < needed)
