"""A parcel table as the subject of a study."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import torch

from ....cube.common.command_line import command_line
from ....cube.common.errors import CubeError, unknown
from ....cube.common.files import file_fingerprint, fingerprint
from ....cube.common.recipes import load_recipe, merged
from ....cube.parcels.blocks import assign_blocks, spatial_blocks
from ....cube.parcels.columns import OPTICAL
from ....cube.parcels.season import Season
from ....cube.parcels.table import ParcelTable, read_labelled
from ....evaluation.parcels.calibrated_run import CalibratedRun
from ....models.device import best_device
from ....models.parcels.blocks import ParcelNetwork
from ....models.parcels.inference import single_threaded
from ....models.parcels.inputs import Inputs
from ....models.parcels.registry import create, sensors_read
from ...parcels.prefixes import Examples, PrefixTask
from ...parcels.recipe import RECIPES, ParcelRecipe
from ...parcels.split import split_by_fold
from ...parcels.train import train
from ..spec import Folds, Settings
from ..subject import Subject, TrialWorker, data_changed, timed
from ..trials import MissingRequirement, PlannedRow, Repeat, Run, Trial, TrialResult
from . import scoring, variants

_FOLDS = 5
_TRAINING_SHARE = 0.65
_TIMED_PARCELS = 2048
# Reading, calibrating and scoring, in epochs of training.
_EPOCHS_A_SCORE = 1


@dataclass(frozen=True)
class TableWorker(TrialWorker):
    fingerprints: dict[Path, str]
    """Of the user's tables."""

    def train(self, run: Run) -> None:
        train(run.data, **run.arguments)

    def score(self, trial: Trial) -> TrialResult:
        return scoring.score(trial)

    def commands(self, trial: Trial) -> list[str]:
        return []

    def require_unchanged(self) -> None:
        for path, expected in self.fingerprints.items():
            if file_fingerprint(path) != expected:
                raise data_changed(path)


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
    ) -> None:
        super().__init__(
            runs, load_recipe(ParcelRecipe, recipe, RECIPES, {}), budget, options, None
        )
        self.recipe = load_recipe(ParcelRecipe, None, RECIPES, merged(self.base, options))
        self.replay = replay
        self.table = table = read_labelled(path)
        checkpoints = self.recipe.checkpoints
        self.season = Season(year, checkpoints) if year else Season.of(table, checkpoints)
        self.blocks, _ = spatial_blocks(table.parcels, self.recipe.control.block_km)
        self.dealt = "fold" not in table.parcels or all(table.parcels["fold"].isna())
        if self.dealt:
            if self.blocks.max() < 2 * _FOLDS:
                raise CubeError(
                    f"The labels lie in {self.blocks.max() + 1} blocks, too few for {_FOLDS} "
                    "folds. Label a wider area, or lower --block-km."
                )
            folds = assign_blocks(self.blocks, [1 / _FOLDS] * _FOLDS, 0) + 1
            self.table = replace(table, parcels=table.parcels.assign(fold=folds))
        self.fold_of = np.asarray(pd.to_numeric(self.table.parcels["fold"], errors="coerce"))

        self.digests = {each: file_fingerprint(each) for each in (path, replay) if each}
        self.derived: dict[Path, Callable[[], ParcelTable]] = {}
        self._epochs_timed: dict[str, float] = {}
        self.first_seed, self.placeholders, self.lists = self.recipe.seed, {}, {}
        optical = table.series.get(OPTICAL)
        self.requirements_met = {sensor[:2] for sensor in table.series}
        self.requirements_met |= (
            {"cloud"} if optical and not np.isnan(optical.cloud).all() else set()
        )
        self.requirements_met |= {"replay"} if replay else set()
        self.worker = TableWorker(dict(self.digests))
        self.inputs = list(self.digests)
        self.identity = fingerprint(*self.digests.values(), self.season.year)
        self.description = (
            f"The table is {path}: {len(table):,} labelled parcels of season {self.season.year}, "
            f"seen by {', '.join(table.series)}."
            + f" It has no folds, so where they are needed its blocks are dealt into {_FOLDS}."
            * self.dealt
            + f" The replayed table is {replay}." * bool(replay)
            + " With one sensor, the fusion models have nothing to fuse."
            * (not {"s1", "s2"} <= self.requirements_met)
        )

    def folds(self, asked: Folds) -> Sequence[int | None]:
        if asked == "none":
            return [None]
        if np.isnan(self.fold_of).any() or len(held := np.unique(self.fold_of).astype(int)) < 3:
            raise CubeError("The `fold` column must number every parcel's fold, of 3 or more.")
        if asked in ("all", "one"):
            return held.tolist() if asked == "all" else held[1:2].tolist()
        for fold in asked:
            if fold not in held:
                raise unknown("fold", fold, map(str, held))
        return list(asked)  # pyright: ignore[reportReturnType]

    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        train, fold = dict(train), repeat.fold
        align = train.pop("align", None)
        if teacher:
            raise CubeError("Parcel models have no teacher. Remove `teacher` from the row.")
        if align not in (None, *variants.ALIGNMENTS):
            raise unknown("alignment", align, variants.ALIGNMENTS)
        recipe = load_recipe(ParcelRecipe, None, RECIPES, merged(self.base, train), "row's `train`")
        sensors_read(recipe.model, self.table.series)
        asked = load_recipe(scoring.ReplayScoring, None, RECIPES, score, "row's `score`")
        if asked.replay and not self.replay:
            raise MissingRequirement(f"It needs {self.requirements['replay']}.")
        if sum(map(bool, (align, asked.degrade, asked.replay))) > 1:
            raise CubeError("A row takes only one of `align`, `degrade` and `replay`.")

        season, data = replace(self.season, month_days=recipe.checkpoints), self.table.source
        if align:
            data = self._derive(align, season, lambda: variants.aligned(self.table, align, season))
        elif self.dealt and fold is not None:
            data = self._derive("folds", None, lambda: self.table)
        settings, options = recipe.model_dump(mode="json"), {"fold": fold, "year": season.year}
        key = fingerprint(settings, options, self.digests[data])
        run = Run(self.runs / f"{recipe.model}-{key[:10]}", str(data), settings, options)

        if kind := asked.degrade:
            tested = np.full(len(self.table), True) if fold is None else self.fold_of == fold
            data = self._derive(
                kind,
                (asked.amount, repeat, season),
                lambda: variants.degraded(
                    self.table.select(tested), kind, asked.amount, season, repeat.seed
                ),
            )
        data = self.replay if asked.replay and self.replay else data
        how = {"table": self.digests[data], "year": None if asked.replay else season.year}
        return Trial(repeat, run, str(data), how)

    def _derive(self, kind: str, settings: object, make: Callable[[], ParcelTable]) -> Path:
        """The path of a changed copy of the table, which `prepare` writes."""
        dealing = self.dealt and self.recipe.control.block_km
        key = fingerprint(self.digests[self.table.source], dealing, kind, settings)
        path = self.runs / "tables" / f"{kind}-{key[:10]}.parquet"
        self.derived[path], self.digests[path] = make, key
        return path

    def prepare(self, trials: Sequence[Trial]) -> None:
        scoring.note_once.cache_clear()
        for path in {Path(data) for trial in trials for data in (trial.run.data, trial.data)}:
            if path in self.derived and not path.exists():
                variants.write(self.derived[path](), path)

    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float:
        recipe = ParcelRecipe(**run.recipe)
        epochs = to_train * (recipe.optimisation.epochs + _EPOCHS_A_SCORE)
        epochs += len(to_score) * _EPOCHS_A_SCORE
        key = fingerprint(run.recipe | {"seed": None})
        if epochs and key not in self._epochs_timed:
            self._epochs_timed[key] = self._epoch_seconds(recipe)
        return epochs and epochs * self._epochs_timed[key]

    def _epoch_seconds(self, recipe: ParcelRecipe) -> float:
        """From one step of each network on the first parcels. Boosting is not counted."""
        parcels = round(_TRAINING_SHARE * len(self.table))
        table = self.table.select(np.arange(len(self.table)) < min(parcels, _TIMED_PARCELS))
        table = table.only(sensors_read(recipe.model, table.series))
        inputs = Inputs.fit(
            table, self.season, recipe.features, cloud="cloud" in self.requirements_met
        )
        examples = Examples(inputs.encode(table, self.season), np.zeros(len(table), int))
        stages, total = self.season.days(self.season.checkpoints), 0.0
        model = create(recipe.model, inputs, 2, len(stages), recipe.architecture).to(best_device())
        for member in model.members.values():
            if isinstance(member, ParcelNetwork):
                task = PrefixTask(member, examples, examples, 2, stages, recipe.sampling, 0)
                total += parcels * _seconds_a_parcel(task)
        return total

    def notes(self, rows: Sequence[PlannedRow], columns: Collection[str]) -> Iterator[str]:
        if scoring.OF_DECISIONS.intersection(columns):
            yield from _uncalibrated(rows)
        if "s1" not in self.requirements_met and {"rescued", "rescued_risk"}.intersection(columns):
            yield (
                "The table has no radar, so nothing here is rescued by radar. Rescued parcels are "
                "those that only one of two models accepts, from the same optical series."
            )

    def commands(self, trial: Trial) -> list[str]:
        runs = filter(None, (trial.other, trial.run))
        training = [command_line("parcels train", run.data, options=run.arguments) for run in runs]
        options = scoring.options(trial)
        return [
            *training,
            command_line("parcels evaluate", trial.run.folder, trial.data, options=options),
        ]

    def classes(self) -> pd.DataFrame:
        counts = self.table.parcels["label"].value_counts()
        shares = counts.to_numpy(float) / len(self.table)
        return pd.DataFrame({"Class": counts.index, "Parcels": counts.tolist(), "Share": shares})

    def partition(self) -> pd.DataFrame:
        """With the recipe's seed. Another deals only validation and calibration anew."""
        lines, recipe = [], self.recipe
        for fold in self.folds("all"):
            assert fold is not None
            roles = split_by_fold(self.table.parcels, self.blocks, fold, recipe.split, recipe.seed)
            line = {"Test fold": fold}
            for role in ("training", "validation", "calibration", "test"):
                line[f"{role.capitalize()} parcels"] = int(np.sum(roles == role))
                line[f"{role.capitalize()} blocks"] = len(np.unique(self.blocks[roles == role]))
            lines.append(line)
        return pd.DataFrame(lines)


