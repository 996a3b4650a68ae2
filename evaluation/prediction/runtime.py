"""Choosing what runs the network and at what precision, by trying it on samples of the cube."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Literal

import numpy as np

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.geo.window import Window
from ...cube.periods import Period
from ...cube.store.store import Store
from ...models.device import has_bfloat16
from .engine import Counts, Engine
from .exporting import quantise
from .stages import export_stages
from .tiles import observed_pixels, works_in_pieces

Precision = Literal["auto", "float32", "bfloat16", "int8"]
Runtime = Literal["auto", "openvino", "torch"]

LEAST_AGREEMENT = {"bfloat16": 0.999, "int8": 0.99}
"""With float32, as a share of pixels."""
_LARGEST_DIFFERENCE = 0.02
_SAMPLE_SIDE = 96
_SAMPLED_PIXELS = {"bfloat16": 8 * _SAMPLE_SIDE**2, "int8": 24 * _SAMPLE_SIDE**2}
# Exporting takes seconds, which fewer pixels do not earn back.
_LIGHT_PIXELS_WORTH_EXPORTING = 3e6
_HEAVY_PIXELS_WORTH_EXPORTING = 1.5e6


@dataclass(frozen=True)
class ChosenRuntime:
    engine: Engine
    precision: str = "float32"
    agreement: float | None = None
    """With float32, on a sample, where the precision is lower."""


def choose_runtime(
    plain: Engine,
    store: Store,
    periods: Sequence[Period],
    runtime: Runtime,
    precision: Precision,
    is_local: bool,
) -> ChosenRuntime:
    """The fastest engine that gives the map of `plain`. A cluster's workers may have CPUs."""
    if precision == "int8":
        plain = replace(plain, device_name="cpu")
    if plain.on_accelerator and (is_local or plain.device_name):
        return ChosenRuntime(plain, "mixed" if plain.device.type == "cuda" else "float32")
    # Every check is made on this computer's CPU, whatever else it has.
    engine = replace(plain, device_name="cpu")
    samples = _Samples(engine, store, periods)
    # A light network spends its time moving values, so it gains nothing from bfloat16.
    if precision == "auto" and works_in_pieces(engine):
        precision = "float32"
    if _should_export(engine, store, runtime, precision):
        required = runtime == "openvino" or precision == "int8"
        engine = _exported(engine, samples, precision == "float32", required)
    chosen = ChosenRuntime(engine)
    if precision == "int8":
        chosen = _in_int8(engine, samples)
    elif precision == "bfloat16":
        chosen = _in_bfloat16(engine, samples)
    elif precision == "auto" and engine.exported and has_bfloat16(engine.device):
        try:
            chosen = _in_bfloat16(engine, samples)
        except _Disagrees:
            chosen = ChosenRuntime(engine)
    return replace(chosen, engine=replace(chosen.engine, device_name=plain.device_name))


class _Disagrees(CubeError):
    """A lower precision would change too much of the map."""


class _Samples:
    """Batches of one window each, with imagery, spread over the region and not overlapping."""

    def __init__(self, engine: Engine, store: Store, periods: Sequence[Period]) -> None:
        self._engine = engine
        self._store = store
        self._periods = periods
        stride = engine.run.network.stride
        side = min(_SAMPLE_SIDE, max(16, min(store.manifest.shape) // 16 * 8))
        self._side = engine.run.network.window or max(2, side // stride) * stride

    def take(self, pixels: int) -> list[Counts]:
        count = -(-pixels // self._side**2)
        samples = list(islice(self._all(), count))
        if not samples:
            raise CubeError("The cube has no imagery in these months. See `cube info`.")
        return samples

    def _all(self) -> Iterator[Counts]:
        rows, columns = (-(-size // self._side) for size in self._store.manifest.shape)
        for number in np.random.default_rng(0).permutation(rows * columns):
            row, column = divmod(int(number), columns)
            window = Window.square(row * self._side, column * self._side, self._side)
            counts = self._store.read_bands(window, self._periods, self._engine.run.card.bands)
            if observed_pixels(self._engine, counts).any():
                yield [each[None] for each in counts]


def _should_export(engine: Engine, store: Store, runtime: Runtime, precision: Precision) -> bool:
    asked = runtime == "openvino" or precision == "int8"
    if not engine.run.network.exportable:
        if asked:
            raise CubeError(
                f"{engine.run.card.model} does not run in OpenVINO or in int8. "
                "Leave out --runtime and --precision."
            )
        return False
    is_light = works_in_pieces(engine)
    enough = _LIGHT_PIXELS_WORTH_EXPORTING if is_light else _HEAVY_PIXELS_WORTH_EXPORTING
    return asked or (runtime == "auto" and store.outline.area >= enough)


def _exported(plain: Engine, samples: _Samples, split_network: bool, required: bool) -> Engine:
    """`plain` in OpenVINO; or as it is, if that fails and was not asked for."""
    (sample,) = samples.take(1)
    expected = plain(sample).probabilities.copy()
    try:
        engine = replace(plain, exported=export_stages(plain.run, plain.times, split_network))
        if np.abs(engine(sample).probabilities - expected).max() <= _LARGEST_DIFFERENCE:
            return engine
        cause = "its results differ from PyTorch's"
    except Exception as error:  # Exporters raise errors of many types.
        cause = str(error).strip().partition("\n")[0][:200]
    if required:
        raise CubeError(f"OpenVINO cannot run this network ({cause}). Use --runtime torch.")
    note(f"Going on in PyTorch, because OpenVINO cannot run this network ({cause}).")
    return plain


def _in_bfloat16(engine: Engine, samples: _Samples) -> ChosenRuntime:
    if not has_bfloat16(engine.device):
        raise CubeError("This processor has no bfloat16. Use --precision auto.")
    check = samples.take(_SAMPLED_PIXELS["bfloat16"])
    return _checked(replace(engine, bfloat16=True), engine, check, "bfloat16")


def _in_int8(engine: Engine, samples: _Samples) -> ChosenRuntime:
    assert engine.exported
    taken = samples.take(2 * _SAMPLED_PIXELS["int8"])
    if len(taken) < 2:
        raise CubeError("The cube is too small to check int8 on. Use --precision float32.")
    calibration = [engine.inputs(counts).copy() for counts in taken[::2]]
    quantised = engine.exported._replace(network=quantise(engine.exported.network, calibration))
    return _checked(replace(engine, exported=quantised), engine, taken[1::2], "int8")


def _checked(lower: Engine, full: Engine, samples: list[Counts], precision: str) -> ChosenRuntime:
    agreeing = []
    for counts in samples:
        same = lower(counts).probabilities.argmax(1) == full(counts).probabilities.argmax(1)
        agreeing.append(same[0][observed_pixels(full, [each[0] for each in counts])])
    agreement = float(np.concatenate(agreeing).mean())
    if agreement < LEAST_AGREEMENT[precision]:
        raise _Disagrees(
            f"In {precision} this network agrees with float32 on {agreement:.2%} of pixels, and "
            f"{LEAST_AGREEMENT[precision]:.1%} is required. Use --precision float32."
        )
    return ChosenRuntime(lower, precision, agreement)
