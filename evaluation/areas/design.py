"""How a sample was drawn, which decides how much land each of its points stands for.

`cube sample` writes its design into the sample twice. The columns `map_class` and
`stratum_hectares` hold all of it. In case they are deleted, the seventh decimals of every point's
`lon` and `lat`, a centimetre on the ground, hold two check digits of the map.
"""

import zlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import bdtr

from ...cube.common.errors import CubeError
from ...cube.legend import NO_LABEL, class_name
from ..class_map import ClassMap
from .ground import pixel_metres
from .points import ReferencePoints

DECIMALS = 7
_RARE_CLASS_POINTS = 50
_FINEST_MARKED_METRES = 1
# Rounded coordinates move a few points by a pixel. Anything more is another map's sample.
_MOST_MOVED = 0.25
_SAME_LAND = 0.005
_BY_CHANCE = 0.002
_FROM_THIS_MAP = (
    "If they were drawn at random within this map's classes, add a `map_class` column with each "
    "point's class on the map."
)


@dataclass(frozen=True)
class Strata:
    """The size of each class of a map."""

    hectares: np.ndarray
    pixels: np.ndarray

    def allocate(self, size: int) -> np.ndarray:
        """Points by area, with a floor so that a rare class's accuracy can be estimated too."""
        count = np.count_nonzero(self.pixels)
        floor = np.clip(size // (2 * count), 2, _RARE_CLASS_POINTS)
        sizes = np.minimum(floor, self.pixels)
        for _ in range(size - sizes.sum()):
            claims = np.where(sizes < self.pixels, self.hectares / (sizes + 0.5), -1)
            sizes[np.argmax(claims)] += 1
        return sizes

    @property
    def check_digits(self) -> tuple[int, int]:
        """Neither is 0, which rounding leaves."""
        first, second = divmod(zlib.crc32(self.pixels.astype("<i8").tobytes()) % 81, 9)
        return first + 1, second + 1


@dataclass(frozen=True)
class Design:
    hectares: np.ndarray
    """Of each stratum."""
    mapped: np.ndarray
    """Each point's class on the map."""
    other_strata: np.ndarray | None = None
    """Each point's stratum, if the sample was drawn from another map."""


def marked(degrees: np.ndarray, digit: int, map: ClassMap) -> np.ndarray:
    """The nearest coordinates that end in a check digit."""
    if pixel_metres(map) < _FINEST_MARKED_METRES:
        return np.round(degrees, DECIMALS)
    units = np.round((np.abs(degrees) * 10**DECIMALS - digit) / 10) * 10 + digit
    return np.copysign(units, degrees) / 10**DECIMALS


def find_design(points: ReferencePoints, map: ClassMap, strata: Strata) -> Design:
    """The design under which the points describe this map, or an error that says why none does."""
    mapped = map.read_at(*points.pixels)
    if points.has("stratum_hectares") and not _has_strata_of(points, strata):
        return _design_of_another_map(points, map, mapped, strata)
    if points.has("map_class"):
        mapped = _recorded_classes(points, map)
    points.refuse(mapped == NO_LABEL, "lie off the map. Check lon and lat")
    counts = np.bincount(mapped, minlength=len(map.legend))
    if not (points.has("map_class") or points.has("stratum_hectares")):
        _require_known_design(points, map, counts, strata)
    scarce = counts < np.minimum(strata.pixels, 2)
    if scarce.any():
        raise CubeError(
            f"{points.path} has fewer than two points mapped as {map.legend.names[scarce.argmax()]}"
            ", so that class's errors are unknown. Draw the sample with `cube sample`."
        )
    return Design(strata.hectares, mapped)


def _has_strata_of(points: ReferencePoints, strata: Strata) -> bool:
    """Allows for hectares that a spreadsheet rounded to two decimals, or to six digits."""
    recorded = points.rows["stratum_hectares"].unique()
    same = np.isclose(recorded[:, None], strata.hectares, rtol=5e-6, atol=0.0051)
    return bool(same.any(axis=1).all()) and _check_digits(points) in (None, strata.check_digits)


def _design_of_another_map(
    points: ReferencePoints, map: ClassMap, mapped: np.ndarray, strata: Strata
) -> Design:
    """The other map's classes stay the strata, which is right if both map the same land."""
    names = ["stratum_hectares", "map_class"] if points.has("map_class") else ["stratum_hectares"]
    groups = points.rows.groupby(names)
    hectares = groups["stratum_hectares"].first().to_numpy()
    total = strata.hectares.sum()
    remedy = "Give the map that they were drawn from, or draw a new sample with `cube sample`"
    if abs(hectares.sum() - total) > _SAME_LAND * total or (hectares <= 0).any():
        raise CubeError(
            f"The points of {points.path} were drawn from another map, and stand for "
            f"{hectares.sum():,.1f} ha where {map.path} maps {total:,.1f} ha. {remedy}."
        )
    points.refuse(mapped == NO_LABEL, f"were drawn from another map, and lie off this. {remedy}")
    if points.is_rounded_to(4):
        raise CubeError(f"{points.path} has rounded coordinates: keep six decimals of lon and lat.")
    return Design(hectares * total / hectares.sum(), mapped, groups.ngroup().to_numpy())


def _recorded_classes(points: ReferencePoints, map: ClassMap) -> np.ndarray:
    """The `map_class` column, if it fits the pixels at and around the points."""
    positions = {name: position for position, name in enumerate(map.legend.names)}
    names = points.rows["map_class"]
    recorded = np.array([positions.get(class_name(name), NO_LABEL) for name in names])
    unknown = recorded == NO_LABEL
    points.refuse(
        unknown,
        f"have a map_class that the map lacks, such as {names.iloc[unknown.argmax()]!r}. Restore "
        "that column, or give the map that they were drawn from",
    )
    rows, columns = points.pixels
    down, across = np.mgrid[-1:2, -1:2]
    nearby = map.read_at(rows[:, None, None] + down, columns[:, None, None] + across)
    moved = recorded != nearby[:, 1, 1]
    beside = (nearby == recorded[:, None, None]).any((1, 2))
    if moved.mean() > _MOST_MOVED or not beside.all() or not points.is_rounded_to(6):
        points.refuse(
            moved,
            "lie on another class than their map_class. Give the map that they were drawn from, "
            "and keep six decimals of lon and lat",
        )
    return recorded


def _require_known_design(
    points: ReferencePoints, map: ClassMap, counts: np.ndarray, strata: Strata
) -> None:
    """Bare points pass as this map's sample only if something shows that they are."""
    digits = _check_digits(points)
    if digits == strata.check_digits:
        return
    if digits:
        raise CubeError(
            f"The points of {points.path} were drawn from another map than {map.path}, and have "
            "lost the column `stratum_hectares`, which says how. Restore it from the file that "
            "`cube sample` wrote, or draw a new sample."
        )
    if not (
        _is_planned(counts) or _is_simple_random(counts, strata) or _is_ours(points, counts, strata)
    ):
        raise CubeError(
            f"The points of {points.path} fall on the map's classes unlike a random sample of it, "
            f"so they may be drawn from another map, or chosen by hand. {_FROM_THIS_MAP} "
            "Otherwise, draw a sample with `cube sample`."
        )


def _check_digits(points: ReferencePoints) -> tuple[int, int] | None:
    """The last decimals of lon and lat, if nearly every point has the same."""
    units = np.abs(points.rows[["lon", "lat"]].to_numpy()) * 10**DECIMALS
    pairs, counts = np.unique(np.round(units).astype(int) % 10, axis=0, return_counts=True)
    first, second = pairs[counts.argmax()].tolist()
    return (first, second) if first and second and counts.max() > 0.9 * len(units) else None


def _is_planned(counts: np.ndarray) -> bool:
    """Whether the classes have equal or round numbers of points, as chance would seldom give."""
    counts = counts[counts > 0]
    round_number = 5 if len(counts) > 3 else 25
    return bool((counts == counts[0]).all() or (counts % round_number == 0).all())


def _is_simple_random(counts: np.ndarray, strata: Strata) -> bool:
    size = counts.sum()
    shares = strata.hectares / strata.hectares.sum()
    as_few = bdtr(counts, size, shares)
    as_many = bdtr(size - counts, size, 1 - shares)
    return np.minimum(as_few, as_many).min() > _BY_CHANCE / (2 * len(counts))


def _is_ours(points: ReferencePoints, counts: np.ndarray, strata: Strata) -> bool:
    """Whether `cube sample` would spread its points so. The ids tell of rows that were deleted."""
    ids = pd.Series(pd.to_numeric(points.rows["id"], errors="coerce"))
    size = int(ids.max()) if counts.sum() < ids.max() <= 1.1 * counts.sum() else counts.sum()
    return bool((counts <= strata.allocate(size)).all())
