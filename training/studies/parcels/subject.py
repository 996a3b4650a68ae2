"""A parcel table as the subject of a study."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from ....cube.common.errors import CubeError, unknown
from ....cube.common.files import file_fingerprint, fingerprint
from ....cube.common.recipes import load_recipe, merged, validated
from ....cube.parcels.blocks import assign_blocks, spatial_blocks
from ....cube.parcels.columns import OPTICAL
from ....cube.parcels.reading import ParcelFile
from ....cube.parcels.season import Season
from ....cube.parcels.table import ParcelTable
from ....cube.sensors import S1, S2
from ....evaluation.parcels.calibrated_run import CalibratedRun
from ....models.parcels.registry import sensors_read
from ...parcels.recipe import RECIPES, ParcelRecipe
from ...parcels.seasons import Seasons
from ..spec import Folds, Settings
from ..subject import Subject
from ..trials import MissingRequirement, PlannedRow, Repeat, Run, Trial, run_folder
from . import scoring, variants
from .cost import epoch_seconds
from .worker import TableWorker, note_once

_FOLDS = 5
_FEWEST_FOLDS = 3
# Reading, calibrating and scoring, in epochs of training.
_EPOCHS_A_SCORE = 1
# However few the labels are, some must stay out of training to be scored.
_NO_CROSS_VALIDATION = {"split": {"folds": 0}}
_RARE_CLASSES = {"split": {"rare_below": 10}}


class _StudiedTable(NamedTuple):
    """One of the user's tables, or a changed copy."""

    path: Path
    fingerprint: str
    reading: Settings
    """The options with which commands read it."""


