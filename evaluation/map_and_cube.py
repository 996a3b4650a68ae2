"""Whether a map goes with a cube: the same place, the same season, and the same imagery."""

from ..cube.common.errors import CubeError
from ..cube.common.stored_files import RemoteFile
from ..cube.periods import Period, describe_periods, season_year
from ..cube.store.store import Store
from .class_map import ClassMap, Provenance

OUT_OF_DATE = (
    "The map is out of date: the cube's imagery is not what it was made from. "
    "Run `cube predict` again."
)


def require_same_place(map: ClassMap, store: Store, role: str = "map") -> None:
    if not map.overlaps(store.grid):
        raise CubeError(
            f"The {role} {map.path} lies outside the cube {store.location}. "
            f"Give a {role} and a cube of the same place."
        )


def require_same_season(map: ClassMap, store: Store, role: str = "map") -> None:
    """Crops rotate, so one year's labels say little of another year's map."""
    if not map.provenance:
        return
    mapped = map_periods(map.provenance)
    held = store.periods()
    is_within = held[0].month <= mapped[0].month and mapped[-1].month <= held[-1].month
    if map_year(map.provenance) != store.year and not is_within:
        raise CubeError(
            f"The {role} {map.path} is of the {map_year(map.provenance)} season "
            f"({describe_periods(mapped)}), and the cube and its labels are of {store.year}. "
            "Give the cube of the same season, or compare the two on purpose with --any-season."
        )


def is_out_of_date(map: ClassMap, store: Store | None = None) -> bool | None:
    """Whether the cube's imagery has changed since the map was made; None if nothing tells.

    Without `store`, the cube is looked for where the map says it was: on this computer, or in
    the map's own bucket.
    """
    provenance = map.provenance
    if not (provenance and provenance.cube_revision):
        return None
    store = store or _cube_of(map, provenance)
    if store is None:
        return None
    periods = [period for period in store.periods() if period.name in provenance.periods]
    if len(periods) < len(provenance.periods):
        return None
    return provenance.cube_revision != store.revision(periods)


def map_periods(provenance: Provenance) -> list[Period]:
    """Only their starts and months are right: a map does not record how long they are."""
    return sorted(Period.named(name) for name in provenance.periods)


def map_year(provenance: Provenance) -> int:
    """The year of a map's season, which a map of format 1 shows only by its months."""
    return provenance.year or season_year(map_periods(provenance))


def _cube_of(map: ClassMap, provenance: Provenance) -> Store | None:
    cube = provenance.cube
    is_near = "://" not in cube or (
        isinstance(map.path, RemoteFile) and map.path.shares_bucket(cube)
    )
    if not (cube and is_near):
        return None
    try:
        return Store.open(cube if isinstance(map.path, RemoteFile) else map.path.parent / cube)
    except CubeError, OSError:
        return None
