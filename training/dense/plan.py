"""From cubes, a recipe and earlier runs to what a run is to be: its inputs, identity and card."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely

from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from ...cube.features import sensor_of
from ...cube.geo.grid import ground_pixel_size, in_lon_lat
from ...cube.labelling.stack import LabelStack
from ...cube.periods import Period, SeasonDay, season_days, season_year
from ...cube.sampling.labelled import LabelledCube
from ...cube.sampling.statistics import radiometry
from ...cube.sensors import SENSORS
from ...cube.store.store import Store
from ...evaluation.prediction.compatibility import require_channels, run_season, served_periods
from ...models.dense.card import DenseCard, Ground
from ...models.dense.layout import InputLayout
from ...models.dense.network import DenseNetwork
from ...models.dense.run import DenseRun, run_fingerprint
from ...models.registry import build
from . import cubes as joining
from .data import Times, TrainingData
from .recipe import Recipe


@dataclass(frozen=True)
class TrainingPlan:
    cubes: Sequence[LabelledCube]
    """They read the periods of the run and of its teacher."""
    recipe: Recipe
    periods: tuple[SeasonDay, ...]
    times: Times
    network: DenseNetwork
    """With fresh weights: it tells what kind of network this is."""
    teacher: DenseRun | None
    start: DenseRun | None

    @classmethod
    def of(
        cls,
        stacks: Sequence[LabelStack],
        recipe: Recipe,
        teacher: DenseRun | None = None,
        start: DenseRun | None = None,
    ) -> TrainingPlan:
        """Checks what it can before anything is written. The cubes have no split yet."""
        stores = [stack.store for stack in stacks]
        legend = joining.joint_legend(stacks)
        features = joining.shared_features(stores, recipe)
        if start:
            own = _periods_to_continue(start, stores, recipe)
            days = start.card.periods
        else:
            own = joining.shared_periods(stores, recipe.months)
            days = season_days(own)
        by_run = {days: own}
        if teacher:
            for store in stores:
                served_periods(teacher.card, store)
            by_run.setdefault(teacher.card.periods, _all_periods(teacher, stores[0]))
            teacher = teacher.with_bands(features.bands)
        read = tuple(sorted(set().union(*by_run.values())))
        times = {key: tuple(map(read.index, periods)) for key, periods in by_run.items()}

        layout = InputLayout.for_periods(days, stores[0].manifest.period, features.channels)
        network = build(recipe.model, len(legend), layout, recipe.options)
        if recipe.random_months and not network.temporal:
            raise CubeError(f"{recipe.model} cannot hide months. Drop --random-months.")
        sensors = joining.shared_sensors(stores)
        cubes = [LabelledCube(stacks[0], None, read, features, legend, sensors)]
        for stack in stacks[1:]:
            periods = joining.same_season(season_days(read), stack.store)
            cubes.append(replace(cubes[0], stack=stack, periods=periods))
        return cls(cubes, recipe, days, times, network, teacher, start)

    def with_splits(self, asked: str | None, runner: Runner, optional: bool) -> TrainingPlan:
        """The plan with each cube's split, which is written to a cube that has none."""
        cubes = joining.with_splits(self.cubes, asked, self.recipe.split_method, runner, optional)
        plan = replace(self, cubes=cubes)
        if self.teacher:
            plan._check_teacher(self.teacher)
        return plan

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """What decides the run: settings and contents, but no path and nothing of the machine."""
        data = {
            "imagery": [cube.store.revision(cube.periods) for cube in self.cubes],
            "labels": [[cube.stack.fingerprint, cube.stack.legend.names] for cube in self.cubes],
            "splits": [cube.split_fingerprint for cube in self.cubes],
            "periods": [[period.name for period in cube.periods] for cube in self.cubes],
            "teacher": self.teacher and run_fingerprint(self.teacher),
            "starting weights": self.start and run_fingerprint(self.start),
        }
        return settings | {"data": data}

    def card(self, data: TrainingData) -> DenseCard:
        """Without its scores."""
        recipe = self.recipe
        first = self.cubes[0]
        features = first.feature_set
        mean, deviation = data.normalisation(self.periods)
        if self.start:  # Its weights expect inputs on its own scale.
            mean = np.array(self.start.card.mean)
            deviation = np.where(deviation > 0, self.start.card.deviation, 0)
        seen = [features.channels[at] for at in np.flatnonzero(deviation.any(0))]
        sensors = tuple(name for name in SENSORS if name in map(sensor_of, seen))
        periods = [first.periods[time] for time in self.times[self.periods]]
        orbits = {cube.store.manifest.orbit for cube in self.cubes}
        return DenseCard(
            model=recipe.model,
            options=recipe.options,
            classes=first.legend.names,
            seed=recipe.seed,
            period=first.store.manifest.period,
            periods=self.periods,
            any_months=recipe.random_months,
            learned_gaps=recipe.hide_observations,
            channels=features.channels,
            bands=dict(features.bands),
            sensors=sensors,
            units={name: SENSORS[name].units for name in sensors},
            pixel_metres=ground_pixel_size(first.store.grid),
            sar_convention=first.store.manifest.sar_convention,
            orbits=() if None in orbits else tuple(sorted(map(str, orbits))),
            radiometry=radiometry(first.store, periods, sensors),
            sar_ratio=recipe.sar_ratio,
            fill="nan" if self.network.takes_gaps else recipe.fill,
            mean=mean.tolist(),
            deviation=deviation.tolist(),
            labels=tuple(dict.fromkeys(name for cube in self.cubes for name in cube.stack.names)),
            training_years=tuple(season_year(cube.periods) for cube in self.cubes),
            label_fingerprints=self._label_fingerprints(),
            grounds=self._grounds(),
            split=first.split or "",
            split_fingerprint=first.split_fingerprint,
            test_splits=self._test_splits(),
            recipe=recipe.model_dump(mode="json") | {"patch": data.side},
        )

    def _label_fingerprints(self) -> tuple[str, ...]:
        found = [each for cube in self.cubes for each in _source_fingerprints(cube)]
        for earlier in filter(None, (self.teacher, self.start)):
            found += earlier.card.label_fingerprints
        return tuple(dict.fromkeys(found))

    def _grounds(self) -> tuple[Ground, ...]:
        found = [_ground(cube) for cube in self.cubes]
        for earlier in filter(None, (self.teacher, self.start)):
            found += earlier.card.grounds
        return tuple(dict.fromkeys(found))

    def _test_splits(self) -> tuple[str, ...]:
        clean = [
            cube.split_fingerprint
            for cube in self.cubes
            if cube.split and not (self.start and _has_seen_test_labels(self.start.card, cube))
        ]
        return tuple(dict.fromkeys(clean))

    def _check_teacher(self, teacher: DenseRun) -> None:
        name = teacher.folder or teacher.card.model
        splits = {cube.split_fingerprint for cube in self.cubes if cube.split}
        if not splits or not splits <= set(teacher.card.test_splits):
            trained_on = "every label" if teacher.card.cross_validated else "another split"
            raise CubeError(
                f"The teacher {name} was trained on {trained_on}, so it could pass on this "
                "split's test labels. Train it on this cube with the same --split."
            )
        if teacher.card.classes != self.cubes[0].legend.names:
            raise CubeError(
                f"The teacher {name} has other classes. Train it with the same --labels."
            )


