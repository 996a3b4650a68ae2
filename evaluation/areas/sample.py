"""`cube sample`: a stratified random sample of a map, to be labelled."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from ...cube.common.tables import write_table
from ...cube.geo.projection import LON_LAT
from ..class_map import ClassMap, CodesOption, pixel_centres
from ..result_files import checked_table, has_shapes, map_files
from .design import Strata, marked
from .ground import census, cross_table

LARGEST_SAMPLE = 100_000


class SampleReport(Report):
    out: str
    points: dict[str, int]

    def lines(self) -> Iterator[RenderableType]:
        yield table(("Map class", "Points"), self.points.items())
        yield f"Fill in the `reference` column of {self.out}, for `cube area --reference`."
        yield "Keep the other columns, which say how the points were drawn."


def sample(
    map: str | Path,
    /,
    *,
    size: int,
    out: str | Path,
    seed: int = 42,
    codes: CodesOption | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> SampleReport:
    """Draw a stratified random sample of a map's pixels, to be labelled.

    Parameters
    ----------
    map
        The class map.
    size
        The number of points. They go by area, with a floor for rare classes.
    out
        A .csv, .xlsx, .parquet, .gpkg or .geojson file.
    seed
        The same seed draws the same points.
    codes
        Names for a map that has only numbers, as 1=rice,2=maize,*=other.
    overwrite
        Replace the file at --out, with any labels in it.
    """
    path = checked_table(out, overwrite, map_files(map))
    if not 0 < size <= LARGEST_SAMPLE or seed < 0:
        raise CubeError(f"--size must be from 1 to {LARGEST_SAMPLE:,}, and --seed at least 0.")
    with Runner(workers, scheduler) as runner, ClassMap.open(map, codes) as opened:
        sums = census(opened, opened.read, None, runner).by_tile
        shape = len(opened.tiles()), len(opened.legend)
        hectares = cross_table(sums["tile"], sums["value"], sums["hectares"], shape)
        pixels = cross_table(sums["tile"], sums["value"], sums["pixels"], shape)
        strata = Strata(hectares.sum(0), pixels.sum(0))
        _check_size(size, strata)
        sizes = strata.allocate(size)
        classes, rows, columns = draw(opened, hectares, pixels, sizes, np.random.default_rng(seed))
        lon, lat = pixel_centres(opened.lattice, rows, columns)
        points = {
            "id": np.arange(1, size + 1),
            "lon": marked(lon, strata.check_digits[0], opened),
            "lat": marked(lat, strata.check_digits[1], opened),
            "map_class": np.array(opened.legend.names)[classes],
            "reference": "",
            "stratum_hectares": strata.hectares.round(6)[classes],
        }
    _write_points(pd.DataFrame(points), path)
    counts = dict(zip(opened.legend.names, sizes.tolist(), strict=True))
    return SampleReport(out=str(out), points=counts)


def draw(
    map: ClassMap,
    hectares: np.ndarray,
    pixels: np.ndarray,
    sizes: np.ndarray,
    random: np.random.Generator,
) -> np.ndarray:
    """Classes, rows and columns, shuffled. A pixel's chance follows its ground area.

    `hectares` and `pixels` are shaped (tile, class).
    """
    wanted = np.zeros_like(pixels)
    for label, size in enumerate(sizes):
        while wanted[:, label].sum() < size:  # Again, if a tile ran out of pixels.
            short = size - wanted[:, label].sum()
            room = hectares[:, label] * (wanted[:, label] < pixels[:, label])
            wanted[:, label] += random.multinomial(short, room / room.sum())
            np.minimum(wanted, pixels, out=wanted)
    points = []
    for tile, counts in zip(map.tiles(), wanted, strict=True):
        classes = map.read(tile) if counts.any() else np.empty(0)
        for label in np.flatnonzero(counts):
            places = random.choice(np.flatnonzero(classes == label), counts[label], replace=False)
            rows, columns = np.divmod(places, tile.shape[1])
            points.append([np.full_like(rows, label), rows + tile.top, columns + tile.left])
    return random.permutation(np.concatenate(points, axis=1), axis=1)


def _check_size(size: int, strata: Strata) -> None:
    fewest = 2 * np.count_nonzero(strata.pixels)
    if not fewest <= size <= strata.pixels.sum():
        raise CubeError(
            f"--size must be from {fewest} (two for each class) to the map's "
            f"{strata.pixels.sum():,} pixels."
        )


def _write_points(points: pd.DataFrame, path: Path) -> None:
    if has_shapes(path):
        import geopandas

        shapes = geopandas.points_from_xy(points["lon"], points["lat"], crs=LON_LAT)
        points = geopandas.GeoDataFrame(points, geometry=shapes)
    write_table(points, path)
