"""Maps from a trained network whose inputs or gate are changed (MAOSTFNet's section 3.7)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import rasterio
import torch
from safetensors.torch import save

from ....cube.common.errors import CubeError
from ....cube.common.files import staged
from ....cube.sensors import NODATA
from ....cube.store.store import Store
from ....evaluation.class_map import ClassMap
from ....evaluation.prediction.runtimes import Engine
from ....evaluation.prediction.tiles import TilePredictor
from ....models import DenseRun
from ....models.dense.maostfnet import GatedFusion

Perturbation = Literal[
    "remove-month",
    "permute-months",
    "mask-optical",
    "mask-sar",
    "permute-optical",
    "permute-sar",
    "fix-gate",
]
_TILE = 512


@dataclass
class Perturbed:
    """An engine that changes its counts, shaped (batch, time, band, y, x), before it reads them."""

    engine: Engine
    months: tuple[int, ...]
    """Of the counts that arrive. The engine may read fewer."""
    kind: Perturbation

    @property
    def card(self) -> Any:
        return self.engine.card

    def __call__(self, optical: np.ndarray, sar: np.ndarray) -> np.ndarray:
        random, counts = np.random.default_rng(self.card.seed), {"optical": optical, "sar": sar}
        action, _, target = self.kind.partition("-")
        times = np.array([self.months.index(month) for month in self.engine.months])
        if self.kind == "permute-months":
            cycle = random.permutation(times)  # One cycle, so that no month keeps its place.
            times[cycle] = np.roll(cycle, 1)
        elif action == "mask":
            counts[target] = np.full_like(counts[target], NODATA)
        elif action == "permute":
            pixels = counts[target].reshape(*counts[target].shape[:3], -1)
            counts[target] = random.permutation(pixels, axis=-1).reshape(counts[target].shape)
        return self.engine(*(each[:, times] for each in counts.values()))


def write_perturbed(
    run: DenseRun, store: Store, kind: Perturbation, month: int | None, plain: Path, out: Path
) -> None:
    """It covers the same pixels as the plain map, so that both are scored on one reference."""
    if kind == "fix-gate":
        _fix_gate(run)
    network = run.network
    with ClassMap.open(plain) as source, staged(out) as draft:
        assert source.provenance
        months, raster = source.provenance.months, source.raster
        numbers = tuple(int(each[5:]) for each in months)
        kept = tuple(each for each in numbers if kind != "remove-month" or each != month)
        weights = save({name: each.contiguous() for name, each in network.state_dict().items()})
        engine: Any = Perturbed(Engine(run.card, weights, kept), numbers, kind)
        geometry = network.stride, network.halo, network.window
        predictor = TilePredictor(store, months, engine, *geometry, False)
        with rasterio.open(draft, "w", **raster.profile) as file:
            file.update_tags(**raster.tags())
            file.update_tags(1, **raster.tags(1))
            for tile in store.tiles(_TILE):
                window = (tile.top, tile.bottom), (tile.left, tile.right)
                file.write(predictor(tile)[0], 1, window=window)


def _fix_gate(run: DenseRun) -> None:
    """A gate whose weights are all zero is one half everywhere."""
    gates = [each for each in run.network.modules() if isinstance(each, GatedFusion)]
    if not gates:
        raise CubeError("This network has no gate to fix. Leave out `perturb` or `fusion`.")
    for parameter in gates[0].parameters():
        torch.nn.init.zeros_(parameter)