class TableSubject(Subject):
    library = Path(__file__).with_name("library")
    prefix = "parcels-"
    requirements: ClassVar = {
        "s1": "Sentinel-1",
        "s2": "Sentinel-2",
        "cloud": "Sentinel-2 rows with a `cloud` column",
        "replay": "the table of another season or area, given with --replay",
    }
    columns: ClassVar = scoring.COLUMNS
    slices: ClassVar = scoring.SLICES
    gains = scoring.GAINS
    untimed_models = ("boosting",)
    reference_keys = ("replay",)

    def __init__(
        self,
        path: Path,
        runs: Path,
        recipe: str | Path | None,
        budget: str,
        options: Settings,
        *,
        year: int | None,
        replay: Path | None,
        reading: Settings,
        device: str | None,
    ) -> None:
        loaded = load_recipe(ParcelRecipe, recipe, RECIPES, _NO_CROSS_VALIDATION)
        super().__init__(runs, loaded, budget, options, device)
        self.base = merged(_RARE_CLASSES, self.base)
        self.recipe = validated(ParcelRecipe, merged(self.base, options))
        self.file = ParcelFile.at(path, **reading)
        rows = self.file.labelled_rows()
        checkpoints = self.recipe.checkpoints
        self.season = Season(year, checkpoints) if year else Season.of(rows, checkpoints)
        self.table = Seasons.read(rows, checkpoints, self.season.year).table
        self.blocks, _ = spatial_blocks(self.table.parcels, self.recipe.control.block_km)
        parcels = self.table.parcels
        self.has_own_folds = "fold" in parcels and any(parcels["fold"].notna())
        if not self.has_own_folds:
            self.table = self._with_folds()
        self.fold_of = np.asarray(pd.to_numeric(self.table.parcels["fold"], errors="coerce"))

        self.source = _user_table(path, reading)
        encoding = {name: value for name, value in reading.items() if name == "encoding"}
        self.replay = _user_table(replay, encoding) if replay else None
        tables = list(filter(None, (self.source, self.replay)))
        self._copies: dict[Path, Callable[[], ParcelTable]] = {}
        self._epoch_seconds: dict[str, float] = {}
        self._worker = TableWorker({each.path: each.fingerprint for each in tables}, device)
        self.inputs = [each.path for each in tables]
        self.identity = fingerprint(
            [each.fingerprint for each in tables], reading, self.season.year
        )
        self.first_seed = self.recipe.seed
        self.placeholders = {}
        self.lists = {}
        self.requirements_met = self._requirements_met()
        self.description = self._description()

    @property
    def worker(self) -> TableWorker:
        return self._worker

    def folds(self, asked: Folds) -> Sequence[int | None]:
        if asked == "none":
            return [None]
        if np.isnan(self.fold_of).any() or len(np.unique(self.fold_of)) < _FEWEST_FOLDS:
            raise CubeError("The `fold` column must number every parcel's fold, of 3 or more.")
        held = np.unique(self.fold_of).astype(int).tolist()
        if isinstance(asked, str):
            return held if asked == "all" else [held[1]]
        for fold in asked:
            if fold not in held:
                raise unknown("fold", fold, map(str, held))
        return list(asked)

    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        if teacher:
            raise CubeError("Parcel models have no teacher. Remove `teacher` from the row.")
        train = merged(self.base, train)
        align = train.pop("align", None)
        if align not in (None, *variants.ALIGNMENTS):
            raise unknown("alignment", align, variants.ALIGNMENTS)
        recipe = validated(ParcelRecipe, train, "row's `train`")
        sensors_read(recipe.model, self.table.series)  # Refuses a model that the table cannot feed.
        asked = validated(scoring.ReplayScoring, score, "row's `score`")
        if sum(map(bool, (align, asked.degrade, asked.replay))) > 1:
            raise CubeError("A row takes only one of `align`, `degrade` and `replay`.")

        season = replace(self.season, month_days=recipe.checkpoints)
        trained = self._training_table(align, season, repeat.fold)
        settings = recipe.model_dump(mode="json")
        options = {"fold": repeat.fold, "year": season.year, **trained.reading}
        folder = run_folder(self.runs, recipe.model, settings, options, trained.fingerprint)
        run = Run(folder, str(trained.path), settings, options)
        scored = self._scored_table(asked, season, repeat) or trained
        year = None if asked.replay else season.year
        how = {"table": scored.fingerprint, "reading": scored.reading, "year": year}
        return Trial(repeat, run, str(scored.path), how)

    def prepare(self, trials: Sequence[Trial]) -> None:
        note_once.cache_clear()
        needed = {trial.data for trial in trials} | {trial.run.data for trial in trials}
        for path, make in self._copies.items():
            if str(path) in needed and not _is_whole(path):
                variants.write(make(), path)

    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float:
        recipe = ParcelRecipe(**run.recipe)
        epochs = len(to_score) * _EPOCHS_A_SCORE
        if to_train:
            epochs += recipe.optimisation.epochs + _EPOCHS_A_SCORE
        if not epochs:
            return 0
        key = fingerprint(run.recipe | {"seed": None})
        if key not in self._epoch_seconds:
            self._epoch_seconds[key] = epoch_seconds(self.table, self.season, recipe, self.device)
        return epochs * self._epoch_seconds[key]

    def notes(self, rows: Sequence[PlannedRow], columns: Collection[str]) -> Iterator[str]:
        if scoring.OF_DECISIONS.intersection(columns):
            yield from _uncalibrated(rows)
        if "s1" not in self.requirements_met and {"rescued", "rescued_risk"} & set(columns):
            yield (
                "The table has no radar, so nothing here is rescued by radar. Rescued parcels are "
                "those that only one of two models accepts, from the same optical series."
            )

    def _with_folds(self) -> ParcelTable:
        count = self.blocks.max() + 1
        if count <= 2 * _FOLDS:
            raise CubeError(
                f"The labels lie in {count} blocks, too few for {_FOLDS} folds. "
                "Label a wider area, or lower --block-km."
            )
        folds = assign_blocks(self.blocks, [1 / _FOLDS] * _FOLDS, 0) + 1
        return replace(self.table, parcels=self.table.parcels.assign(fold=folds))

    def _training_table(self, align: str | None, season: Season, fold: int | None) -> _StudiedTable:
        if align:
            return self._copy(align, season, lambda: variants.aligned(self.table, align, season))
        if fold is not None and not self.has_own_folds:
            return self._copy("folds", None, lambda: self.table)
        return self.source

    def _scored_table(
        self, asked: scoring.ReplayScoring, season: Season, repeat: Repeat
    ) -> _StudiedTable | None:
        """None for the table that trained the run."""
        if asked.replay and not self.replay:
            raise MissingRequirement(f"It needs {self.requirements['replay']}.")
        if asked.replay:
            return self.replay
        kind = asked.degrade
        if not kind:
            return None

        def degraded() -> ParcelTable:
            is_all = repeat.fold is None
            tested = self.table if is_all else self.table.select(self.fold_of == repeat.fold)
            return variants.degraded(tested, kind, asked.amount, season, repeat.seed)

        return self._copy(kind, (asked.amount, repeat, season), degraded)

    def _copy(self, kind: str, settings: object, make: Callable[[], ParcelTable]) -> _StudiedTable:
        """A changed copy of the table, which `prepare` writes."""
        block_km = None if self.has_own_folds else self.recipe.control.block_km
        source = self.source.fingerprint, self.source.reading, self.season, block_km
        key = fingerprint(source, kind, settings)
        path = self.runs / "tables" / f"{kind}-{key[:10]}.parquet"
        self._copies[path] = make
        return _StudiedTable(path, key, {})

    def _requirements_met(self) -> set[str]:
        met = {"s2" if sensor == OPTICAL else "s1" for sensor in self.table.series}
        if "s2" in met and self.table.series[OPTICAL].has_cloud:
            met.add("cloud")
        if self.replay:
            met.add("replay")
        return met

    def _description(self) -> str:
        sensors = [sensor.title for sensor in (S1, S2) if sensor.name in self.requirements_met]
        sentences = [
            f"The table is {self.source.path}: {len(self.table):,} labelled parcels of season "
            f"{self.season.year}, seen by {' and '.join(sensors)}."
        ]
        if not self.has_own_folds:
            sentences.append(f"It has no folds, so its blocks are assigned to {_FOLDS}.")
        if self.replay:
            sentences.append(f"The replayed table is {self.replay.path}.")
        if not {"s1", "s2"} <= self.requirements_met:
            sentences.append("With one sensor, the fusion models have nothing to fuse.")
        return " ".join(sentences)


