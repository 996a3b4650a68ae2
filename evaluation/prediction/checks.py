"""Making the fast engine, and checking it on the cube before the job starts."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...cube.common.errors import CubeError
from ...cube.geo.window import Window
from ...cube.sampling.index import observed
from ...cube.store.store import Store
from ...models import DenseRun
from .runtimes import Engine, export, quantise

LEAST_INT8_AGREEMENT = 0.99
_LARGEST_DIFFERENCE = 0.02
_INT8_SAMPLES = 24
_SAMPLE_SIDE = 96

Counts = tuple[np.ndarray, np.ndarray]


def fast_engine(
    plain: Engine, run: DenseRun, store: Store, months: Sequence[str], int8: bool
) -> tuple[Engine, float | None]:
    """`plain` with its network exported, and in int8 how well that agrees with float32."""
    side = run.network.window or min(_SAMPLE_SIDE, max(16, min(store.manifest.shape) // 16 * 8))
    wanted = 2 * max(_INT8_SAMPLES, _INT8_SAMPLES * _SAMPLE_SIDE // side) if int8 else 1
    samples = _samples(store, months, side, wanted)
    engine = replace(plain, exported=(exported := export(run, plain.months)))
    if np.abs(engine(*samples[0]) - plain(*samples[0])).max() > _LARGEST_DIFFERENCE:
        raise CubeError("The exported network disagrees with PyTorch. Use --runtime torch.")
    if not int8:
        return engine, None
    if len(samples) < 2:
        raise CubeError("The cube is too small to check int8 on. Use --precision float32.")
    calibration, check = samples[::2], samples[1::2]
    inputs = [engine.inputs(*counts) for counts in calibration]
    quantised = replace(plain, exported=quantise(exported, inputs))
    same = [
        (quantised(*counts).argmax(1) == engine(*counts).argmax(1))[0][
            observed(counts[0][0], counts[1][0])
        ]
        for counts in check
    ]
    agreement = float(np.concatenate(same).mean())
    if agreement < LEAST_INT8_AGREEMENT:
        raise CubeError(
            f"In int8 this network agrees with float32 on {agreement:.2%} of pixels, and "
            f"{LEAST_INT8_AGREEMENT:.0%} is required. Use --precision float32."
        )
    return quantised, agreement


def _samples(store: Store, months: Sequence[str], side: int, wanted: int) -> list[Counts]:
    """Batches of one window each, with imagery, spread over the region and not overlapping."""
    rows, columns = (-(-size // side) for size in store.manifest.shape)
    samples = []
    for number in np.random.default_rng(0).permutation(rows * columns):
        row, column = divmod(int(number), columns)
        optical, sar = store.counts(Window.square(row * side, column * side, side), months)
        if observed(optical, sar).any():
            samples.append((optical[None], sar[None]))
        if len(samples) == wanted:
            break
    if not samples:
        raise CubeError("The cube has no imagery in these months. See `cube info`.")
    return samples
