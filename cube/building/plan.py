"""Which scenes each tile needs, and what that will cost. Planning reads no pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import shapely
from pydantic import BaseModel
from rich.console import RenderableType
from rich.filesize import decimal
from shapely.geometry.base import BaseGeometry

from ..common.console import Report, table
from ..common.errors import CubeError
from ..geo.grid import box, in_lon_lat
from ..sensors import SENSORS
from ..sources.scenes.scene import Scene
from ..store.info import describe_grid
from ..store.records import Part
from ..store.store import Store

ORBITS = ("auto", "ascending", "descending", "both")
# Footprints are simplified, so a scene may have pixels a little beyond its own.
FOOTPRINT_MARGIN_DEGREES = 0.02
# Guesses at compressed bytes per 10 m pixel over all bands: 65% of uint16, 85% of float32.
_SOURCE_BYTES = {"s2": 4.75 * 2 * 0.65, "s1": 2 * 4 * 0.85}


class MonthPlan(BaseModel):
    month: str
    sensor: str
    scenes: int
    passes: int
    covered: float
    """The share of the region under some scene's footprint, cloudy or not."""


class BuildPlan(Report):
    cube: str
    crs: str
    shape: tuple[int, int]
    tile: int
    tiles: int
    parts: int
    parts_to_build: int
    orbit: str | None
    months: tuple[MonthPlan, ...]
    bytes_to_fetch: int
    bytes_to_store: int

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.cube}: {describe_grid(self.shape, self.crs)}"
        yield f"Tiles of {self.tile} px: {self.tiles}. Tile-months to build: {self.parts_to_build}."
        if self.orbit:
            yield f"Radar orbits: {self.orbit}"
        yield table(
            ("Month", "Sensor", "Scenes", "Passes", "Covered"),
            (
                (row.month, SENSORS[row.sensor].title, row.scenes, row.passes, f"{row.covered:.1%}")
                for row in self.months
            ),
        )
        fetch, store = decimal(self.bytes_to_fetch), decimal(self.bytes_to_store)
        yield f"Estimated: up to {fetch} to fetch, {store} to store"


def by_month(scenes: Iterable[Scene]) -> dict[tuple[str, str], list[Scene]]:
    groups = defaultdict(list)
    for scene in scenes:
        groups[scene.sensor, scene.month].append(scene)
    return groups


def covered(scenes: Sequence[Scene], outline: BaseGeometry) -> float:
    footprints = shapely.union_all(list({scene.footprint for scene in scenes}))
    return footprints.intersection(outline).area / outline.area


def month_plans(store: Store, scenes: Sequence[Scene], outline: BaseGeometry) -> list[MonthPlan]:
    groups = by_month(scenes)
    return [
        MonthPlan(
            month=month,
            sensor=sensor,
            scenes=len(group := groups[sensor, month]),
            passes=len({scene.pass_id for scene in group}),
            covered=covered(group, outline),
        )
        for month in store.months()
        for sensor in store.manifest.sensors
    ]


def choose_orbit(scenes: Sequence[Scene], outline: BaseGeometry) -> str:
    """One direction if it covers, in every month, what both cover: directions differ in dB."""
    months = by_month(scenes).values()
    together = [covered(group, outline) for group in months]

    def suffices(direction: str) -> bool:
        alone = [covered([s for s in group if s.orbit == direction], outline) for group in months]
        return all(one > 0.995 * both for one, both in zip(alone, together, strict=True))

    directions = list(filter(suffices, ("descending", "ascending")))
    return max(directions, key=lambda d: sum(s.orbit == d for s in scenes), default="both")


def sar_convention(scenes: Sequence[Scene]) -> str:
    """Gamma0 and sigma0 differ by about a decibel, so a model must not be moved between them."""
    name = scenes[0].collection
    if re.search("sigma", name, re.I):
        return "sigma0"
    return "gamma0" if re.search("gamma|rtc", name, re.I) else "unstated"


def assign(
    store: Store, scenes: Sequence[Scene], parts: Sequence[Part]
) -> tuple[dict[Part, list[Scene]], dict[Part, float]]:
    """Each part's scenes, and a guess at the bytes that it fetches."""
    tree = shapely.STRtree([scene.footprint for scene in scenes])
    assigned: dict[Part, list[Scene]] = {part: [] for part in parts}
    fetched = dict.fromkeys(parts, 0.0)
    for tile in {part.tile for part in parts}:
        inside = store.outline.intersection(box(tile))
        ground = in_lon_lat(inside.convex_hull, store.grid)
        near = sorted(tree.query(ground, "dwithin", FOOTPRINT_MARGIN_DEGREES))
        shares = shapely.area(shapely.intersection(tree.geometries[near], ground)) / ground.area
        passes: dict[tuple[Part, str], float] = defaultdict(float)
        for index, share in zip(near, shares, strict=True):
            scene = scenes[index]
            assigned[part := Part(scene.sensor, scene.month, tile)].append(scene)
            passes[part, scene.pass_id] += share
        for (part, _), share in passes.items():
            fetched[part] += min(share, 1) * inside.area * _SOURCE_BYTES[part.sensor]
    return assigned, fetched


def checked_orbit(orbit: str) -> str:
    if (orbit := orbit.strip().lower()) not in ORBITS:
        raise CubeError(f"--orbit must be one of {', '.join(ORBITS)}.")
    return orbit
