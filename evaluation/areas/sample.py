"""`cube sample`: a stratified random sample of a map, to be labelled."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.common.errors import CubeError, already_exists
from ...cube.common.runner import Runner
from ...cube.geo.projection import LON_LAT, apply, transformer
from ..class_map import ClassMap
from .ground import Census, census
from .points import VECTORS, write_points

LARGEST_SAMPLE = 100_000
_RARE_CLASS_POINTS = 50


class SampleReport(Report):
    out: str
    points: dict[str, int]

    def lines(self) -> Iterator[RenderableType]:
        yield table(("Map class", "Points"), self.points.items())
        yield f"Fill in the `reference` column of {self.out}, for `cube area --reference`."


def sample(
    map: str | Path,
    /,
    *,
    size: int,
    out: str | Path,
    seed: int = 42,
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
        A .csv, .parquet, .gpkg or .geojson file.
    seed
        The same seed draws the same points.
    overwrite
        Replace the file at --out, with any labels in it.
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".csv", ".parquet", *VECTORS):
        raise CubeError(
            f"--out must end in .csv, .parquet, .gpkg or .geojson, not '{path.suffix}'."
        )
    if path.exists() and not overwrite:
        raise already_exists(out)
    if not 0 < size <= LARGEST_SAMPLE or seed < 0:
        raise CubeError(f"--size must be from 1 to {LARGEST_SAMPLE:,}, and --seed at least 0.")
    with Runner(workers, scheduler) as runner, ClassMap.open(map) as opened:
        counted = census(opened, None, runner)
        sizes = allocate(size, counted.total, np.sum(list(counted.pixels.values()), 0))
        classes, rows, columns = draw(opened, counted, sizes, np.random.default_rng(seed))
    ground = apply(opened.lattice.transform, columns + 0.5, rows + 0.5)
    lon, lat = np.round(transformer(opened.lattice.crs, LON_LAT).transform(*ground), 7)
    names = np.array(opened.legend.names)[classes]
    points = {
        "id": np.arange(1, size + 1),
        "lon": lon,
        "lat": lat,
        "map_class": names,
        "reference": "",
    }
    write_points(pd.DataFrame(points), path)
    return SampleReport(
        out=str(out), points=dict(zip(opened.legend.names, sizes.tolist(), strict=True))
    )


def allocate(size: int, hectares: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Points by area, with a floor so that a rare class's accuracy can be estimated too."""
    strata = np.count_nonzero(pixels)
    if not 2 * strata <= size <= pixels.sum():
        raise CubeError(
            f"--size must be from {2 * strata} (two for each class) to the map's "
            f"{pixels.sum():,} pixels."
        )
    sizes = np.minimum(np.clip(size // (2 * strata), 2, _RARE_CLASS_POINTS), pixels)
    for _ in range(size - sizes.sum()):
        sizes[np.argmax(np.where(sizes < pixels, hectares / (sizes + 0.5), -1))] += 1
    return sizes


def draw(
    map: ClassMap, counted: Census, sizes: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Classes, rows and columns, shuffled. A pixel's chance follows its ground area."""
    tiles = list(counted.hectares)
    hectares, pixels = (
        np.array(list(each.values())) for each in (counted.hectares, counted.pixels)
    )
    wanted = np.zeros_like(pixels)
    for label, size in enumerate(sizes):
        while short := size - wanted[:, label].sum():  # Again, if a tile ran out of pixels.
            room = hectares[:, label] * (wanted[:, label] < pixels[:, label])
            wanted[:, label] += random.multinomial(short, room / room.sum())
            np.minimum(wanted, pixels, out=wanted)
    points = []
    for tile, counts in zip(tiles, wanted, strict=True):
        classes = map.read(tile) if counts.any() else np.empty(0)
        for label in np.flatnonzero(counts):
            places = random.choice(np.flatnonzero(classes == label), counts[label], replace=False)
            rows, columns = np.divmod(places, tile.shape[1])
            points.append([np.full_like(rows, label), rows + tile.top, columns + tile.left])
    return random.permutation(np.concatenate(points, axis=1), axis=1)
