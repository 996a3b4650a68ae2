"""A cube as the subject of a study."""

import calendar
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from .... import models
from ....cube.common.command_line import command_line
from ....cube.common.files import fingerprint
from ....cube.common.options import calendar_months
from ....cube.common.recipes import load_recipe, merged
from ....cube.common.runner import Runner
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.legend import NO_LABEL, OTHER
from ....cube.sampling.split import split as made_split
from ....cube.store.store import Store
from ....models.device import best_device
from ...dense.data import TrainingData, split_name
from ...dense.recipe import BUILT_IN, Recipe
from ...dense.train import STUDENT, TEACHER, train
from ..spec import Settings
from ..subject import Subject, TrialWorker, data_changed
from ..trials import MissingRequirement, PlannedRow, Repeat, Run, Trial, TrialResult
from . import cost, scoring


@dataclass(frozen=True)
class CubeWorker(TrialWorker):
    cube: str
    contents: dict[str, str]

    def train(self, run: Run) -> None:
        train(run.data, **run.arguments, workers=scoring.threads())

    def score(self, trial: Trial) -> TrialResult:
        return scoring.score(trial)

    def require_unchanged(self) -> None:
        if not self.contents.items() <= _contents(Store.open(self.cube)).items():
            raise data_changed(self.cube)


