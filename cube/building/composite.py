"""The monthly median of one sensor over one window."""

import math
from collections.abc import Sequence

import numpy as np
from shapely.geometry.base import BaseGeometry

from ..geo.grid import box
from ..geo.warp import Lattice
from ..geo.window import Window
from ..scenes.passes import Layer, Passes, warped_passes
from ..scenes.reader import Reader
from ..scenes.scene import Scene
from ..sensors import NODATA, S1, S2, Sensor
from .median import middle_pair

# With more passes than fit in this, a tile is read in strips.
LAYER_BYTES = 400e6
# Large enough to hide Python's overhead, and small enough to sort in the processor's cache.
_SORT_PIXELS = 1 << 18


def composite(
    reader: Reader,
    sensor: Sensor,
    scenes: Sequence[Scene],
    target: Lattice,
    window: Window,
    wanted: BaseGeometry,
) -> tuple[np.ndarray, np.ndarray]:
    """Stored counts shaped (band, y, x), and the number of passes that saw each pixel."""
    values = np.empty((len(sensor.bands), *window.shape), np.int16)
    counts = np.zeros(window.shape, np.uint8)
    whole = Passes(reader, scenes, target, window, wanted)
    pixels = sum(layer.warp.needs.pixels for layer in whole.layers(sensor.bands[0]))
    strips = max(1, math.ceil(pixels * whole.dtype.itemsize / LAYER_BYTES))
    for strip in window.strips(math.ceil(window.shape[0] / strips)):
        passes = Passes(reader, scenes, target, strip, wanted.intersection(box(strip)))
        rows = strip.within(window)
        # Bands of one resolution share their index maps, so they go together.
        for band in sorted(sensor.bands, key=lambda band: band in ("B05", "B11", "B12")):
            _fill_band(passes, sensor, band, values[sensor.bands.index(band)][rows], counts[rows])
    return values, counts


def _fill_band(
    passes: Passes, sensor: Sensor, band: str, values: np.ndarray, counts: np.ndarray
) -> None:
    layers = passes.read(band)
    if not layers:
        values[:] = NODATA
        return
    warp = layers[0].warp
    if any(layer.warp is not warp for layer in layers):
        for part in _sortable_parts(passes.window):
            rows = part.within(passes.window)
            values[rows], seen = _median(list(warped_passes(layers, part).values()), passes, sensor)
            np.maximum(counts[rows], seen, out=counts[rows])
        return
    # On one lattice the median comes first, and only its result is warped or upsampled.
    median, seen = _median_in_place(layers, passes, sensor)
    for part in _sortable_parts(passes.window):
        rows = part.within(passes.window)
        values[rows] = warp(median, part)
        np.maximum(counts[rows], warp(seen, part), out=counts[rows])


def _median_in_place(
    layers: list[Layer], passes: Passes, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    source = Window.whole(layers[0].pixels.shape)
    median = layers[0].pixels.view(np.int16) if sensor is S2 else np.empty(source.shape, np.int16)
    seen = np.empty(source.shape, np.uint8)
    for part in _sortable_parts(source):
        stack = [layer.pixels[part.slices] for layer in layers]
        median[part.slices], seen[part.slices] = _median(stack, passes, sensor)
    return median, seen


def _sortable_parts(window: Window) -> list[Window]:
    return window.strips(max(1, _SORT_PIXELS // window.shape[1]))


def _median(
    stack: list[np.ndarray], passes: Passes, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    lower, upper, seen = middle_pair(stack)
    if sensor is S2:
        mean = upper - ((upper - lower) >> 1)
        if mean.max() > 32767:
            mean = np.minimum(mean, 32767 + passes.bias)
        mean -= passes.bias
        stored = mean.view(np.int16)
    else:
        # Sorting power sorts decibels too, so one logarithm gives the mean of the two in dB.
        with np.errstate(over="ignore"):
            product = (lower * upper).clip(1e-30, 1e30)
        stored = np.rint(np.log(product) * np.float32(5 / math.log(10) / S1.scale)).astype(np.int16)
    if not seen.all():
        np.copyto(stored, NODATA, where=seen == 0)
    return stored, seen
