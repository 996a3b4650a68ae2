"""The report's maps, each with coordinates, a scale and the zones' outlines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from odc.geo.geobox import GeoBox

from ...cube.geo.projection import LON_LAT, apply, moved, transformer
from ...cube.geo.warp import Lattice
from ...cube.geo.window import Window
from ...cube.legend import NO_LABEL
from ...cube.plotting.drawing import ground_aspect, palette
from ..areas.ground import pixel_hectares
from ..class_map import ClassMap
from ..quality import open_quality
from ..scoring.counting import ScoredPixels
from ..scoring.scores import Evaluation
from ..zones import Zones

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_LONGEST_SIDE = 1000
_LARGE_INCHES = 8.8, 6.4
_SMALL_INCHES = 5.2, 4.6
_MARGIN_INCHES = 0.5, 0.5
_TICK_INCHES = 0.75
_MOST_DOTS = 3000
_MOST_OUTLINES = 2000
_MOST_ZONE_NAMES = 40
_LONGEST_ZONE_NAME = 24


@dataclass(frozen=True)
class LabelComparison:
    """A map's scores, and the pixels behind them on their cube's grid."""

    scores: Evaluation
    grid: GeoBox
    pixels: list[ScoredPixels]


def centre_in_degrees(grid: GeoBox) -> tuple[float, float]:
    """Longitude and latitude."""
    height, width = grid.shape.yx
    return transformer(str(grid.crs), LON_LAT).transform(*grid.transform @ (width / 2, height / 2))


def picture_step(shape: tuple[int, int]) -> int:
    """Every how many pixels a picture shows one."""
    return math.ceil(max(shape) / _LONGEST_SIDE)


def thumbnails(map: ClassMap) -> tuple[np.ndarray, np.ndarray | None]:
    """The map's classes and quality, at every so many pixels."""
    step = picture_step(map.raster.shape)
    shape = [math.ceil(size / step) for size in map.raster.shape]
    classes = np.empty(shape, np.uint8)
    quality = np.empty(shape, np.uint8)
    with open_quality(map) as read_quality:
        for tile in map.tiles():
            kept = np.s_[-tile.top % step :: step, -tile.left % step :: step]
            place = Window(*(math.ceil(edge / step) for edge in tile)).slices
            classes[place] = map.read(tile)[kept]
            if read_quality:
                quality[place] = read_quality(tile)[kept]
    return classes, quality if read_quality else None


