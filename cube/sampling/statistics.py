"""Statistics of a cube's values, from a bounded sample of its chunks."""

from collections.abc import Sequence

import numpy as np

from ..common.runner import Runner
from ..features import physical
from ..geo.window import Window
from ..periods import Period
from ..physics import Radiometry
from ..sensors import SENSORS
from ..store.manifest import CHUNK
from ..store.schema import TRAIN
from ..store.store import Store
from .cache import cached_arrays
from .index import PatchIndex
from .labelled import LabelledCube

_SMALLEST_DEVIATION = 1e-6
_IMAGES_SAMPLED = 1024
_FEWEST_CHUNKS = 48
_RADIOMETRY_IMAGES = 24
_RADIOMETRY_STEP = 4


def training_moments(cube: LabelledCube, index: PatchIndex, runner: Runner) -> np.ndarray:
    """The count, sum and sum of squares of finite training values, each (time, channel).

    They come from chunks with training labels: all, or a random sample in a large cube.
    """
    subset = TRAIN if index.class_pixels[TRAIN].any() else None

    def derive() -> dict[str, np.ndarray]:
        corners, _ = index.patches(subset, CHUNK)
        most = max(_FEWEST_CHUNKS, _IMAGES_SAMPLED // len(cube.periods))
        chosen = np.random.default_rng(0).permutation(corners)[:most].tolist()
        chunks = [Window.square(top, left, CHUNK) for top, left in chosen]
        found = dict(runner.map(_chunk_moments, (cube, subset), chunks, title="Sampling imagery"))
        moments = np.zeros((3, len(cube.periods), len(cube.feature_set.channels)))
        return {"moments": sum((found[chunk] for chunk in chunks), moments)}

    features = cube.feature_set.channels, cube.feature_set.sar_ratio, cube.sensors
    inputs = cube.store.revision(cube.periods), cube.periods, features, cube.labels_identity
    return cached_arrays(cube.store, "moments", inputs, derive)["moments"]


def normalisation(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means and standard deviations: 1 for a constant channel, and 0 for one with no value."""
    count, total, squares = moments
    mean = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - mean**2, 0))
    # Below float32's noise, a channel is constant.
    constant = deviation < np.maximum(_SMALLEST_DEVIATION, 1e-3 * np.abs(mean))
    deviation[constant] = 1
    deviation[count == 0] = 0
    return mean, deviation


def radiometry(store: Store, periods: Sequence[Period], sensors: Sequence[str]) -> Radiometry:
    """From a few chunks, each in another place or period."""
    random = np.random.default_rng(0)
    chunks = store.tiles(CHUNK)
    images = len(chunks) * len(periods)
    values: dict[str, list[np.ndarray]] = {}
    for number in random.choice(images, min(images, _RADIOMETRY_IMAGES), replace=False):
        place, time = divmod(int(number), len(periods))
        every_sensor = store.read_bands(chunks[place], [periods[time]])
        for sensor, counts in zip(SENSORS.values(), every_sensor, strict=True):
            if sensor.name in sensors:
                sample = physical(
                    counts[0, :, ::_RADIOMETRY_STEP, ::_RADIOMETRY_STEP], sensor.scale
                )
                for band, plane in zip(store.manifest.bands[sensor.name], sample, strict=True):
                    values.setdefault(band, []).append(plane.ravel())
    return Radiometry.of({band: np.concatenate(parts) for band, parts in values.items()})


def _chunk_moments(shared: tuple[LabelledCube, int | None], chunk: Window) -> np.ndarray:
    cube, subset = shared
    channels = len(cube.feature_set.channels)
    left_out = False if subset is None else cube.subsets(chunk).ravel() != subset
    moments = np.zeros((3, len(cube.periods), channels))
    for time, counts in enumerate(zip(*cube.read_bands(chunk), strict=True)):
        values = cube.feature_set(*counts).reshape(channels, -1)
        unused = np.isnan(values) | left_out
        np.copyto(values, 0, where=unused)
        used = [values.shape[1] - np.count_nonzero(channel) for channel in unused]
        moments[:, time] = used, values.sum(1), np.square(values).sum(1)
    return moments
