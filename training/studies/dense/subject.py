"""A cube as the subject of a study."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

import numpy as np

from .... import models
from ....cube.common.errors import CubeError
from ....cube.common.files import fingerprint
from ....cube.common.options import as_text
from ....cube.common.recipes import load_recipe, merged, validated
from ....cube.common.runner import Runner
from ....cube.geo.window import Window
from ....cube.labelling.stack import LabelStack
from ....cube.legend import NO_LABEL, OTHER
from ....cube.periods import Period, describe_periods
from ....cube.sampling.split import split as make_split
from ....cube.store.store import Store
from ....models.registry import model_name
from ...dense.cubes import split_name
from ...dense.data import TrainingData
from ...dense.plan import TrainingPlan
from ...dense.recipe import BUILT_IN, Recipe, with_suitable_model
from ...dense.train import STUDENT, TEACHER, TRAINERS, recipe_settings
from ..spec import Settings
from ..subject import Subject
from ..trials import MissingRequirement, PlannedRow, Repeat, Run, Trial, run_folder
from . import cost, scoring
from .months import months_option, named_months
from .worker import CubeWorker, map_path

_PAPER_MONTHS = {6, 7, 8, 9}
_DATA_SETTINGS = {
    *("months", "channels", "sar_ratio", "fusion", "seed"),
    *("split_method", "min_labelled", "min_crop_cover", "screen_held_out"),
}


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
    slices: ClassVar = (
        dict.fromkeys(("", "seed"), (*scoring.WHOLE_COLUMNS, *cost.COLUMNS)) | scoring.SLICES
    )
    costs = cost.COLUMNS
    untimed_models = TRAINERS.keys()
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
        device: str | None,
        dry_run: bool,
    ) -> None:
        self._given_recipe = with_suitable_model(load_recipe(Recipe, recipe, BUILT_IN, {}))
        self._is_quick = str(recipe).lower() == "quick"  # It shrinks only the papers' networks.
        super().__init__(runs, self._given_recipe, budget, options, device)
        self.recipe = validated(Recipe, merged(self.base, options))
        self.runtime = runtime
        store = Store.open(cube)
        sources = LabelStack.chosen(store, labels).names
        self.against = None if against is None else LabelStack.chosen(store, against).names
        self.split = split_name(store, split, self.recipe.split_method)
        if not dry_run and self.split not in store.manifest.splits:
            make_split(cube, name=self.split, labels=sources, method=self.recipe.split_method)
            store = Store.open(cube)
        self.store = store
        self.stack = LabelStack.chosen(store, sources)

        self._worker = CubeWorker.of(store, device)
        self.inputs = []
        self.first_seed = self.recipe.seed
        self.identity = fingerprint(self._contents(self.stack), self.against)
        self.placeholders = {
            "all_months": months_option(store, store.periods()),
            "teacher_width": self._teacher_width(),
        }
        self.lists = self._lists()
        self.requirements_met = self._requirements_met()
        self.description = (
            f"The cube is {store.location}, with the labels {', '.join(sources)} and the split "
            f"'{self.split}'. Agreement with a map is not accuracy on the ground."
        )

    @property
    def worker(self) -> CubeWorker:
        return self._worker

    @cached_property
    def data(self) -> TrainingData:
        """The training labels' patches, as the study's recipe screens them."""
        plan = TrainingPlan.of([self.stack], self.recipe.model_copy(update={"options": {}}))
        with Runner() as runner:
            cubes = plan.with_splits(self.split, runner, optional=False).cubes
            return TrainingData.prepare(cubes, self.recipe, self.device, runner)

    def patches(self, subset: int) -> list[Window]:
        """Those that the recipe keeps in one subset of the split."""
        corners = self.data.patches(subset).corners
        return [Window.square(top, left, self.data.side) for top, left in corners.tolist()]

    def labels_in(self, subset: int, window: Window, stack: LabelStack | None = None) -> np.ndarray:
        """The training labels, or those of `stack`, with none outside one subset of the split."""
        inside = self.store.split(self.split).read(window) == subset
        return np.where(inside, (stack or self.stack).labels(window), np.uint8(NO_LABEL))

    def trial(self, train: Settings, score: Settings, repeat: Repeat, teacher: Run | None) -> Trial:
        train = dict(train)
        stack = LabelStack.chosen(self.store, train.pop("labels", self.stack.names))
        recipe = self._normalised(self._row_recipe(train))
        settings = recipe_settings(recipe)
        causes = settings, self._contents(stack), teacher and teacher.folder.name
        options = {"labels": ",".join(stack.names), "split": self.split}
        cube = self.store.location
        run = Run(run_folder(self.runs, recipe.model, *causes), cube, settings, options, teacher)
        wanted = {"against": self.against or stack.names} | score
        mapping = {"runtime": self.runtime, "all_land": OTHER not in stack.legend.names}
        checked = scoring.checked(wanted, self.store, recipe) | {"predict": mapping}
        return Trial(repeat, run, cube, checked)

    def prepare(self, trials: Sequence[Trial]) -> None:
        """Index the cube once, before every worker would."""
        if not all(trial.run.finished for trial in trials):
            _ = self.data

    def cost(self, row: PlannedRow, columns: Sequence[str]) -> dict[str, float]:
        if not set(columns) & set(cost.COLUMNS):
            return {}
        recipe = _recipe_of(row.trials[0].run)
        return cost.profile(
            cost.NetworkSpec.of(recipe, self.stack), recipe.patch, columns, self.device
        )

    def seconds(self, run: Run, to_train: bool, to_score: Sequence[Trial]) -> float:
        recipe = _recipe_of(run)
        network = cost.NetworkSpec.of(recipe, self.stack)
        maps = {map_path(trial) for trial in to_score}
        total = 0.0
        if maps:
            total += len(maps) * cost.mapping_seconds(network, self.store, self.device)
        if to_train and recipe.model not in self.untimed_models:
            total += cost.training_seconds(network, recipe, self.stack, self.device)
        if to_train and recipe.model == STUDENT and recipe.distil and not run.teacher:
            wide = recipe.options | {"width": self.placeholders["teacher_width"]}
            all_months = cost.NetworkSpec.of(recipe.model_copy(update={"months": None}), self.stack)
            teacher = replace(all_months, options=wide)
            total += cost.training_seconds(teacher, recipe, self.stack, self.device)
        return total

    def _row_recipe(self, train: Settings) -> Recipe:
        """A row's settings, over the recipe and the budget."""
        model = model_name(train.get("model", self._given_recipe.model))
        # The models that choose their own sizes would only suffer from those of another.
        is_for_another = model in TRAINERS and (self._is_quick or model != self._given_recipe.model)
        keys = _DATA_SETTINGS if is_for_another else None
        settings = self._given_recipe.model_dump(mode="json", exclude_unset=True, include=keys)
        taken = self.budget.get("options", {}).keys() & models.default_options(model).keys()
        budget = self.budget | {"options": {name: self.budget["options"][name] for name in taken}}
        settings = merged(merged(settings, budget), train)
        return with_suitable_model(validated(Recipe, settings, "row's `train`"))

    def _normalised(self, recipe: Recipe) -> Recipe:
        """In one spelling, so that studies that mean the same run find it under the same name."""
        months = as_text(months_option(self.store, self._periods(recipe)))
        cost.NetworkSpec.of(recipe, self.stack).on("meta")  # Refuses bad options.
        options = dict(sorted(recipe.options.items()))
        if recipe.model not in TRAINERS:  # For those, an option left out adapts to the labels.
            defaults = models.default_options(recipe.model) | {"window": None}
            options = {
                name: value for name, value in options.items() if value != defaults.get(name)
            }
        given = recipe.model_dump(exclude_unset=True)
        return Recipe.model_validate(
            given | {"model": recipe.model, "months": months, "options": options}
        )

    def _periods(self, recipe: Recipe) -> tuple[Period, ...]:
        try:
            return self.store.periods(recipe.months)
        except CubeError:
            held = describe_periods(self.store.periods())
            raise MissingRequirement(
                f"It needs the months {as_text(recipe.months)}, and the cube has {held}."
            ) from None

    def _contents(self, stack: LabelStack) -> list[object]:
        """What runs learn from. No path is part of it."""
        split = self.store.manifest.splits.get(self.split)
        labels = stack.names, stack.legend.names, stack.fingerprint
        return [self.store.revision(), labels, split and split.fingerprint]

    def _teacher_width(self) -> int:
        """In the paper's proportion to the student's."""
        teacher = models.default_options(TEACHER)["width"]
        student = models.default_options(STUDENT)["width"]
        return int(self.recipe.options.get("width", student)) * teacher // student

    def _lists(self) -> dict[str, Settings]:
        season = named_months(self.store, self.store.periods(self.recipe.months))
        months = list(season.values())
        cutoffs = [(name, months[: at + 1]) for at, name in enumerate(season)][:-1]
        sources = self.stack.names
        return {
            "months": season,
            "cutoffs": dict(cutoffs),
            "inner-cutoffs": dict(cutoffs[1:]),
            "sources": {name: name for name in sources},
            "products": {name: name for name in (*sources, *self.store.manifest.labels)},
        }

    def _requirements_met(self) -> set[str]:
        months = set(self.lists["months"].values())
        holds = {
            "several-months": len(months) > 1,
            "several-sources": len(self.stack.names) > 1,
            "june-to-september": months <= _PAPER_MONTHS,
        }
        return {*self.store.manifest.sensors, *(name for name in holds if holds[name])}


def _recipe_of(run: Run) -> Recipe:
    return Recipe.model_validate(merged({}, run.recipe))
