"""Whether a run can map a cube, and which of the cube's periods it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...cube.common.errors import CubeError
from ...cube.features import needed_bands, sensor_of
from ...cube.geo.grid import ground_pixel_size
from ...cube.periods import (
    Months,
    Period,
    SeasonDay,
    describe_periods,
    match_season,
    select_months,
)
from ...cube.sampling.statistics import radiometry
from ...cube.sensors import S1, SENSORS
from ...cube.store.store import Store
from ...models.dense.card import DenseCard
from ...models.dense.layout import months_of

# Wide enough for a grid in degrees across a province.
_PIXEL_SIZE_RATIO = 1.15
_DIRECTIONS = ("ascending", "descending")


@dataclass(frozen=True)
class ServedPeriods:
    periods: tuple[Period, ...]
    """The cube's, for `store.read_bands(window, periods, card.bands)`."""
    times: tuple[int, ...]
    """Their positions among the run's, for `times=` of its standardiser and network."""


def served_periods(card: DenseCard, store: Store, months: Months | None = None) -> ServedPeriods:
    """The periods to map from. Refuses a cube of which the run would make a wrong map."""
    require_channels(card, store)
    _require_same_kind(card, store)
    found = _with_scenes(card, store, run_season(card, store, months), dropping=months is None)
    periods = tuple(found.values())
    mismatch = radiometry(store, periods, card.sensors).mismatch(card.radiometry)
    if mismatch:
        raise CubeError(
            f"The cube is unlike the run's training data: {mismatch}, and the map would be wrong. "
            "Build or import the faulty cube again with the right --offset or units."
        )
    return ServedPeriods(periods, tuple(map(card.periods.index, found)))


def require_channels(card: DenseCard, store: Store) -> None:
    """The cube must have the bands of every channel that the run relies on."""
    for sensor in card.sensors:
        if sensor not in store.manifest.sensors:
            raise CubeError(
                f"The run needs {SENSORS[sensor].title}, which the cube lacks. Build it with both."
            )
    held = {band for bands in store.manifest.bands.values() for band in bands}
    for channel in card.channels:
        missing = [band for band in needed_bands(channel) if band not in held]
        if missing and sensor_of(channel) in card.sensors:
            raise CubeError(
                f"The run's channel {channel} needs the band {missing[0]}, which the cube lacks. "
                "Build the cube with --bands all."
            )


def run_season(card: DenseCard, store: Store, months: Months | None) -> dict[SeasonDay, Period]:
    """The cube's period for each of the run's that is to be read, all of one season."""
    if card.period != store.manifest.period:
        raise CubeError(
            f"The run's period is {card.period} and the cube's is {store.manifest.period}, so the "
            f"map would be wrong. Build the cube with --period {card.period}, or train on this one."
        )
    offered = store.periods()
    if months is not None:
        offered = select_months(offered, months)
    found = match_season(card.periods, offered)
    missing = [day for day in card.periods if day not in found]
    if months is not None:
        if len(found) < len(offered) or (missing and not card.any_months):
            raise _other_months(card, offered)
        return found
    _require_one_choice(card, found, offered)
    if missing and not (card.any_months and _is_in_season(card, found, offered)):
        remedy = "Add months with `cube build --months`, or train a run for the cube's months."
        if card.any_months and found:
            held = _listed(months_of(tuple(found)))
            remedy = f"Add months with `cube build --months`, or map from fewer: --months {held}."
        raise CubeError(
            f"The run takes the months {_listed(card.months)}, and the cube lacks month "
            f"{_listed(months_of(missing))}: it has {describe_periods(offered)}. {remedy}"
        )
    return found


def same_pixel_size(first: Sequence[float | None], second: Sequence[float | None]) -> bool:
    """Whether two (width, height) pairs are near enough. An unknown side is."""
    pairs = [(one, other) for one, other in zip(first, second, strict=True) if one and other]
    return all(max(pair) < _PIXEL_SIZE_RATIO * min(pair) for pair in pairs)


def describe_pixel(metres: Sequence[float | None]) -> str:
    sides = dict.fromkeys(f"{side:.2g}" if side < 10 else f"{side:.0f}" for side in metres if side)
    return f"{' by '.join(sides)} m"