def _uncalibrated(rows: Sequence[PlannedRow]) -> Iterator[str]:
    """Why some runs accept nothing, if there are any."""
    rows = {trial.run.folder: row.name for row in rows[::-1] for trial in row.scored}
    calibrations = {folder: CalibratedRun.open(folder).calibrations[0] for folder in reversed(rows)}
    if not (failed := {folder: c for folder, c in calibrations.items() if not c.policy}):
        return
    names = "; ".join(dict.fromkeys(rows[folder] for folder in failed))
    risks = " or ".join(sorted({f"{100 * each.control.risk:g}%" for each in failed.values()}))
    more = [each.more_labels or 0 for each in failed.values()]
    yield (
        f"No threshold passed calibration at a risk of {risks} in {len(failed)} of {len(rows)} "
        f"runs ({names}). Those accept no parcel, so their coverage and MCAC are 0 and their risk "
        "is undefined. Raise --risk, train better models with a larger --budget or more --epochs, "
        "or label more parcels"
        + f": about {max(more):,} more in the calibration blocks would do" * all(more)
        + "."
    )


def _seconds_a_parcel(task: PrefixTask) -> float:
    optimiser, batch = torch.optim.AdamW(task.model.parameters()), next(task.batches(0, 0))

    def step() -> None:
        task.loss(batch).backward()
        optimiser.step()

    with single_threaded():
        return timed(step, best_device(), 0.1) / len(batch)
