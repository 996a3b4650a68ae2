"""Maps from a trained network whose inputs or gate are changed (MAOSTFNet's section 3.7)."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import rasterio
import torch

from ....cube.common.errors import CubeError
from ....cube.common.files import staged
from ....cube.legend import NO_LABEL
from ....cube.periods import Period
from ....cube.sensors import NODATA, SENSORS
from ....cube.store.store import Store
from ....evaluation.class_map import ClassMap
from ....evaluation.prediction.compatibility import served_periods
from ....evaluation.prediction.engine import Counts, Engine, Verdict
from ....evaluation.prediction.tiles import CLASS, TilePredictor
from ....models import DenseRun
from ....models.dense.maostfnet import GatedFusion
from .months import Month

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
class PerturbedEngine(Engine):
    """It changes its counts, shaped (batch, time, band, y, x), before it reads them."""

    kind: Perturbation = "fix-gate"
    kept: tuple[int, ...] = ()
    """Where the periods that the network gets lie among those of the counts."""

    def __call__(self, counts: Counts) -> Verdict:
        random = np.random.default_rng(self.run.card.seed)
        by_name = dict(zip((sensor.variable for sensor in SENSORS.values()), counts, strict=True))
        action, _, target = self.kind.partition("-")
        order = np.array(self.kept)
        if self.kind == "permute-months":
            cycle = random.permutation(order)  # One cycle, so that no period keeps its place.
            order[cycle] = np.roll(cycle, 1)
        elif action == "mask":
            by_name[target] = np.full_like(by_name[target], NODATA)
        elif action == "permute":
            shape = by_name[target].shape
            pixels = by_name[target].reshape(*shape[:3], -1)
            by_name[target] = random.permutation(pixels, axis=-1).reshape(shape)
        return super().__call__([each[:, order] for each in by_name.values()])


def write_perturbed(
    run: DenseRun,
    store: Store,
    kind: Perturbation,
    month: Month | None,
    plain: Path,
    out: Path,
    device: str | None = None,
) -> None:
    """It covers the same pixels as the plain map, so that both are scored on one reference."""
    if kind == "fix-gate":
        _fix_gate(run)
    with ClassMap.open(plain) as source, staged(out) as draft:
        assert source.provenance
        months = [Period.named(name).month for name in source.provenance.periods]
        served = served_periods(run.card, store, months)
        removed = store.periods(month) if kind == "remove-month" else ()
        kept = tuple(at for at, period in enumerate(served.periods) if period not in removed)
        times = tuple(served.times[at] for at in kept)
        engine = PerturbedEngine(run, times, device, kind=kind, kept=kept)
        predictor = TilePredictor(store, served.periods, engine, map_gaps=True)
        with rasterio.open(draft, "w", **source.raster.profile | {"driver": "GTiff"}) as file:
            file.update_tags(**source.raster.tags())
            file.update_tags(1, **source.raster.tags(1))
            for tile in store.tiles(_TILE):
                window = (tile.top, tile.bottom), (tile.left, tile.right)
                file.write(predictor.layers(tile)[CLASS], 1, window=window)
        _check_coverage(draft, source, store)


def _check_coverage(path: Path, plain: ClassMap, store: Store) -> None:
    """GDAL says nothing when a full disk cuts a file short."""
    with ClassMap.open(path) as written:
        for tile in store.tiles(_TILE):
            if not np.array_equal(written.read(tile) == NO_LABEL, plain.read(tile) == NO_LABEL):
                raise CubeError(f"Cannot write {path}. Check the folder's free space.")


def _fix_gate(run: DenseRun) -> None:
    """A gate whose weights are all zero is one half everywhere."""
    gates = [each for each in run.network.modules() if isinstance(each, GatedFusion)]
    if not gates:
        raise CubeError("This network has no gate to fix. Leave out `perturb` or `fusion`.")
    for parameter in gates[0].parameters():
        torch.nn.init.zeros_(parameter)