def _is_in_season(
    card: DenseCard, found: dict[SeasonDay, Period], offered: Sequence[Period]
) -> bool:
    """Whether the cube starts with the run's season, and only ends sooner."""
    return tuple(found) == card.periods[: len(found)] and max(offered) in found.values()


def _require_one_choice(
    card: DenseCard, found: dict[SeasonDay, Period], offered: Sequence[Period]
) -> None:
    """A long cube may hold the run's season twice, or once and the start of the next."""
    if not found:
        return
    for years in (-1, 1):
        shifted = [
            period.start.replace(year=period.start.year + years) for period in found.values()
        ]
        held = [Period(start, card.period) in offered for start in shifted]
        whole_season_later = years == 1 and shifted[0] > max(found.values()).start
        if all(held) or (held[0] and whole_season_later):
            first, last = min(found.values()), max(found.values())
            raise CubeError(
                f"The cube, {describe_periods(offered)}, holds the run's season more than once. "
                f"Say which to map, as in --months {first.month}..{last.month}."
            )


def _other_months(card: DenseCard, asked: Sequence[Period]) -> CubeError:
    months = _listed(months_of([SeasonDay.of(period.start, 0) for period in asked]))
    remedy = f"Train one with --months {months}"
    if not card.any_months:
        remedy += ", or with --random-months to serve any subset"
    return CubeError(
        f"The run was trained for months {_listed(card.months)}, not {months}. {remedy}."
    )


def _require_same_kind(card: DenseCard, store: Store) -> None:
    manifest = store.manifest

    def refuse(what: str, of_run: object, of_cube: object, remedy: str = "") -> CubeError:
        return CubeError(
            f"The run's {what} is {of_run} and the cube's is {of_cube}, so the map would be wrong. "
            f"{remedy or 'Train on a cube of this kind.'}"
        )

    units = {name: SENSORS[name].units for name in card.sensors}
    if card.units != units:
        raise refuse("units", card.units, units)
    pixel = ground_pixel_size(store.grid)
    # Format 1 recorded only the nominal size, which is not the true one in every projection.
    splits = [split.fingerprint for split in manifest.splits.values()]
    trained_here = card.format_version == 1 and card.split_fingerprint in splits
    if not (trained_here or same_pixel_size(card.pixel_metres, pixel)):
        sizes = describe_pixel(card.pixel_metres), describe_pixel(pixel)
        raise refuse("resolution on the ground", *sizes)
    if S1.name not in card.sensors:
        return
    if card.sar_convention != manifest.sar_convention:
        raise refuse("radar convention", card.sar_convention, manifest.sar_convention)
    orbit = manifest.orbit
    if orbit in _DIRECTIONS and card.orbits and not {orbit, "both"} & set(card.orbits):
        remedy = f"Build the cube with --orbit {card.orbits[0]}, or train on this one."
        raise refuse("orbit direction", card.orbits[0], orbit, remedy)


def _with_scenes(
    card: DenseCard, store: Store, found: dict[SeasonDay, Period], dropping: bool
) -> dict[SeasonDay, Period]:
    """Without the last periods if they have no scene yet and the run serves any subset.

    A month in which a sensor has no scene is refused, unless the run is used to such gaps.
    """
    empty = {(row.sensor, row.period) for row in store.manifest.coverage if not row.scenes}
    found = dict(found)
    while dropping and card.any_months and len(found) > 1:
        if not all((sensor, found[max(found)].name) in empty for sensor in card.sensors):
            break
        del found[max(found)]
    for sensor in card.sensors:
        channels = [at for at, name in enumerate(card.channels) if sensor_of(name) == sensor]
        relied_on = [
            period
            for day, period in found.items()
            if any(card.deviation[card.periods.index(day)][at] for at in channels)
        ]
        seen = {period.month for period in relied_on if (sensor, period.name) not in empty}
        unseen = [period.month for period in relied_on if period.month not in seen]
        if unseen and not (seen and card.learned_gaps and card.any_months):
            raise CubeError(
                f"The cube has no {SENSORS[sensor].title} scene for {unseen[0]}, which the run "
                "relies on. Update the cube with `cube build`, or use other --months."
            )
    return found


def _listed(months: Sequence[int]) -> str:
    return ",".join(map(str, months))