class CubeSubject(Subject):
    library = Path(__file__).with_name("library")
    requirements: ClassVar = {
        "s1": "Sentinel-1",
        "s2": "Sentinel-2",
        "several-months": "two months or more",
        "several-sources": "two label sources or more in --labels",
        "june-to-september": "months from June to September only; copy the study to set others",
    }
    columns: ClassVar = scoring.COLUMNS | cost.COLUMNS
    slices: ClassVar = dict.fromkeys(("", "seed"), (*scoring.WHOLE, *cost.COLUMNS)) | scoring.SLICES
    costs = cost.COLUMNS
    reference_keys = ("against", "subset", "native", "min_crop_cover", "region")

    def __init__(
        self,
        cube: str | Path,
        runs: Path,
        recipe: str | Path | None,
        budget: str,
        options: Settings,
        *,
        labels: str | Sequence[str] | None,
        against: str | Sequence[str] | None,
        split: str | None,
        runtime: str,
        make_split: bool,
    ) -> None:
        super().__init__(runs, load_recipe(Recipe, recipe, BUILT_IN, {}), budget, options)
        self.recipe = load_recipe(Recipe, None, BUILT_IN, merged(self.base, options))
        self.runtime, method = runtime, self.recipe.split_method
        store = Store.open(cube)
        names = LabelStack.chosen(store, labels).names
        self.against = against and LabelStack.chosen(store, against).names
        self.split = split_name(store, split, method)
        if make_split and self.split not in store.manifest.splits:
            made_split(cube, name=self.split, labels=names, method=method)
        self.store = store = Store.open(cube)
        self.stack = LabelStack.chosen(store, names)

        every, season = (
            calendar_months(store.months()),
            calendar_months(store.months(self.recipe.months)),
        )
        named = [calendar.month_name[month] for month in season]
        cutoffs = [(name, season[: at + 1]) for at, name in enumerate(named[:-1])]
        teacher, student = (models.default_options(name)["width"] for name in (TEACHER, STUDENT))
        self.first_seed = self.recipe.seed
        self.placeholders = {
            "all_months": every,
            "teacher_width": int(self.recipe.options.get("width", student)) * teacher // student,
        }
        self.lists = {
            "months": dict(zip(named, season, strict=True)),
            "cutoffs": dict(cutoffs),
            "inner-cutoffs": dict(cutoffs[1:]),
            "sources": {name: name for name in names},
            "products": {name: name for name in (*names, *store.manifest.labels)},
        }
        flags = {
            "several-months": len(season) > 1,
            "several-sources": len(names) > 1,
            "june-to-september": set(season) <= {6, 7, 8, 9},
        }
        self.requirements_met = {
            *store.manifest.sensors,
            *(name for name, holds in flags.items() if holds),
        }
        self.worker = CubeWorker(store.location, _contents(store))
        self.inputs = []
        self.identity = fingerprint(self._data_of(self.stack), self.against)
        self.description = (
            f"The cube is {store.location}, with the labels {', '.join(names)} and the split "
            f"'{self.split}'. Agreement with a map is not accuracy on the ground."
        )

    @cached_property
    def data(self) -> TrainingData:
        with Runner() as runner:
            return TrainingData.prepare(self.stack, self.split, self.recipe, best_device(), runner)

    def patches(self, subset: int) -> list[Window]:
        """Those that the recipe keeps in one subset of the split."""
        corners = self.data.patches(subset, self.store.months(), self.recipe).corners
        return [Window.square(top, left, self.data.side) for top, left in corners.tolist()]

    def labels_in(self, subset: int, window: Window, stack: LabelStack | None = None) -> np.ndarray:
        """The training labels, or those of `stack`, with none outside one subset of the split."""
        inside = self.store.split(self.split).read(window) == subset
        return np.where(inside, (stack or self.stack).labels(window), np.uint8(NO_LABEL))

    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        train = dict(train)
        stack = LabelStack.chosen(self.store, train.pop("labels", self.stack.names))
        recipe = self._normalised(load_recipe(Recipe, None, BUILT_IN, train, "row's `train`"))
        settings = recipe.model_dump(mode="json")
        key = fingerprint(settings, self._data_of(stack), teacher and teacher.folder.name)
        options = {"labels": ",".join(stack.names), "split": self.split}
        cube = str(self.store.location)
        run = Run(self.runs / f"{recipe.model}-{key[:10]}", cube, settings, options, teacher)
        wanted = {"against": self.against or stack.names} | score
        checked = scoring.checked(wanted, self.store, recipe)
        mapping = {"runtime": self.runtime, "all_land": OTHER not in stack.legend.names}
        return Trial(repeat, run, cube, checked | {"predict": mapping})

    def _normalised(self, recipe: Recipe) -> Recipe:
        """In one spelling, so that studies that mean the same run find it under the same name."""
        held = self.placeholders["all_months"]
        if absent := [calendar.month_name[m] for m in recipe.months or () if m not in held]:
            raise MissingRequirement(f"It needs {' and '.join(absent)}, which the cube lacks.")
        months = tuple(calendar_months(self.store.months(recipe.months)))
        cost.Network(recipe.model, months, recipe.options, len(self.stack.legend)).on("meta")
        defaults = models.default_options(recipe.model) | {"window": None}
        options = {k: v for k, v in sorted(recipe.options.items()) if v != defaults[k]}
        return recipe.model_copy(update={"months": months, "options": options})

    def _data_of(self, stack: LabelStack) -> list[object]:
        manifest = self.store.manifest
        split = manifest.splits.get(self.split)
        return [manifest.revision, stack.names, stack.fingerprint, split and split.fingerprint]

    def prepare(self, trials: Sequence[Trial]) -> None:
        """Index the cube once, before every worker would."""
        if not all(trial.run.finished for trial in trials):
            _ = self.data

    def cost(self, row: PlannedRow, columns: Sequence[str]) -> dict[str, float]:
        recipe = Recipe(**_given(row.trials[0].run))
        return cost.profile(cost.Network.of(recipe, self.stack), recipe.patch, columns)

    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float:
        recipe = Recipe(**_given(run))
        network = cost.Network.of(recipe, self.stack)
        maps = len({scoring.map_path(trial) for trial in to_score})
        total = maps and maps * cost.mapping_seconds(network, self.store, self.runtime)
        if to_train:
            total += cost.training_seconds(network, recipe, self.stack)
            if recipe.model == STUDENT and recipe.distil and not run.teacher:
                wide = recipe.options | {"width": self.placeholders["teacher_width"]}
                teacher = replace(
                    network, months=tuple(self.placeholders["all_months"]), options=wide
                )
                total += cost.training_seconds(teacher, recipe, self.stack)
        return total

    def commands(self, trial: Trial) -> list[str]:
        runs = filter(None, (trial.run.teacher, trial.run))
        training = [command_line("train", run.data, options=run.arguments) for run in runs]
        return [*training, *scoring.commands(trial)]


def _contents(store: Store) -> dict[str, str]:
    """The fingerprints of a cube's imagery, label sources and splits."""
    manifest = store.manifest
    labels = {f"labels {name}": source.fingerprint for name, source in manifest.labels.items()}
    splits = {f"split {name}": split.fingerprint for name, split in manifest.splits.items()}
    return {"imagery": manifest.revision} | labels | splits


def _given(run: Run) -> Settings:
    return {key: value for key, value in run.recipe.items() if value is not None}
