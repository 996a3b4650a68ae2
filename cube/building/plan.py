"""Which scenes each tile needs, and what that will cost. Planning reads no pixels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import shapely
from pydantic import BaseModel
from rich.console import RenderableType
from rich.filesize import decimal
from shapely.geometry.base import BaseGeometry

from ..common.console import Report, note, table
from ..geo.grid import in_lon_lat, nominal_resolution
from ..periods import Period, PeriodLength
from ..sensors import SENSORS
from ..sources.finding import FOOTPRINT_MARGIN_DEGREES, covered
from ..sources.scenes.scene import Scene
from ..store.info import describe_grid, period_heading
from ..store.records import Part
from ..store.store import Store
from .scene_lists import by_period
from .scene_source import SceneSource
from .writer import CubeWriter

# Guesses at a source pixel's compressed size: 65% of uint16, and 85% of float32.
_SOURCE_BYTES = {"reflectance": 2 * 0.65, "backscatter": 4 * 0.85}
_WHOLLY_COVERED = 0.99
_MOST_VERTICES = 50_000
_SEARCH_CELLS = 256


class PeriodPlan(BaseModel):
    month: str
    period: str
    sensor: str
    scenes: int
    passes: int
    """Acquisitions, each of which may have several scenes."""
    covered: float
    """The share of the region under some scene's footprint, cloudy or not."""


class BuildPlan(Report):
    cube: str
    crs: str
    shape: tuple[int, int]
    resolution: float
    period: PeriodLength
    tile: int
    tiles: int
    parts: int
    parts_to_build: int
    orbit: str | None
    months: tuple[PeriodPlan, ...]
    bytes_to_fetch: int
    bytes_to_store: int

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.cube}: {describe_grid(self.shape, self.crs, self.resolution)}"
        yield f"Tiles of {self.tile} px: {self.tiles}. Composites to build: {self.parts_to_build}."
        if self.orbit:
            yield f"Radar orbits: {self.orbit}"
        yield table(
            (period_heading(self.period), "Sensor", "Scenes", "Acquisitions", "Covered"),
            (
                (
                    row.period,
                    SENSORS[row.sensor].title,
                    row.scenes,
                    row.passes,
                    f"{row.covered:.1%}",
                )
                for row in self.months
            ),
        )
        fetch = decimal(self.bytes_to_fetch)
        yield f"Estimated: up to {fetch} to fetch, {decimal(self.bytes_to_store)} to store"


class Assignment:
    """The scenes that reach each tile of a cube."""

    def __init__(self, writer: CubeWriter, scenes: Sequence[Scene]) -> None:
        store = writer.store
        parts = writer.parts
        self._store = store
        self._pixel_area = nominal_resolution(store.grid) ** 2
        self._scenes: dict[Part, list[Scene]] = {part: [] for part in parts}
        self._shares: dict[Part, dict[str, float]] = {part: defaultdict(float) for part in parts}
        """How much of its tile each acquisition covers."""
        tree = shapely.STRtree([scene.footprint for scene in scenes])
        periods = [Period.containing(scene.day, store.manifest.period) for scene in scenes]
        for tile in {part.tile for part in parts}:
            ground = in_lon_lat(store.region_in(tile).convex_hull, store.grid)
            near = sorted(tree.query(ground, "dwithin", FOOTPRINT_MARGIN_DEGREES))
            areas = shapely.area(shapely.intersection(tree.geometries[near], ground))
            for index, area in zip(near, areas, strict=True):
                scene = scenes[index]
                part = Part(scene.sensor, periods[index], tile)
                self._scenes[part].append(scene)
                self._shares[part][scene.acquisition_id] += area / ground.area

    def sources(self, kept: set[Part], skip_unreadable: bool = False) -> dict[Part, SceneSource]:
        """For every part but those that are kept as they are."""
        return {
            part: SceneSource(scenes, skip_unreadable)
            for part, scenes in self._scenes.items()
            if part not in kept
        }

    def bytes_to_fetch(self, part: Part) -> float:
        """A guess."""
        store = self._store
        sensor = SENSORS[part.sensor]
        square_metres = store.region_in(part.tile).area * self._pixel_area
        bands = [sensor.band(name) for name in store.manifest.bands[part.sensor]]
        pixels = sum(square_metres / band.metres**2 for band in bands)
        acquisitions = sum(min(share, 1) for share in self._shares[part].values())
        return acquisitions * pixels * _SOURCE_BYTES[sensor.quantity]


def search_area(outline: BaseGeometry) -> BaseGeometry:
    """The outline; or, if it is very detailed, the small cells that it touches."""
    if shapely.get_num_coordinates(outline) <= _MOST_VERTICES:
        return outline
    west, south, east, north = outline.bounds
    x = np.linspace(west, east, _SEARCH_CELLS + 1)
    y = np.linspace(south, north, _SEARCH_CELLS + 1)[:, None]
    shapely.prepare(outline)
    touched = shapely.intersects(outline, shapely.box(x[:-1], y[:-1], x[1:], y[1:]))
    # Each row's runs of cells start and stop where it changes.
    rows, columns = np.diff(touched, prepend=False, append=False).nonzero()
    runs = shapely.box(x[columns[::2]], y[rows[::2], 0], x[columns[1::2]], y[rows[::2] + 1, 0])
    return shapely.union_all(runs)


def build_plan(
    writer: CubeWriter,
    scenes: Sequence[Scene],
    kept: set[Part],
    region: BaseGeometry,
) -> BuildPlan:
    """What `--dry-run` prints. `region` is in longitude and latitude."""
    store = writer.store
    assignment = Assignment(writer, scenes)
    sources = assignment.sources(kept)
    todo = writer.outdated(sources)
    groups = by_period(scenes, store.manifest.period)
    rows = []
    for period in store.periods():
        for sensor in store.manifest.sensors:
            own = groups[sensor, period]
            row = PeriodPlan(
                month=period.month,
                period=period.name,
                sensor=sensor,
                scenes=len(own),
                passes=len({scene.acquisition_id for scene in own}),
                covered=covered(own, region),
            )
            rows.append(row)
    return BuildPlan(
        cube=store.location,
        crs=store.manifest.crs,
        shape=store.manifest.shape,
        resolution=nominal_resolution(store.grid),
        period=store.manifest.period,
        tile=store.manifest.tile,
        tiles=len({part.tile for part in writer.parts}),
        parts=len(writer.parts),
        parts_to_build=len(todo),
        orbit=store.manifest.orbit,
        months=tuple(rows),
        bytes_to_fetch=round(sum(map(assignment.bytes_to_fetch, todo))),
        bytes_to_store=round(writer.bytes_to_store(sources, todo)),
    )


def warn_of_gaps(store: Store, scenes: Sequence[Scene], region: BaseGeometry) -> None:
    """Name each month that the catalog does not cover, before any download."""
    groups = by_period(scenes, "month")
    for month in dict.fromkeys(Period.containing(period.start) for period in store.periods()):
        for sensor in store.manifest.sensors:
            own = groups[sensor, month]
            share = covered(own, region)
            if not own:
                note(f"Warning: there is no {SENSORS[sensor].title} scene for {month}.")
            elif share < _WHOLLY_COVERED:
                what = f"{len(own)} {SENSORS[sensor].title} scenes for {month}"
                note(f"Warning: {what} cover {share:.0%} of the region.")
