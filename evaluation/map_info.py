"""`cube info` for a class map."""

from collections.abc import Iterator
from pathlib import Path

from pyproj import CRS
from rich.console import RenderableType

from ..cube.common.console import Report, table
from ..cube.periods import describe_periods
from .areas.ground import pixel_metres
from .class_map import ClassMap, Provenance, side_files
from .map_and_cube import OUT_OF_DATE, is_out_of_date, map_periods, map_year


class MapInfo(Report):
    map: str
    crs: str
    shape: tuple[int, int]
    resolution: float
    """In metres on the ground."""
    classes: dict[int, str]
    """By pixel value."""
    provenance: Provenance | None
    """None for a map that was made elsewhere."""
    files: dict[str, str]
    """Those that lie beside it."""
    out_of_date: bool | None

    def lines(self) -> Iterator[RenderableType]:
        yield f"{self.map}: a map of {len(set(self.classes.values()))} classes"
        yield table(("Map", ""), self.facts().items(), names=2)
        yield ""
        yield table(("Value", "Class"), ([str(k), name] for k, name in self.classes.items()), 2)
        if self.files:
            yield f"Beside it: {', '.join(self.files.values())}"
        if self.out_of_date:
            yield OUT_OF_DATE

    def facts(self) -> dict[str, str]:
        """How the map was made, in words."""
        height, width = self.shape
        facts = {
            "Pixels": f"{width:,} by {height:,}, of {self.resolution:.3g} m",
            "Coordinate system": CRS.from_user_input(self.crs).name,
        }
        made = self.provenance
        if made:
            facts["Season"] = str(map_year(made))
            facts["Imagery"] = describe_periods(map_periods(made))
            facts["Periods"] = str(len(made.periods))
            if made.last_day:
                facts["Last day with data"] = made.last_day.isoformat()
            facts["Model"] = made.model
            facts["Training labels"] = ", ".join(made.labels)
            facts["Scored by"] = (
                "spatial cross-validation"
                if made.cross_validated
                else f"the test blocks of the split '{made.split}'"
            )
        return facts


def describe_map(map: str | Path, /) -> MapInfo:
    """What a class map holds, how it was made, and whether its cube has changed since."""
    with ClassMap.open(map) as opened:
        return map_info(opened)


def map_info(map: ClassMap) -> MapInfo:
    return MapInfo(
        map=str(map.path),
        crs=map.lattice.crs,
        shape=map.raster.shape,
        resolution=round(pixel_metres(map), 2),
        classes={value: map.legend.names[position] for value, position in map.positions.items()},
        provenance=map.provenance,
        files={name: str(path) for name, path in side_files(map.path).items() if path.exists()},
        out_of_date=is_out_of_date(map),
    )
