"""The true ground area of a map's classes."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from pyproj import Geod

from ...cube.common.runner import Runner
from ...cube.geo.projection import LON_LAT, apply, transformer
from ...cube.geo.warp import Lattice
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ..class_map import ClassMap
from ..zones import Zones

_ELLIPSOID = Geod(ellps="WGS84")
# Within this distance a pixel's area changes by about 0.01%.
_UNIFORM_METRES = 640


@dataclass
class Census:
    """Hectares and pixels, each shaped (class,), by tile and by zone."""

    hectares: dict[Window, np.ndarray]
    pixels: dict[Window, np.ndarray]
    zone_hectares: dict[str, np.ndarray]

    @property
    def total(self) -> np.ndarray:
        return np.sum(list(self.hectares.values()), 0)


def pixel_hectares(lattice: Lattice, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """On the ellipsoid, for pixels centred at these coordinates; shaped (rows, columns)."""
    to_lon_lat = transformer(lattice.crs, LON_LAT).transform
    x, y = np.meshgrid(columns, rows)

    def side(dx: float, dy: float) -> tuple[np.ndarray, np.ndarray]:
        start, end = (
            to_lon_lat(*apply(lattice.transform, x + s * dx, y + s * dy)) for s in (-1, 1)
        )
        bearing, _, metres = _ELLIPSOID.inv(*start, *end)
        return np.radians(bearing), metres

    (across, width), (down, height) = side(0.5, 0), side(0, 0.5)
    return width * height * np.abs(np.sin(down - across)) / 1e4


def census(map: ClassMap, zones: Zones | None, runner: Runner) -> Census:
    def load(tile: Window) -> tuple[Window, np.ndarray | None, Zones | None]:
        classes = map.read(tile)
        return tile, classes if classes.min() != NO_LABEL else None, zones and zones.near(tile)

    classes, tiles = len(map.legend), map.tiles()
    found = dict(runner.map(_count, (map.lattice, classes), tiles, title="Measuring", load=load))
    by_zone = defaultdict(lambda: np.zeros(classes))
    for tile in tiles:  # In order, so that sums do not depend on which worker was faster.
        for name, hectares in found[tile][2].items():
            by_zone[name] += hectares
    return Census(
        {tile: found[tile][0] for tile in tiles},
        {tile: found[tile][1] for tile in tiles},
        {name: by_zone[name] for name in (zones.names if zones else ())},
    )


def _count(
    shared: tuple[Lattice, int], job: tuple[Window, np.ndarray | None, Zones | None]
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    (lattice, count), (tile, classes, zones) = shared, job
    if classes is None:
        return np.zeros(count), np.zeros(count, int), {}
    middle = pixel_hectares(lattice, np.array([tile.top]), np.array([tile.left])).item()
    step = int(np.clip(_UNIFORM_METRES / np.sqrt(middle * 1e4), 1, 256))
    edges = [
        np.append(np.arange(a, b, step), b)
        for a, b in ((tile.top, tile.bottom), (tile.left, tile.right))
    ]
    areas = pixel_hectares(lattice, *((each[1:] + each[:-1]) / 2 for each in edges))

    def measure(pixels: np.ndarray, part: Window) -> tuple[np.ndarray, np.ndarray]:
        part = part.shifted(-tile.top, -tile.left)
        cells = np.arange(part.left, part.right) // step * (count + 1)
        hectares, totals = np.zeros(count), np.zeros(count, int)
        for strip in part.tiles(step, 1 << 30):
            keys = cells + np.minimum(pixels[strip.within(part)], count)
            counts = np.bincount(keys.ravel(), minlength=areas.shape[1] * (count + 1))
            counts = counts.reshape(-1, count + 1)[:, :-1]
            hectares += areas[strip.top // step] @ counts
            totals += counts.sum(0)
        return hectares, totals

    by_zone = {}
    for name, part, beyond in zones.masks(tile) if zones else ():
        pixels = classes[part.within(tile)]
        by_zone[name] = measure(
            pixels if beyond is None else np.where(beyond, np.uint8(NO_LABEL), pixels), part
        )[0]
    return *measure(classes, tile), by_zone
