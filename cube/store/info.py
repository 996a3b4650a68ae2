"""`cube info`: what a cube holds."""

from collections.abc import Iterator
from datetime import date
from typing import Any

from rich.console import RenderableType

from ..common.console import Report, table
from ..geo.grid import ground_pixel_size, nominal_resolution
from ..periods import PeriodLength
from ..sensors import SENSORS
from .checks import require_every_shard
from .manifest import Coverage, LabelSource, Split
from .records import read_records
from .store import CubeLike, Store

_THIN_COVERAGE = 0.5


class CubeInfo(Report):
    cube: str
    complete: bool
    resume: str
    parts: int
    """Tiles times periods times sensors."""
    parts_done: int
    crs: str
    shape: tuple[int, int]
    bounds: tuple[float, ...]
    resolution: float
    """Metres, as the CRS counts them."""
    ground_resolution: tuple[float, float]
    """A pixel's true width and height in metres, at the cube's centre."""
    months: tuple[str, ...]
    period: PeriodLength
    periods: tuple[str, ...]
    open_periods: tuple[str, ...]
    last_day: date | None
    """Of the latest scene."""
    sensors: tuple[str, ...]
    bands: dict[str, tuple[str, ...]]
    sar_convention: str | None
    settings: dict[str, Any]
    revision: str
    coverage: tuple[Coverage, ...]
    labels: dict[str, LabelSource]
    splits: dict[str, Split]

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.cube}: {describe_grid(self.shape, self.crs, self.resolution)}"
        yield f"Bands: {' '.join(band for bands in self.bands.values() for band in bands)}"
        if self.sar_convention:
            yield f"Radar: {self.sar_convention}, {self.settings.get('orbit', 'unknown')} orbits"
        if not self.complete:
            yield f"Unfinished: {self.parts_done} of {self.parts} composites are built."
            yield f"To finish it: {self.resume}"
            return
        yield table(
            (period_heading(self.period), "Sensor", "Scenes", "Observed"),
            (
                (row.period, SENSORS[row.sensor].title, row.scenes, f"{row.observed:.1%}")
                for row in self.coverage
            ),
        )
        yield f"Data up to {self.last_day}."
        if self.open_periods:
            yield f"Still open: {', '.join(self.open_periods)}. Update the cube for later scenes."
        yield from self._warnings()
        for name, source in self.labels.items():
            yield f"Labels '{name}': {sum(source.pixels):,} pixels of {', '.join(source.classes)}"
        for name, split in self.splits.items():
            blocks = ", ".join(f"{count} {subset}" for subset, count in split.blocks.items())
            yield f"Split '{name}': {blocks} blocks of {split.block} px, buffer {split.buffer} px"

    def _warnings(self) -> Iterator[str]:
        """A short period is often clouded, so only a whole month that is thin gets a warning."""
        best: dict[tuple[str, str], float] = {}
        for row in self.coverage:
            title = SENSORS[row.sensor].title
            best[title, row.month] = max(best.get((title, row.month), 0), row.observed)
            if row.skipped:
                skipped = ", ".join(row.skipped)
                yield f"Warning: {title} in {row.period} lacks unreadable scenes: {skipped}."
        at_most = "" if self.period == "month" else "at most "
        for (title, month), share in best.items():
            if share < _THIN_COVERAGE:
                yield f"Warning: {title} in {month} saw {at_most}{share:.0%} of the region."


def describe_grid(shape: tuple[int, int], crs: str, resolution: float) -> str:
    name = crs if len(crs) < 20 else "a custom CRS"
    return f"{shape[1]:,} x {shape[0]:,} pixels of {resolution:g} m in {name}"


def period_heading(length: PeriodLength) -> str:
    return "Month" if length == "month" else "From"


def info(cube: CubeLike, /) -> CubeInfo:
    """Show a cube's grid, coverage, labels and splits.

    Parameters
    ----------
    cube
        The cube's path or URL.
    """
    store = Store.open(cube, unfinished=True)
    manifest = store.manifest
    parts = store.parts()
    periods = store.periods()
    if manifest.complete:
        require_every_shard(store)
    return CubeInfo(
        **manifest.model_dump(include=CubeInfo.model_fields.keys() - {"periods"}),
        cube=store.location,
        parts=len(parts),
        parts_done=len(parts if manifest.complete else read_records(store.files, parts)),
        bounds=tuple(store.grid.boundingbox),
        resolution=nominal_resolution(store.grid),
        ground_resolution=ground_pixel_size(store.grid),
        months=tuple(dict.fromkeys(period.month for period in periods)),
        periods=tuple(period.name for period in periods),
        open_periods=tuple(period.name for period in store.open_periods()),
        last_day=store.last_day() if manifest.complete else None,
        sensors=manifest.sensors,
    )