def _all_periods(run: DenseRun, store: Store) -> tuple[Period, ...]:
    """The cube's periods for every one of the run's."""
    needing_all = run.card.model_copy(update={"any_months": False})
    return tuple(run_season(needing_all, store, None).values())


def _periods_to_continue(
    start: DenseRun, stores: Sequence[Store], recipe: Recipe
) -> tuple[Period, ...]:
    for store in stores:
        require_channels(start.card, store)
    if recipe.months is None:
        return _all_periods(start, stores[0])
    found = run_season(start.card, stores[0], recipe.months)
    if len(found) < len(start.card.periods):
        raise CubeError("A run is fine-tuned on all its own months. Leave out --months.")
    return tuple(found.values())


def _source_fingerprints(cube: LabelledCube) -> list[str]:
    return [cube.store.manifest.labels[name].fingerprint for name in cube.stack.names]


def has_learned_from(card: DenseCard, cube: LabelledCube) -> bool:
    """Whether an earlier run may know this cube's labels, even if they were edited since."""
    if set(card.label_fingerprints) & set(_source_fingerprints(cube)):
        return True
    splits = [split.fingerprint for split in cube.store.manifest.splits.values()]
    if card.format_version == 1 and card.split_fingerprint in splits:
        return True
    own = _ground(cube)
    return any(
        ground.year == own.year and shapely.box(*ground.bounds).intersects(shapely.box(*own.bounds))
        for ground in card.grounds
    )


def _has_seen_test_labels(card: DenseCard, cube: LabelledCube) -> bool:
    """Whether an earlier run learned from this cube under another split, or under none."""
    return has_learned_from(card, cube) and cube.split_fingerprint not in card.test_splits


def _ground(cube: LabelledCube) -> Ground:
    region = in_lon_lat(cube.store.outline.convex_hull, cube.store.grid)
    return Ground(season_year(cube.periods), region.bounds)