def _user_table(path: Path, reading: Settings) -> _StudiedTable:
    if not path.is_file():
        raise CubeError(f"There is no table at {path}. Check the path.")
    return _StudiedTable(path, file_fingerprint(path), reading)


def _is_whole(path: Path) -> bool:
    try:
        pq.read_metadata(path)
    except OSError, pa.ArrowException:
        return False
    return True


def _uncalibrated(rows: Sequence[PlannedRow]) -> Iterator[str]:
    """Why some runs accept nothing, if there are any."""
    row_names: dict[Path, str] = {}
    for row in rows:
        for trial in row.scored:
            row_names.setdefault(trial.run.folder, row.name)
    calibrations = {run: CalibratedRun.open(run, "cpu").calibrations[0] for run in row_names}
    failed = {run: each for run, each in calibrations.items() if not each.policy}
    if not failed:
        return
    names = "; ".join(dict.fromkeys(row_names[run] for run in failed))
    risks = " or ".join(sorted({f"{100 * each.control.risk:g}%" for each in failed.values()}))
    more = [each.more_labels or 0 for each in failed.values()]
    how_many = f": about {max(more):,} more in the calibration blocks would do" if all(more) else ""
    yield (
        f"No threshold passed calibration at a risk of {risks} in {len(failed)} of "
        f"{len(row_names)} runs ({names}). Those accept no parcel, so their coverage and MCAC are "
        "0 and their risk is undefined. Raise --risk, train better models with a larger --budget "
        f"or more --epochs, or label more parcels{how_many}."
    )
