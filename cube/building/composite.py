"""The median of one sensor's acquisitions over one window."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain, combinations

import numpy as np
from shapely.geometry.base import BaseGeometry

from ..geo.grid import box, nominal_resolution
from ..geo.warp import Lattice
from ..geo.window import Window
from ..sensors import NODATA, Sensor
from ..sources.scenes.acquisitions import Acquisitions, Layer, warped_acquisitions
from ..sources.scenes.reader import Reader
from ..sources.scenes.scene import Scene
from .median import middle_pair

# With more acquisitions than fit in this, a tile is read in strips.
LAYER_BYTES = 400e6
# Large enough to hide Python's overhead, and small enough to sort in the processor's cache.
_SORT_PIXELS = 1 << 18


def composite(
    reader: Reader,
    sensor: Sensor,
    bands: tuple[str, ...],
    scenes: Sequence[Scene],
    target: Lattice,
    window: Window,
    region: BaseGeometry,
) -> tuple[np.ndarray, np.ndarray]:
    """Stored values shaped (band, y, x), and the number of acquisitions that saw each pixel.

    This thread's next composite overwrites the values.
    """
    values = reader.scratch("composite", (len(bands), *window.shape), np.dtype(np.int16))
    region = region.intersection(box(window.padded(2)))
    counts = np.zeros(window.shape, np.uint8)
    # Bands of one resolution share their index maps, so they go together.
    finest_first = sorted(bands, key=lambda band: sensor.band(band).metres)
    acquisitions_over = partial(
        Acquisitions, reader, scenes, target, overview_metres=nominal_resolution(target.grid)
    )
    whole = acquisitions_over(window)
    pixels = sum(layer.warp.source_window.pixels for layer in whole.layers(finest_first[0]))
    strips = max(1, math.ceil(pixels * whole.dtype.itemsize / LAYER_BYTES))
    for strip in window.strips(math.ceil(window.shape[0] / strips)):
        wanted = region.intersection(box(strip))
        acquisitions = acquisitions_over(strip, wanted, region=region)
        rows = strip.within(window)
        counted: dict[Lattice, np.ndarray] = {}
        for band in finest_first:
            _fill_band(
                acquisitions, sensor, band, values[bands.index(band)][rows], counts[rows], counted
            )
    return values, counts


def _fill_band(
    acquisitions: Acquisitions,
    sensor: Sensor,
    band: str,
    values: np.ndarray,
    counts: np.ndarray,
    counted: dict[Lattice, np.ndarray],
) -> None:
    """`counted` has the last band's counts on each source lattice, which seldom change."""
    layers = acquisitions.read(band)
    # Where lattices meet, each acquisition is warped first, so that it counts once.
    seam = Window.around(
        one.extent & other.extent
        for one, other in combinations(layers, 2)
        if one.warp is not other.warp or one.acquisition_id == other.acquisition_id
    )
    merged = [
        (part, _median(list(warped_acquisitions(layers, part).values()), acquisitions, sensor))
        for part in _sortable_parts(seam)
    ]
    if not any(layer.extent == acquisitions.window for layer in layers):
        values[:] = NODATA

    def put(part: Window, median: np.ndarray, seen: np.ndarray | None) -> None:
        place = part.within(acquisitions.window)
        values[place] = median
        if seen is not None:
            np.maximum(counts[place], seen, out=counts[place])

    # Elsewhere the median comes first, and only its result is warped or upsampled.
    for warp in {layer.warp for layer in layers}:
        own = [layer for layer in layers if layer.warp is warp]
        alone = Window.around(layer.extent for layer in own).without(seam)
        if alone:
            median, seen = _median_on_source(own, acquisitions, sensor)
            known = np.array_equal(seen, counted.get(warp.source, ()))
            counted[warp.source] = seen
            for part in chain.from_iterable(map(_sortable_parts, alone)):
                gather = warp.onto(part)
                put(part, gather(median), None if known else gather(seen))
    for part, result in merged:
        put(part, *result)


def _median_on_source(
    layers: list[Layer], acquisitions: Acquisitions, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    source_window = layers[0].warp.source_window
    valid_window = Window.around(layer.valid_window for layer in layers)
    if sensor.quantity == "reflectance":  # It is 16-bit, so it can take the first layer's place.
        median = layers[0].pixels.view(np.int16)
    else:
        median = np.empty(source_window.shape, np.int16)
    seen = np.zeros(source_window.shape, np.uint8)
    for part in _sortable_parts(valid_window):
        place = part.within(source_window)
        stack = [layer.pixels[place] for layer in layers]
        median[place], seen[place] = _median(stack, acquisitions, sensor)
    for part in source_window.without(valid_window):
        median[part.within(source_window)] = NODATA
    return median, seen


def _sortable_parts(window: Window) -> list[Window]:
    return window.strips(max(1, _SORT_PIXELS // window.shape[1])) if window.pixels else []


def _median(
    stack: list[np.ndarray], acquisitions: Acquisitions, sensor: Sensor
) -> tuple[np.ndarray, np.ndarray]:
    lower, upper, seen = middle_pair(stack)
    if sensor.quantity == "reflectance":
        mean = upper - ((upper - lower) >> 1)
        if mean.max() > 32767:
            mean = np.minimum(mean, 32767 + acquisitions.bias)
        mean -= acquisitions.bias
        stored = mean.view(np.int16)
    else:
        # Sorting power sorts decibels too, so one logarithm gives the mean of the two in dB.
        with np.errstate(over="ignore"):
            product = (lower * upper).clip(1e-30, 1e30)
        counts_per_log = np.float32(5 / math.log(10) / sensor.scale)
        stored = np.rint(np.log(product) * counts_per_log).astype(np.int16)
    if not seen.all():
        np.copyto(stored, NODATA, where=seen == 0)
    return stored, seen
