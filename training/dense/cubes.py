"""The cubes that train one run: their common periods, bands and legend, and their splits."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import combinations

from ...cube.common.console import note
from ...cube.common.errors import CubeError, unknown
from ...cube.common.options import parse_names
from ...cube.common.runner import Runner
from ...cube.features import FeatureSet, sensor_of
from ...cube.geo.grid import ground_pixel_size
from ...cube.labelling.fusion import FusionWeights
from ...cube.labelling.stack import LabelStack
from ...cube.legend import OTHER, Legend
from ...cube.periods import Months, Period, SeasonDay, describe_periods, match_season, season_days
from ...cube.sampling.labelled import LabelledCube
from ...cube.sampling.overlap import OtherSplit
from ...cube.sampling.split import DEFAULT_SPLIT, Method, TooFewBlocks, make_split
from ...cube.sampling.statistics import radiometry
from ...cube.sensors import S1, SENSORS
from ...cube.store.schema import TRAIN
from ...cube.store.store import Store
from ...evaluation.prediction.compatibility import describe_pixel, same_pixel_size
from ...models.dense.layout import optical_first
from .recipe import Recipe


def label_stacks(
    stores: Sequence[Store], labels: str | Sequence[str] | None, weights: FusionWeights
) -> list[LabelStack]:
    """Each cube takes those of the named sources that it has."""
    names = parse_names(labels)
    known = {name for store in stores for name in store.manifest.labels}
    stacks = []
    for store in stores:
        own = [name for name in names if name in store.manifest.labels or name not in known]
        stacks.append(LabelStack.chosen(store, own or names, weights=weights))
    if len(joint_legend(stacks)) < 2:
        raise CubeError("The labels have one class. Add `other` with `cube labels --background`.")
    return stacks


def joint_legend(stacks: Sequence[LabelStack]) -> Legend:
    """Every cube's classes, matched by name."""
    return Legend.of(name for stack in stacks for name in stack.legend.names)


def require_alike(stacks: Sequence[LabelStack]) -> None:
    """Refuse cubes that one network could not take, and say what is left out of the others."""
    stores = [stack.store for stack in stacks]
    if len(stores) == 1:
        return
    for one, other in combinations(stores, 2):
        difference = _difference(one, other)
        if difference:
            raise CubeError(
                f"{one.location} and {other.location} cannot train one run: {difference}."
            )
    sensors = shared_sensors(stores)
    if not sensors:
        raise CubeError("The cubes have no sensor in common. Build them with the same --sensors.")
    first = radiometry(stores[0], stores[0].periods(), sensors)
    for store in stores[1:]:
        mismatch = radiometry(store, store.periods(), sensors).mismatch(first)
        if mismatch:
            raise CubeError(
                f"{store.location} is unlike {stores[0].location}: {mismatch}. "
                "Build or import the faulty cube again with the right --offset or units."
            )
    if any(store.manifest.sensors != sensors for store in stores):
        note(f"Training on {SENSORS[sensors[0]].title} alone, which is all that the cubes share.")
    for stack in stacks:
        absent = [name for name in joint_legend(stacks).names if name not in stack.legend.names]
        if absent and OTHER in stack.legend.names:
            note(
                f"Warning: the labels of {stack.store.location} have no {', '.join(absent)}. "
                "If that grows there, it is learned as `other`."
            )


def _difference(one: Store, other: Store) -> str | None:
    if one.location == other.location:
        return "they are the same cube. Name it once"
    if one.manifest.period != other.manifest.period:
        periods = f"{one.manifest.period} and {other.manifest.period}"
        return f"their periods are {periods}. Build them with the same --period"
    pixels = [ground_pixel_size(store.grid) for store in (one, other)]
    if not same_pixel_size(*pixels):
        sizes = " and ".join(map(describe_pixel, pixels))
        return f"their pixels are {sizes} on the ground. Build them with the same --resolution"
    conventions = one.manifest.sar_convention, other.manifest.sar_convention
    if S1.name in shared_sensors([one, other]) and conventions[0] != conventions[1]:
        return f"their radar is {conventions[0]} and {conventions[1]}. Use one catalog for both"
    return None


def shared_sensors(stores: Sequence[Store]) -> tuple[str, ...]:
    """Those that every cube has."""
    return tuple(
        name for name in SENSORS if all(name in store.manifest.sensors for store in stores)
    )


