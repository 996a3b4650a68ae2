"""The result of `cube area`, and its tables."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd
from pydantic import BaseModel
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.common.tables import write_table
from ..map_and_cube import OUT_OF_DATE
from ..quality import DoubtfulLand
from ..result_files import has_shapes
from ..zones import WHOLE_MAP, Zones
from .estimators import Estimate

_MOST_PRINTED_ROWS = 1000


class ClassArea(BaseModel):
    mapped_hectares: float
    few_observations_hectares: float | None = None
    """The part of the mapped hectares that the quality layer marks so, as is the next."""
    unlike_training_hectares: float | None = None
    adjusted_hectares: Estimate | None = None
    users_accuracy: Estimate | None = None
    producers_accuracy: Estimate | None = None

    @property
    def doubtful_hectares(self) -> float:
        return (self.few_observations_hectares or 0) + (self.unlike_training_hectares or 0)


class Areas(Report):
    classes: dict[str, ClassArea]
    zones: dict[str, dict[str, ClassArea]]
    points: int = 0
    overall_accuracy: Estimate | None = None
    extra_classes: tuple[str, ...] = ()
    """Those that only the reference points have."""
    sample_of_another_map: bool = False
    quality: DoubtfulLand | None = None
    """None if the map has no quality layer."""
    out_of_date: bool | None = None
    """Whether the map's cube has changed since; None if nothing tells."""

    @property
    def mapped_hectares(self) -> float:
        return sum(each.mapped_hectares for each in self.classes.values())

    def tables(self) -> Iterator[RenderableType]:
        """The areas by class, and then by zone, for a terminal."""
        yield self._class_table()
        if self.zones:
            yield ""
            yield from abridged_table(["Zone", "Class", *self._area_columns()], self._zone_rows())

    def lines(self) -> Iterator[RenderableType]:
        yield from self.tables()
        if self.points:
            overall = estimate_text(self.overall_accuracy)
            yield f"Overall accuracy {overall}, from {self.points:,} points."
            yield "Brackets hold 95% intervals."
        else:
            yield "Mapped area includes the map's errors. To adjust for them, see `cube sample`."
        yield from self.sample_notes()
        if self.quality:
            yield self.quality.sentence
        if self.out_of_date:
            yield OUT_OF_DATE

    def _class_table(self) -> RenderableType:
        columns = ["Class", *self._area_columns()]
        if self.points:
            columns += ["User's accuracy", "Producer's accuracy"]
        return table(columns, (self._class_row(name) for name in self.classes))

    def sample_notes(self) -> Iterator[str]:
        """A sentence for each way in which the reference points are unusual."""
        if self.extra_classes:
            yield f"The points have classes that the map lacks: {', '.join(self.extra_classes)}."
        if self.sample_of_another_map:
            yield "The points were drawn from another map, and are weighted as they were drawn."

    def to_pandas(self) -> pd.DataFrame:
        """A row for each class; with zones, for the whole map and then for each zone."""
        rows = []
        for zone, areas in [(WHOLE_MAP, self.classes), *self.zones.items()]:
            for name, area in areas.items():
                rows.append({"zone": zone, "class": name, **_flattened(area)})
        frame = pd.DataFrame(rows)
        return frame if self.zones else frame.drop(columns="zone")

    def _area_columns(self) -> Iterator[str]:
        yield "Mapped ha"
        if self.quality and self.quality.hectares:
            yield "In doubt ha"
        if self.points:
            yield "Adjusted ha"

    def _area_cells(self, area: ClassArea) -> Iterator[str]:
        yield f"{area.mapped_hectares:,.1f}"
        if self.quality and self.quality.hectares:
            yield f"{area.doubtful_hectares:,.1f}"
        if self.points:
            yield estimate_text(area.adjusted_hectares, ",.1f")

    def _class_row(self, name: str) -> list[str]:
        area = self.classes[name]
        row = [name, *self._area_cells(area)]
        if self.points:
            row += [estimate_text(area.users_accuracy), estimate_text(area.producers_accuracy)]
        return row

    def _zone_rows(self) -> Iterator[list[str]]:
        for zone, areas in self.zones.items():
            for name, area in areas.items():
                yield [zone, name, *self._area_cells(area)]


def write_areas(areas: Areas, zones: Zones | None, path: Path) -> None:
    """As `to_pandas`; but a GeoPackage has one feature a zone, with columns for each class."""
    rows = areas.to_pandas()
    if zones and has_shapes(path):
        rows = rows.iloc[len(areas.classes) :].dropna(axis=1, how="all")
        columns = {"zone": zones.names}
        for name, of_class in rows.groupby("class", sort=False):
            for column in rows.columns.drop(["zone", "class"]):
                columns[f"{name} {column}"] = of_class[column].tolist()
        rows = zones.with_shapes(pd.DataFrame(columns))
    write_table(rows, path)


def estimate_text(estimate: Estimate | None, form: str = ".3f") -> str:
    """As `0.912 (0.850 to 0.953)`."""
    if estimate is None:
        return "too few points"
    if math.isnan(estimate.value):
        return "undefined"
    low, high = estimate.interval
    return f"{estimate.value:{form}} ({low:{form}} to {high:{form}})"


def abridged_table(
    columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 2
) -> Iterator[RenderableType]:
    """As many rows as a terminal can usefully show."""
    shown = list(islice(rows, _MOST_PRINTED_ROWS + 1))
    yield table(columns, shown[:_MOST_PRINTED_ROWS], names)
    if len(shown) > _MOST_PRINTED_ROWS:
        yield f"These are the first {_MOST_PRINTED_ROWS:,} rows. --out and --json give them all."


def _flattened(area: ClassArea) -> dict[str, float]:
    cells = {}
    for name, value in vars(area).items():
        if isinstance(value, Estimate):
            cells[name] = value.value
            cells[f"{name}_low"], cells[f"{name}_high"] = value.interval
            cells[f"{name}_standard_error"] = value.standard_error
        elif value is not None:
            cells[name] = value
    return cells