class MapFrame:
    """Draws layers of one grid alike."""

    def __init__(self, grid: GeoBox, zones: Zones | None) -> None:
        self._grid = grid
        self._whole = Window.whole(grid.shape.yx)
        self._lattice = Lattice(str(grid.crs), grid.transform)
        self._step = picture_step(self._whole.shape)
        self._zones = zones if zones and len(zones.features) <= _MOST_OUTLINES else None

    def draw(self, values: np.ndarray, colours: Sequence[str], large: bool = False) -> Figure:
        """`values` has every so many pixels of the grid, as `thumbnails` gives them."""
        from matplotlib.transforms import Affine2D

        figure, axes = self._frame(large)
        height, width = np.array(values.shape) * self._step
        to_ground = Affine2D(np.array(self._grid.transform).reshape(3, 3))
        axes.imshow(
            palette(colours)[values],
            extent=(0, width, height, 0),
            transform=to_ground + axes.transData,
            interpolation="nearest",
            aspect=axes.get_aspect(),
        )
        return figure

    def draw_pixels(
        self, rows: np.ndarray, columns: np.ndarray, values: np.ndarray, colours: Sequence[str]
    ) -> Figure:
        """Scattered pixels. A few are drawn as dots, since single pixels could not be seen."""
        if len(values) > _MOST_DOTS:
            shape = [math.ceil(size / self._step) for size in self._whole.shape]
            image = np.full(shape, NO_LABEL, np.uint8)
            image[rows // self._step, columns // self._step] = values
            return self.draw(image, colours)
        figure, axes = self._frame(large=False)
        order = np.argsort(values, kind="stable")
        x, y = apply(self._grid.transform, columns[order] + 0.5, rows[order] + 0.5)
        fills = palette(colours)[values[order]] / 255
        outline = 0.3 if len(values) < _MOST_DOTS / 4 else 0
        axes.scatter(x, y, 14, fills, edgecolors="#444444", linewidths=outline)
        return figure

    def _frame(self, large: bool) -> tuple[Figure, Axes]:
        from ...cube.plotting.figure import Picture

        west, south, east, north = self._grid.boundingbox.bbox
        is_geographic = bool(self._grid.crs and self._grid.crs.geographic)
        aspect = ground_aspect(self._grid)
        extent = np.array([east - west, (north - south) * aspect])
        room = np.subtract(_LARGE_INCHES if large else _SMALL_INCHES, _MARGIN_INCHES)
        inches = extent * (room / extent).min()
        width, height = np.maximum(inches, (2.4, 0.5)) + _MARGIN_INCHES
        figure = Picture((width, height))
        axes = figure.subplots()
        axes.set(xlim=(west, east), ylim=(south, north), aspect=aspect, autoscale_on=False)
        self._draw_coordinates(axes, is_geographic, inches)
        self._draw_scale(axes, (east - west) / 4)
        if self._zones:
            self._draw_zones(axes, self._zones, with_names=large)
        return figure, axes

    def _draw_coordinates(self, axes: Axes, is_geographic: bool, inches: np.ndarray) -> None:
        unit = self._grid.crs.units[0].replace("metre", "m") if self._grid.crs else ""
        axes.set_xlabel("Longitude (°)" if is_geographic else f"Easting ({unit})", fontsize=8)
        axes.set_ylabel("Latitude (°)" if is_geographic else f"Northing ({unit})", fontsize=8)
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.tick_params(labelsize=8, colors="#5a6469")
        for axis, length in zip((axes.xaxis, axes.yaxis), inches, strict=True):
            axis.set_ticks(_round_ticks(*axis.get_view_interval(), length))
        for label in axes.get_yticklabels():
            label.set(rotation=90, verticalalignment="center")

    def _draw_scale(self, axes: Axes, longest: float) -> None:
        """A bar of a round length on the ground, at most `longest` in the grid's own unit."""
        from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

        row, column = np.array(self._whole.shape)[:, None] / 2
        square_metres = pixel_hectares(self._lattice, row, column).item() * 1e4
        metres_a_unit = math.sqrt(
            square_metres / abs(self._grid.transform.determinant) / float(axes.get_aspect())
        )
        if not metres_a_unit:
            return
        power = 10 ** math.floor(math.log10(longest * metres_a_unit))
        metres = max(n * power for n in (1, 2, 5) if n * power <= longest * metres_a_unit)
        bar = AnchoredSizeBar(
            axes.transData,
            metres / metres_a_unit,
            f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m",
            "lower left",
            pad=0.35,
            borderpad=0.5,
            sep=3,
            fontproperties={"size": 8},
        )
        bar.size_bar.get_children()[0].set(linewidth=2)
        bar.patch.set(alpha=0.85, linewidth=0)
        axes.add_artist(bar)

    def _draw_zones(self, axes: Axes, zones: Zones, with_names: bool) -> None:
        from matplotlib.collections import LineCollection

        near = zones.on(self._lattice, self._whole).near(self._whole)
        numbers = np.unique(near.zone)
        shapes = np.array([shapely.union_all(near.shapes[near.zone == each]) for each in numbers])
        shapes = moved(shapely.simplify(shapes, self._step / 2), self._grid.transform)
        rings = shapely.get_rings(shapely.get_parts(shapes))
        lines = [shapely.get_coordinates(ring) for ring in rings]
        # A white edge keeps the outline visible on dark classes.
        is_crowded = len(shapes) > _MOST_ZONE_NAMES
        for colour, width in (("#ffffff", 2.2), ("#111111", 0.9)):
            points = width / 3 if is_crowded else width
            outlines = LineCollection(lines, colors=colour, linewidths=points)
            axes.add_collection(outlines, autolim=False)
        if with_names and not is_crowded:
            _name_zones(axes, [zones.names[each] for each in numbers], shapes)


def _round_ticks(low: float, high: float, inches: float) -> list[float]:
    """Along an edge of this length, clear of its corners, where two edges' labels would meet."""
    from matplotlib.ticker import MaxNLocator

    locator = MaxNLocator(max(2, int(inches / _TICK_INCHES)), steps=[1, 2, 2.5, 5, 10])
    margin = (high - low) * _TICK_INCHES / 4 / inches
    return [tick for tick in locator.tick_values(low, high) if low + margin < tick < high - margin]


def _name_zones(axes: Axes, names: list[str], shapes: np.ndarray) -> None:
    """Largest first. A name that would cover another, or leave the map, is left out."""
    labels = []
    for at in np.argsort(-shapely.area(shapes)):
        name = names[at]
        if len(name) > _LONGEST_ZONE_NAME:
            name = f"{name[: _LONGEST_ZONE_NAME - 1]}…"
        x, y = shapely.get_coordinates(shapely.point_on_surface(shapes[at]))[0]
        paper = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1.5}
        labels.append(
            axes.text(x, y, name, size=9, ha="center", va="center", bbox=paper, in_layout=False)
        )
    axes.figure.draw_without_rendering()  # pyright: ignore[reportAttributeAccessIssue]
    placed: list[Any] = []
    for label in labels:
        box = label.get_bbox_patch().get_window_extent().padded(2)
        if box.count_overlaps(placed) or axes.bbox.count_contains(box.corners()) < 4:
            label.remove()
        else:
            placed.append(box)