def shared_features(stores: Sequence[Store], recipe: Recipe) -> FeatureSet:
    """The recipe's channels, or all that every cube offers."""
    sensors = shared_sensors(stores)
    bands = {}
    for sensor in sensors:
        held = [store.manifest.bands[sensor] for store in stores]
        bands[sensor] = tuple(band for band in held[0] if all(band in each for each in held))
        if not bands[sensor]:
            raise CubeError("The cubes have no band in common. Build them with the same --bands.")
    features = FeatureSet.of(bands, recipe.channels, recipe.sar_ratio)
    if not any(sensor_of(channel) in sensors for channel in features.channels):
        raise CubeError(
            "The cube has none of the recipe's channels. Choose others, or leave them out."
        )
    return replace(features, channels=optical_first(features.channels))


def shared_periods(stores: Sequence[Store], months: Months | None) -> tuple[Period, ...]:
    """The first cube's periods of `--months`. By default, those that every cube has."""
    periods = stores[0].periods(months)
    if months is not None:
        return periods
    for store in stores[1:]:
        days = season_days(periods)
        found = match_season(days, store.periods())
        periods = tuple(period for day, period in zip(days, periods, strict=True) if day in found)
        if not periods:
            raise CubeError("The cubes have no month in common. Build them with the same --months.")
    if any(len(store.periods()) != len(periods) for store in stores):
        note(f"Training on the months that the cubes share, as in {describe_periods(periods)}.")
    return periods


def same_season(days: Sequence[SeasonDay], store: Store) -> tuple[Period, ...]:
    """Another cube's periods for those of the first."""
    found = match_season(days, store.periods())
    missing = [day.month for day in days if day not in found]
    if missing:
        raise CubeError(
            f"{store.location} lacks month {missing[0]}: it has "
            f"{describe_periods(store.periods())}. "
            "Add months with `cube build --months`, or choose others."
        )
    return tuple(found.values())


def with_splits(
    cubes: Sequence[LabelledCube],
    asked: str | None,
    method: Method,
    runner: Runner,
    optional: bool = False,
) -> list[LabelledCube]:
    """Each cube with its split, which is made if it has none, and with those that overlap it.

    A cube whose labels are too few for a split only trains, if another cube has one. All the
    cubes may go without only if splits are `optional`.
    """
    names = [split_name(cube.store, asked, method) for cube in cubes]
    splits: dict[int, OtherSplit] = {}
    for number, cube in enumerate(cubes):
        if names[number] in cube.store.manifest.splits:
            splits[number] = OtherSplit(cube.store, names[number])
    refusals = []
    for number, cube in enumerate(cubes):
        if number not in splits:
            like = next((each for each in splits.values() if each.overlaps(cube.store)), None)
            try:
                splits[number] = _made_split(cube.stack, names[number], method, runner, like)
            except TooFewBlocks as refusal:
                refusals.append(refusal)
            else:
                if not optional:  # Cross-validation may yet leave it unused.
                    note(f"Made {describe_split(splits[number].store, names[number])}.")
    if not splits:
        if optional:
            return list(cubes)
        raise refusals[0]
    return [_with_split(cube, splits.get(at), splits.values()) for at, cube in enumerate(cubes)]


def _with_split(
    cube: LabelledCube, own: OtherSplit | None, every: Iterable[OtherSplit]
) -> LabelledCube:
    if own:
        cube = replace(cube, stack=replace(cube.stack, store=own.store), split=own.name)
    else:
        cube = replace(cube, only_subset=TRAIN)
    others = [each for each in every if each.split.fingerprint != cube.split_fingerprint]
    return replace(cube, overlapping=tuple(each for each in others if each.overlaps(cube.store)))


def _made_split(
    stack: LabelStack, name: str, method: Method, runner: Runner, like: OtherSplit | None
) -> OtherSplit:
    with Store.edit(stack.store.location, wait=True) as store:
        make_split(replace(stack, store=store), name, runner, method, like=like)
    return OtherSplit(Store.open(stack.store.location), name)


def describe_split(store: Store, name: str) -> str:
    """For messages."""
    split = store.manifest.splits[name]
    return f"the split '{name}': blocks of {split.block} px, buffer {split.buffer} px"


def split_name(store: Store, asked: str | None, method: str) -> str:
    """The split to train on, which the cube may not have yet."""
    splits = store.manifest.splits
    usual = DEFAULT_SPLIT if method == "quota" else method
    if asked:
        if asked.lower() not in (*splits, usual):
            known = {*splits, usual}
            raise CubeError(f"{unknown('split', asked, known)} Or make it with `cube split`.")
        return asked.lower()
    fitting = [name for name, split in splits.items() if split.method == method]
    if usual in splits or not fitting:
        return usual
    if len(fitting) > 1:
        raise CubeError(f"The cube has several splits: {', '.join(fitting)}. Choose with --split.")
    return fitting[0]
