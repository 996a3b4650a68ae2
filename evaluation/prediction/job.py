"""Making one map: predicting its tiles, writing its files and publishing them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from ...cube.common.console import note
from ...cube.common.errors import CubeError
from ...cube.common.files import fingerprint
from ...cube.common.outputs import Claim, Draft
from ...cube.common.runner import Runner
from ...cube.common.storage import ObjectStorage
from ...cube.common.stored_files import StoredFile
from ...cube.geo.window import Window
from ...cube.labelling.mask import CroplandMask
from ...cube.periods import Period, season_year
from ...cube.store.store import Store
from ...models.dense.run import DenseRun, run_fingerprint
from ..class_map import ClassMap, Provenance, side_files
from ..quality import DoubtfulLand
from ..training_labels import training_labels
from .engine import Engine
from .products import FinishedLayers, write_rasters
from .runtime import Precision, Runtime, choose_runtime
from .scratch import Scratch
from .stac_item import item_json
from .tiles import FIRST_PROBABILITY, TilePredictor, tile_side

_FROM_THE_CARD = {
    *("model", "labels", "label_fingerprints", "training_years"),
    *("split", "split_fingerprint", "test_splits", "cross_validated"),
}
_TILES_WORTH_COMPILING = 200
# A generous guess at a pixel's bytes in one layer: predicted, compressed, and in the final file.
_BYTES_A_PIXEL_LAYER = 0.7


class Outcome(NamedTuple):
    doubtful: DoubtfulLand | None
    agreement: float | None = None
    """Of a lower precision with float32."""


@dataclass
class PredictionJob:
    store: Store
    periods: tuple[Period, ...]
    engine: Engine
    cropland: CroplandMask | None
    precision: Precision
    runtime: Runtime
    probabilities: bool
    min_pixels: int
    map_gaps: bool
    tile: int | None

    def __post_init__(self) -> None:
        self.tile_settings = {
            "run": run_fingerprint(self.run),
            "imagery": self.store.revision(self.periods),
            "precision": self.precision,
            "probabilities": self.probabilities,
            "map_gaps": self.map_gaps,
        }
        """What predicted tiles depend on. The mask and the mapping unit are applied later."""

    @property
    def run(self) -> DenseRun:
        return self.engine.run

    def provenance(self, out: StoredFile, precision: str | None = None) -> Provenance:
        card = self.run.card
        mask = self.cropland and self.cropland.fingerprint
        return Provenance(
            fingerprint=fingerprint(self.tile_settings, mask, self.min_pixels),
            precision=precision or self.precision,
            periods=tuple(period.name for period in self.periods),
            year=season_year(self.periods),
            last_day=self.store.last_day(self.periods),
            cube=_seen_from(out, self.store.location),
            cube_revision=self.tile_settings["imagery"],
            trained_periods=len(card.periods),
            **card.model_dump(include=_FROM_THE_CARD),
        )

    def make(self, out: StoredFile, claim: Claim, runner: Runner, overwrite: bool) -> Outcome:
        """Predict, write and publish the map."""
        draft = claim.draft(self.tile_settings, overwrite=overwrite)
        layers = FIRST_PROBABILITY + (len(self.run.card.classes) if self.probabilities else 0)
        side = self.tile or tile_side(self.store, self.engine, runner.threads)
        scratch = Scratch.of(draft, self.store.manifest.shape, side, layers)
        scratch = replace(scratch, tiles=frozenset(self._tiles(scratch.side)))
        pending = scratch.pending()
        pixels = min(self.store.outline.area, sum(tile.pixels for tile in pending))
        claim.require_space(pixels * (layers - 1) * _BYTES_A_PIXEL_LAYER)
        with _one_torch_thread(runner):
            chosen = choose_runtime(
                self.engine, self.store, self.periods, self.runtime, self.precision, runner.is_local
            )
            chosen.engine.compile = len(pending) >= _TILES_WORTH_COMPILING
            note(f"Predicting {len(pending)} of {len(scratch.tiles)} tiles.")
            workers_see_scratch = self._predict(chosen.engine, scratch, pending, runner)
        on_workers = runner.is_local or workers_see_scratch
        provenance = self.provenance(out, chosen.precision)
        with Runner(local=True) as here:
            doubtful = self._write(out, draft, scratch, provenance, runner if on_workers else here)
        draft.publish(out.name, remove=[path.name for path in side_files(out).values()])
        return Outcome(doubtful, chosen.agreement)

    def _tiles(self, side: int) -> list[Window]:
        cropland = self.cropland
        tiles = [
            tile for tile in self.store.tiles(side) if not cropland or cropland.read(tile).any()
        ]
        if not tiles:
            raise CubeError("The mask has no cropland in the cube. Check its place and its CRS.")
        return tiles

    def _predict(
        self, engine: Engine, scratch: Scratch, tiles: list[Window], runner: Runner
    ) -> bool:
        """Returns whether the workers are known to reach the scratch."""
        scratch.begin()
        predictor = TilePredictor(self.store, self.periods, engine, scratch.layers, self.map_gaps)
        by_shape = sorted(tiles, key=lambda tile: tile.shape, reverse=True)
        stored_by_workers = bool(tiles) or isinstance(scratch.storage, ObjectStorage)
        for tile, content in runner.map(
            _predict_tile,
            (predictor, scratch),
            by_shape,
            title="Predicting",
            size=lambda tile: tile.pixels,
        ):
            if content is not None:
                scratch.write(tile, content)
                stored_by_workers = False
        return stored_by_workers

    def _write(
        self,
        out: StoredFile,
        draft: Draft,
        scratch: Scratch,
        provenance: Provenance,
        runner: Runner,
    ) -> DoubtfulLand:
        draft.storage.delete_folder("")  # An earlier attempt may have had other options.
        legend = self.run.card.legend
        layers = FinishedLayers(scratch, self.store.lattice, self.min_pixels)
        rasters = write_rasters(
            out.name, draft, layers, self.cropland, self.store, legend, provenance, runner
        )
        beside = side_files(out)
        labels = training_labels(self.run.folder, self.store, provenance)
        if labels is not None:
            table = labels.to_parquet(index=False, compression="zstd")
            draft.storage.put(beside["training"].name, table)
        item = item_json(rasters.files, self.store, self.periods, legend, provenance)
        draft.storage.put(beside["item"].name, item)
        with ClassMap.open(rasters.files["classes"]) as written:
            written.read(Window.square(0, 0, 1))
        return rasters.doubtful


def _predict_tile(shared: tuple[TilePredictor, Scratch], tile: Window) -> bytes | None:
    """Store a tile's layers; or return them, if this worker cannot reach the scratch."""
    predictor, scratch = shared
    content = scratch.compressed(predictor.layers(tile))
    if not scratch.is_visible():
        return content
    scratch.write(tile, content)


def _seen_from(out: StoredFile, cube: str) -> str:
    """The cube's place from a local map's folder, which holds when both are moved."""
    if isinstance(out, Path) and "://" not in cube:
        with suppress(ValueError):  # On Windows, another drive.
            return Path(os.path.relpath(cube, out.resolve().parent)).as_posix()
    return cube


@contextmanager
def _one_torch_thread(runner: Runner) -> Iterator[None]:
    """Each local worker has a core. PyTorch's own threads would only fight over them."""
    threads = torch.get_num_threads()
    if runner.is_local and runner.threads > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
