"""Nearest-neighbour warping as an index map, made once and shared by every date and band."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from affine import Affine
from odc.geo.geobox import GeoBox
from shapely.geometry.base import BaseGeometry

from ..common.errors import CubeError
from .projection import apply, moved, reprojected, transformer
from .window import Window

# Positions are exact every 64 pixels and linear in between, which errs by about a centimetre.
_STEP = 64
# A centre that falls on an edge goes to the next pixel, whatever the rounding.
_NUDGE = 1e-6


class Lattice(NamedTuple):
    """An endless grid. Scenes of one UTM zone and resolution all lie on the same one."""

    crs: str
    transform: Affine

    @classmethod
    def of(cls, crs: str, transform: Affine, shape: tuple[int, int]) -> tuple[Lattice, Window]:
        """The lattice of a raster, and the raster's place on it."""
        if transform.b or transform.d:
            return cls(crs, transform), Window.whole(shape)
        left, x_phase = divmod(round(transform.c / transform.a * 1e4), 10_000)
        top, y_phase = divmod(round(transform.f / transform.e * 1e4), 10_000)
        origin = Affine.translation(x_phase / 1e4, y_phase / 1e4)
        lattice = cls(crs, Affine.scale(transform.a, transform.e) @ origin)
        return lattice, Window.whole(shape).shifted(top, left)

    @property
    def grid(self) -> GeoBox:
        """A grid whose first pixel is the lattice's origin."""
        return GeoBox((1, 1), self.transform, self.crs)


class Warp:
    """For each pixel in a window of the target lattice, the source pixel under its centre."""

    def __init__(self, source: Lattice, target: Lattice, window: Window) -> None:
        self.source = source
        self.target = target
        self.window = window
        rotated = any(each.transform.b or each.transform.d for each in (source, target))
        self._separable = source.crs == target.crs and not rotated
        if self._separable:
            relative = ~source.transform @ target.transform
            x = (np.arange(window.left, window.right) + 0.5) * relative.a + relative.c + _NUDGE
            y = (np.arange(window.top, window.bottom) + 0.5) * relative.e + relative.f + _NUDGE
        else:
            x, y = self._control_points()
        self._x = x
        self._y = y
        self.source_window = Window(
            math.floor(y.min()),
            math.floor(x.min()),
            math.floor(y.max()) + 1,
            math.floor(x.max()) + 1,
        )
        """The source pixels to read."""
        self._reached = {self.source_window: window}

    def __call__(self, pixels: np.ndarray, part: Window | None = None) -> np.ndarray:
        """Warp an array that holds `source_window` to the window, or a part. May be a view."""
        return self.onto(part or self.window)(pixels)

    def onto(self, part: Window) -> Callable[[np.ndarray], np.ndarray]:
        """The same as a function, which is faster for several arrays."""
        rows, columns = part.within(self.window)
        if self._separable:
            return partial(pick, rows=self._axes[0][rows], columns=self._axes[1][columns])
        index = self._index[rows, columns].astype(np.intp)
        return lambda pixels: pixels.reshape(-1).take(index, mode="wrap")

    def reached(self, source: Window) -> Window:
        """A part of the window that holds every pixel whose source is in `source`."""
        overlap = source & self.source_window
        if overlap not in self._reached:
            back = overlap
            if overlap.pixels:
                back = Warp(self.target, self.source, overlap).source_window.padded(4)
            self._reached[overlap] = back & self.window
        return self._reached[overlap]

    def to_source(self, shape: BaseGeometry) -> BaseGeometry:
        """A shape in target pixels, in source pixels."""
        on_ground = moved(shape, self.target.transform)
        in_source_crs = reprojected(on_ground, self.target.crs, self.source.crs)
        return moved(in_source_crs, ~self.source.transform)

    @cached_property
    def _axes(self) -> tuple[np.ndarray, np.ndarray]:
        rows = np.floor(self._y) - self.source_window.top
        columns = np.floor(self._x) - self.source_window.left
        return rows.astype(np.intp), columns.astype(np.intp)

    def _control_points(self) -> tuple[np.ndarray, np.ndarray]:
        # They sit on multiples of _STEP, so a pixel's source does not depend on the window.
        top, left, bottom, right = self.window
        rows = np.arange(top // _STEP, (bottom - 1) // _STEP + 2) * _STEP + 0.5
        columns = np.arange(left // _STEP, (right - 1) // _STEP + 2) * _STEP + 0.5
        ground = apply(self.target.transform, *np.meshgrid(columns, rows))
        x, y = transformer(self.target.crs, self.source.crs).transform(*ground)
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            raise CubeError("A source's CRS does not reach the cube's region. Check both CRSs.")
        x, y = apply(~self.source.transform, x, y)
        return x + _NUDGE, y + _NUDGE

    @cached_property
    def _index(self) -> np.ndarray:
        """Each pixel's flat position in `source_window`, interpolated between control points."""
        top, left, _, right = self.window
        cell, offset = np.divmod(np.arange(left, right) - left // _STEP * _STEP, _STEP)

        def along_rows(points: np.ndarray) -> np.ndarray:
            return points[:, cell] + np.diff(points)[:, cell] * (offset / _STEP)

        x = along_rows(self._x) - self.source_window.left
        y = along_rows(self._y) - self.source_window.top
        index = np.empty(self.window.shape, np.int32)
        for row, strip in enumerate(self.window._replace(left=0, right=1).tiles(_STEP)):
            down = (np.arange(strip.top, strip.bottom) % _STEP / _STEP)[:, None]
            out = index[strip.top - top : strip.bottom - top]
            out[:] = y[row] + (y[row + 1] - y[row]) * down
            out *= self.source_window.shape[1]
            out += (x[row] + (x[row + 1] - x[row]) * down).astype(np.int32)
        return index


def pick(pixels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`pixels[rows][:, columns]`, as a view where the indices simply count up."""
    first = rows.min()
    pixels = pixels[first : rows.max() + 1]
    if _counts_up(columns):
        pixels = pixels[:, columns[0] : columns[-1] + 1]
    else:
        pixels = pixels.take(columns, axis=1, mode="clip")
    return pixels if _counts_up(rows) else pixels.take(rows - first, axis=0)


def _counts_up(index: np.ndarray) -> bool:
    return index[-1] - index[0] == len(index) - 1
