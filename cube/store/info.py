"""`cube info`: what a cube holds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from ..common.console import Report, table
from ..sensors import SENSORS
from .manifest import Coverage, LabelSource, Split
from .records import parts, read_records
from .store import Store

_THIN_COVERAGE = 0.5


class CubeInfo(Report):
    cube: str
    complete: bool
    resume: str
    parts: int
    """Tiles times months times sensors."""
    parts_done: int
    crs: str
    shape: tuple[int, int]
    bounds: tuple[float, ...]
    months: tuple[str, ...]
    sensors: tuple[str, ...]
    sar_convention: str | None
    settings: dict[str, Any]
    coverage: tuple[Coverage, ...]
    labels: dict[str, LabelSource]
    splits: dict[str, Split]

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.cube}: {describe_grid(self.shape, self.crs)}"
        if self.sar_convention:
            yield f"Radar: {self.sar_convention}, {self.settings.get('orbit', 'unknown')} orbits"
        if not self.complete:
            yield f"Unfinished: {self.parts_done} of {self.parts} tile-months are built."
            yield f"To finish it: {self.resume}"
            return
        yield table(
            ("Month", "Sensor", "Scenes", "Observed"),
            (
                (row.month, SENSORS[row.sensor].title, row.scenes, f"{row.observed:.1%}")
                for row in self.coverage
            ),
        )
        for row in self.coverage:
            what = f"{SENSORS[row.sensor].title} in {row.month}"
            if row.observed < _THIN_COVERAGE:
                yield f"Warning: {what} saw {row.observed:.0%} of the region."
            if row.skipped:
                yield f"Warning: {what} lacks unreadable scenes: {', '.join(row.skipped)}."
        for name, source in self.labels.items():
            yield f"Labels '{name}': {sum(source.pixels):,} pixels of {', '.join(source.classes)}"
        for name, split in self.splits.items():
            blocks = ", ".join(f"{count} {subset}" for subset, count in split.blocks.items())
            yield f"Split '{name}': {blocks} blocks of {split.block} px, buffer {split.buffer} px"


def describe_grid(shape: tuple[int, int], crs: str) -> str:
    return f"{shape[1]:,} x {shape[0]:,} pixels in {crs if len(crs) < 20 else 'a custom CRS'}"


def info(cube: str | Path, /) -> CubeInfo:
    """Show a cube's grid, coverage, labels and splits.

    Parameters
    ----------
    cube
        The cube's path or s3:// URL.
    """
    store = Store.open(cube, unfinished=True)
    manifest, total = store.manifest, len(parts(store))
    shared = manifest.model_dump(include=set(CubeInfo.model_fields) - {"months"})
    return CubeInfo(
        **shared,
        months=store.months(),
        cube=store.location,
        parts=total,
        parts_done=total if manifest.complete else len(read_records(store)),
        bounds=tuple(store.grid.boundingbox),
    )
