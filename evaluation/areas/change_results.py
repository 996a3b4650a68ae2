"""The result of `cube change`, and its tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.common.tables import write_tables
from ..map_and_cube import OUT_OF_DATE
from ..quality import DoubtfulLand
from ..result_files import has_shapes
from ..zones import WHOLE_MAP, Zones
from .results import abridged_table

type Transitions = dict[str, dict[str, float]]
"""Hectares by the earlier class and then the later one. Pairs that do not occur are left out."""


class Change(Report):
    """It counts the land that both maps have. The last four fields are by `earlier` and `later`."""

    classes: tuple[str, ...]
    hectares: Transitions
    zones: dict[str, Transitions]
    changed_hectares: float
    unchanged_hectares: float
    grid: str
    """`earlier` or `later`: the map on whose pixels the two were compared."""
    unmatched_hectares: dict[str, float]
    """Land that the other map leaves unmapped."""
    unmatched_classes: dict[str, list[str]]
    quality: dict[str, DoubtfulLand | None]
    out_of_date: dict[str, bool | None]

    def lines(self) -> Iterator[RenderableType]:
        largest_first = sorted(self.transitions(), key=lambda row: -row[2])
        yield from abridged_table(["From", "To", "Hectares"], map(_rounded, largest_first))
        yield ""
        yield table(["Class", "Earlier ha", "Later ha", "Lost ha", "Gained ha"], self._balances())
        if self.zones:
            yield ""
            columns = ["Zone", "From", "To", "Hectares"]
            yield from abridged_table(columns, map(_rounded, self._zone_rows()), names=3)
        on_both = self.changed_hectares + self.unchanged_hectares
        yield (
            f"Of the {on_both:,.1f} ha on both maps, {self.changed_hectares:,.1f} changed class. "
            "Errors in either map count as change."
        )
        for notes in (self._unmatched_land, self._unmatched_classes, self._doubts):
            yield from notes("earlier")
            yield from notes("later")

    def transitions(self, zone: str | None = None) -> Iterator[tuple[str, str, float]]:
        """The earlier class, the later one and the hectares, of the whole map or of a zone."""
        for earlier, by_later in (self.hectares if zone is None else self.zones[zone]).items():
            for later, hectares in by_later.items():
                yield earlier, later, hectares

    def matrix(self) -> pd.DataFrame:
        """Hectares, with a row for each earlier class and a column for each later one."""
        matrix = pd.DataFrame.from_dict(self.hectares, orient="index")
        return matrix.reindex(index=self.classes, columns=self.classes).fillna(0)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each pair of classes; with zones, for the whole map and then for each zone."""
        rows = [(WHOLE_MAP, *row) for row in self.transitions()]
        rows += self._zone_rows()
        frame = pd.DataFrame(rows, columns=pd.Index(["zone", "from", "to", "hectares"]))
        return frame if self.zones else frame.drop(columns="zone")

    def _zone_rows(self) -> Iterator[tuple[str, str, str, float]]:
        for zone in self.zones:
            yield from ((zone, *row) for row in self.transitions(zone))

    def _balances(self) -> Iterator[list[str]]:
        matrix = self.matrix().to_numpy()
        earlier = matrix.sum(1)
        later = matrix.sum(0)
        columns = np.stack([earlier, later, earlier - np.diag(matrix), later - np.diag(matrix)])
        for name, row in zip(self.classes, columns.T, strict=True):
            yield [name, *(f"{hectares:,.1f}" for hectares in row)]

    def _unmatched_land(self, which: str) -> Iterator[str]:
        if round(self.unmatched_hectares[which], 1):
            hectares = self.unmatched_hectares[which]
            yield f"{hectares:,.1f} ha are on the {which} map only, and are not counted."

    def _unmatched_classes(self, which: str) -> Iterator[str]:
        if self.unmatched_classes[which]:
            yield (
                f"Only the {which} map has {', '.join(self.unmatched_classes[which])}. If the "
                f"other map has another name for one, give that with --{which}-codes."
            )

    def _doubts(self, which: str) -> Iterator[str]:
        quality = self.quality[which]
        if quality and quality.hectares:
            yield f"{which.capitalize()} map. {quality.sentence}"
        if self.out_of_date[which]:
            yield OUT_OF_DATE.replace("The map", f"The {which} map")


def write_change(change: Change, zones: Zones | None, path: Path) -> None:
    """As `to_pandas`, with the matrix on a second sheet. A GeoPackage has only the zones' rows."""
    rows = change.to_pandas()
    if zones and has_shapes(path):
        in_zones = rows.iloc[len(list(change.transitions())) :]
        write_tables({"change": zones.with_shapes(in_zones)}, path)
    else:
        matrix = change.matrix().rename_axis("from \\ to").reset_index()
        write_tables({"change": rows, "matrix": matrix}, path)


def _rounded(row: tuple) -> list[str]:
    *names, hectares = row
    return [*names, f"{hectares:,.1f}" if round(hectares, 1) else "under 0.1"]
