"""`cube change`: the hectares from each class to each between two maps."""

from pathlib import Path
from typing import Any

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.files import Inputs, check_output
from ...cube.common.runner import Runner
from ...cube.geo.cog import Contents, write_cog
from ...cube.geo.grid import box, in_lon_lat, in_pixels
from ...cube.geo.parcel_pixels import window_around
from ...cube.geo.projection import LON_LAT
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL, Legend
from ..class_map import TILE, ClassMap, CodesOption
from ..map_and_cube import map_year
from ..result_files import checked_table, map_files
from ..row_spans import paired
from ..zones import Zones
from .change_results import Change, Transitions, write_change
from .ground import census, pixel_metres
from .measure import measure

_RASTER_SUFFIXES = (".tif", ".tiff")
_UNCHANGED_COLOUR = "#eeeeee"
_CLEARLY_FINER = 0.9


def change(
    earlier: str | Path,
    later: str | Path,
    /,
    *,
    zones: str | Path | None = None,
    column: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    earlier_codes: CodesOption | None = None,
    later_codes: CodesOption | None = None,
    out: str | Path | None = None,
    raster: str | Path | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Change:
    """Report the hectares from each class to each between two maps. Classes match by name.

    Parameters
    ----------
    earlier
        The earlier class map.
    later
        The later one. Its grid may differ.
    zones
        A vector file of zones, each to be measured too.
    column
        The column that names the zones. Features of one name make one zone.
    earlier_codes
        Names for the earlier map's numbers or classes, as 1=rice,2=maize or corn=maize.
    later_codes
        The same for the later map.
    out
        A .csv, .xlsx or, with --zones, .gpkg file for the hectares; or a .tif file, as --raster.
    raster
        A .tif file for a map of the change.
    overwrite
        Replace the files at --out and --raster.
    """
    inputs = [*map_files(earlier, later), zones]
    if out and not raster and Path(out).suffix.lower() in _RASTER_SUFFIXES:
        raster_path = _checked_raster(out, overwrite, inputs, "--out")
        table_path = None
    else:
        raster_path = _checked_raster(raster, overwrite, inputs, "--raster") if raster else None
        table_path = checked_table(out, overwrite, inputs, shapes=bool(zones)) if out else None
    named_zones = Zones.read(zones, column, FileOptions(layer, where, encoding))
    with (
        Runner(workers, scheduler) as runner,
        ClassMap.open(earlier, earlier_codes) as first,
        ClassMap.open(later, later_codes) as second,
    ):
        pair = _MapPair(first, second)
        result = _measure(pair, named_zones, runner)
        if raster_path:
            _write_raster(pair, result, raster_path)
    if table_path:
        write_change(result, named_zones, table_path)
    return result


class _MapPair:
    """Two maps in one legend, read on the grid of the finer, or else of the later."""

    def __init__(self, earlier: ClassMap, later: ClassMap) -> None:
        _require_comparable(earlier, later)
        self.maps = {"earlier": earlier, "later": later}
        self.legend = Legend.of([*earlier.legend.names, *later.legend.names])
        is_finer = pixel_metres(earlier) < _CLEARLY_FINER * pixel_metres(later)
        self.finer = "earlier" if is_finer else "later"
        self.base = self.maps[self.finer]
        other = later if is_finer else earlier
        footprints = [in_lon_lat(box(each.whole), each.grid) for each in (self.base, other)]
        shared = in_pixels(footprints[0].intersection(footprints[1]), LON_LAT, self.base.grid)
        window = window_around(np.array([shared])).padded(1) & self.base.whole
        self.tiles = window.tiles(TILE)

    def read(self, tile: Window) -> np.ndarray:
        """Each pixel's earlier and later class, paired."""
        layers = [
            each.legend.translate(each.read_on(self.base.lattice, tile), self.legend)
            for each in self.maps.values()
        ]
        return paired(*layers)


def _require_comparable(earlier: ClassMap, later: ClassMap) -> None:
    if not earlier.overlaps(later.grid):
        raise CubeError(
            f"{earlier.path} and {later.path} do not overlap. Give two maps of the same place."
        )
    if not set(earlier.legend.names) & set(later.legend.names):
        raise CubeError(
            f"{earlier.path} ({', '.join(earlier.legend.names)}) and {later.path} "
            f"({', '.join(later.legend.names)}) share no class name. Name their classes alike with "
            "--earlier-codes or --later-codes."
        )
    years = [map_year(each.provenance) for each in (earlier, later) if each.provenance]
    if years != sorted(years):
        raise CubeError(
            f"{earlier.path} is of {years[0]}, and {later.path} of {years[1]}. Give the earlier "
            "map first."
        )


def _measure(pair: _MapPair, zones: Zones | None, runner: Runner) -> Change:
    shapes = zones.on(pair.base.lattice, pair.base.whole) if zones else None
    counted = census(pair.base, pair.read, shapes, runner, pair.tiles)
    sums = counted.by_tile.groupby("value").sum().reset_index().assign(zone=0)
    (hectares,) = _transitions(sums, 1, pair.legend)
    if not hectares:
        raise CubeError("No land is mapped on both maps. Give two maps of the same place.")
    zone_names = zones.names if zones else []
    by_zone = _transitions(counted.by_zone, len(zone_names), pair.legend)
    on_both = sum(sum(later.values()) for later in hectares.values())
    unchanged = sum(later.get(name, 0) for name, later in hectares.items())
    areas = {which: measure(each, None, None, runner) for which, each in pair.maps.items()}
    shared = set(areas["earlier"].classes) & set(areas["later"].classes)
    return Change(
        classes=pair.legend.names,
        hectares=hectares,
        zones=dict(zip(zone_names, by_zone, strict=True)),
        changed_hectares=on_both - unchanged,
        unchanged_hectares=unchanged,
        grid=pair.finer,
        unmatched_hectares={
            which: max(round(each.mapped_hectares - on_both, 4), 0) for which, each in areas.items()
        },
        unmatched_classes={
            which: [name for name in each.classes if name not in shared]
            for which, each in areas.items()
        },
        quality={which: each.quality for which, each in areas.items()},
        out_of_date={which: each.out_of_date for which, each in areas.items()},
    )


def _transitions(sums: Any, zone_count: int, legend: Legend) -> list[Transitions]:
    found: list[Transitions] = [{} for _ in range(zone_count)]
    for zone, value, hectares in sums[["zone", "value", "hectares"]].itertuples(index=False):
        earlier, later = divmod(value, 256)
        if NO_LABEL not in (earlier, later):
            found[zone].setdefault(legend.names[earlier], {})[legend.names[later]] = hectares
    return found


def _checked_raster(path: str | Path, overwrite: bool, inputs: Inputs, option: str) -> Path:
    if Path(path).suffix.lower() not in _RASTER_SUFFIXES:
        raise CubeError(f"Cannot write a map to {path}. Give a file name that ends in .tif.")
    return check_output(path, overwrite=overwrite, inputs=inputs, option=option)


def _write_raster(pair: _MapPair, result: Change, path: Path) -> None:
    """Each pair of classes that occurs is a class. Changed land has its later class's colour."""
    legend = pair.legend
    colours = {}
    for each in pair.maps.values():
        colours |= dict(zip(each.legend.names, each.colours, strict=True))
    pairs = [(earlier, later) for earlier, later, _ in result.transitions()]
    dtype = np.dtype(np.uint8 if len(pairs) < NO_LABEL else np.uint16)
    nodata = np.iinfo(dtype).max
    values = np.full((256, 256), nodata, dtype)
    classes = []
    for value, (earlier, later) in enumerate(pairs):
        values[legend.position(earlier), legend.position(later)] = value
        colour = _UNCHANGED_COLOUR if earlier == later else colours[later]
        classes.append((f"{earlier} to {later}", colour))
    contents = Contents(["change"], dtype.name, nodata, classes=classes)
    write_cog(path, pair.base.grid, contents, pair.tiles, lambda t: values.flat[pair.read(t)][None])
