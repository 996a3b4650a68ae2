"""`cube predict`: from a run and a cube to a map."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import get_args

import torch
from rich.console import RenderableType

from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError, unknown
from ...cube.common.file_options import FileOptions
from ...cube.common.files import check_output, fingerprint, refuse_input
from ...cube.common.outputs import Claim, Draft, claim_file
from ...cube.common.runner import Runner
from ...cube.common.tables import write_table
from ...cube.geo.window import Window
from ...cube.labelling.mask import CroplandMask, open_mask
from ...cube.periods import Months, Period, describe_periods, season_year
from ...cube.store.manifest import CHUNK
from ...cube.store.origin import CubeLike
from ...cube.store.store import Store
from ...models.dense.run import DenseRun, RunLike, load, run_fingerprint
from ...models.device import choose_device
from ..areas.measure import doubtful_land
from ..class_map import ClassMap, Provenance, side_files
from ..quality import DoubtfulLand
from ..training_labels import training_labels
from .compatibility import served_periods
from .engine import Engine
from .land_rule import require_land_rule
from .products import LARGEST_MAPPING_UNIT, FinishedLayers, write_rasters
from .runtime import Precision, Runtime, choose_runtime
from .scratch import Scratch
from .stac_item import is_up_to_date, write_item
from .tiles import FIRST_PROBABILITY, LARGEST_TILE, TilePredictor, tile_side, works_in_pieces

_TILES_WORTH_COMPILING = 200
# A generous guess at a pixel's bytes in one layer: predicted, compressed, and in the final file.
_BYTES_A_PIXEL_LAYER = 0.7


class MapReport(Report):
    files: dict[str, str]
    classes: tuple[str, ...]
    months: tuple[str, ...]
    periods: tuple[str, ...]
    last_day: date
    """The last day from which the map has data."""
    open_periods: tuple[str, ...]
    """Those that had not ended when the cube was built."""
    quality: DoubtfulLand | None
    precision: str
    int8_agreement: float | None = None

    def lines(self) -> Iterator[RenderableType]:
        if self.int8_agreement is not None:
            yield f"int8 agrees with float32 on {self.int8_agreement:.2%} of sampled pixels."
        months = describe_periods([Period.named(month) for month in self.months])
        yield f"{self.files['classes']}: {', '.join(self.classes)}, from {months}"
        yield f"It has data up to {self.last_day}."
        if self.open_periods:
            yield f"Still open, so more scenes will come: {', '.join(self.open_periods)}."
        if self.quality:
            yield self.quality.sentence
        beside = (path for name, path in self.files.items() if name != "classes")
        yield f"Beside it: {', '.join(beside)}"


def predict(
    run: RunLike,
    cube: CubeLike,
    /,
    *,
    out: str | Path,
    months: Months | None = None,
    precision: Precision = "auto",
    mask: str | Path | None = None,
    all_land: bool = False,
    probabilities: bool = False,
    min_pixels: int = 1,
    model: str | None = None,
    device: str | None = None,
    runtime: Runtime = "auto",
    tile: int | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MapReport:
    """Map a cube with a trained model. Running it again resumes.

    Parameters
    ----------
    run
        The folder that `cube train` wrote.
    cube
        The cube's path or URL. It may be of another year or region.
    out
        The class map, a .tif file. Its confidence, quality and STAC item go beside it.
    months
        Map from these of the run's months alone.
    precision
        auto takes bfloat16 where the processor has it and 99.9% of sampled pixels agree with
        float32. int8 is refused below 99%.
    mask
        Cropland, as polygons or a raster's positive pixels. Other land is left unmapped.
    all_land
        Map every pixel, although the run has no `other` class.
    probabilities
        Also write every class's probability.
    min_pixels
        The minimum mapping unit: smaller patches join their largest neighbour.
    model
        For a run of a network of your own: its class, as package.module:Class.
    runtime
        auto is PyTorch on a GPU or a small cube, and otherwise OpenVINO.
    tile
        The side of a tile in pixels; smaller ones need less memory. It does not change the map.
    overwrite
        Replace the map at --out.
    """
    out = _checked_path(out, mask)
    _check_options(min_pixels, precision, runtime, tile)
    store = Store.open(cube)
    trained = load(run, model=model)
    require_land_rule(trained.card.classes, mask, all_land)
    served = served_periods(trained.card, store, months)
    job = _Job(
        store=store,
        periods=served.periods,
        engine=Engine(trained, served.times, device and str(choose_device(device))),
        cropland=open_mask(mask, store.grid, FileOptions(layer, where, encoding)) if mask else None,
        precision=precision,
        runtime=runtime,
        probabilities=probabilities,
        min_pixels=min_pixels,
        tile=tile,
    )
    bytes_per_worker = 1e9 if works_in_pieces(job.engine) else 4e9
    with (
        Runner(workers, scheduler, bytes_per_worker) as runner,
        claim_file(out, "map", inputs=[mask]) as claim,
    ):
        agreement = None
        if not overwrite and is_up_to_date(out, job.provenance(out)):
            note("The map is up to date.")
        else:
            runner.connect()
            agreement = job.make(out, claim, runner, overwrite)
        return _report(out, job, agreement if precision == "int8" else None)


@dataclass
class _Job:
    store: Store
    periods: tuple[Period, ...]
    engine: Engine
    cropland: CroplandMask | None
    precision: Precision
    runtime: Runtime
    probabilities: bool
    min_pixels: int
    tile: int | None

    def __post_init__(self) -> None:
        self.tile_settings = {
            "run": run_fingerprint(self.run),
            "imagery": self.store.revision(self.periods),
            "precision": self.precision,
            "probabilities": self.probabilities,
        }
        """What predicted tiles depend on. The mask and the mapping unit are applied later."""

    @property
    def run(self) -> DenseRun:
        return self.engine.run

    def provenance(self, out: Path, precision: str | None = None) -> Provenance:
        card = self.run.card
        mask = self.cropland and self.cropland.fingerprint
        shared = {"model", "labels", "label_fingerprints", "split", "split_fingerprint"}
        return Provenance(
            fingerprint=fingerprint(self.tile_settings, mask, self.min_pixels),
            precision=precision or self.precision,
            periods=tuple(period.name for period in self.periods),
            year=season_year(self.periods),
            last_day=self.store.last_day(self.periods),
            cube=_seen_from(out, self.store.location),
            cube_revision=self.tile_settings["imagery"],
            trained_periods=len(card.periods),
            **card.model_dump(include=shared | {"test_splits", "cross_validated"}),
        )

    def make(self, out: Path, claim: Claim, runner: Runner, overwrite: bool) -> float | None:
        """Predict, write and publish the map. Returns a lower precision's agreement."""
        draft = claim.draft(self.tile_settings, overwrite=overwrite)
        layers = FIRST_PROBABILITY + (len(self.run.card.classes) if self.probabilities else 0)
        side = self.tile or tile_side(self.store, self.engine, runner.threads)
        scratch = Scratch.of(draft, self.store.manifest.shape, side, layers)
        tiles = self._tiles(scratch.side)
        pending = scratch.pending(tiles)
        pixels = min(self.store.outline.area, sum(tile.pixels for tile in pending))
        claim.require_space(pixels * (layers - 1) * _BYTES_A_PIXEL_LAYER)
        with _one_torch_thread(runner):
            chosen = choose_runtime(
                self.engine, self.store, self.periods, self.runtime, self.precision, runner.is_local
            )
            chosen.engine.compile = len(pending) >= _TILES_WORTH_COMPILING
            note(f"Predicting {len(pending)} of {len(tiles)} tiles.")
            workers_see_scratch = self._predict(chosen.engine, scratch, pending, runner)
        # The mask is a file on this computer, which workers may not have.
        on_workers = runner.is_local or (workers_see_scratch and not self.cropland)
        with Runner(local=True) as here:
            writers = runner if on_workers else here
            self._write(out, draft, scratch, self.provenance(out, chosen.precision), writers)
        draft.publish(out.name, remove=[path.name for path in side_files(out).values()])
        return chosen.agreement

    def _tiles(self, side: int) -> list[Window]:
        cropland = self.cropland
        tiles = [tile for tile in self.store.tiles(side) if not cropland or cropland.read(tile).any()]
        if not tiles:
            raise CubeError("The mask has no cropland in the cube. Check its place and its CRS.")
        return tiles

    def _predict(
        self, engine: Engine, scratch: Scratch, tiles: list[Window], runner: Runner
    ) -> bool:
        """Returns whether the workers stored every tile themselves."""
        scratch.begin()
        predictor = TilePredictor(self.store, self.periods, engine, scratch)
        by_shape = sorted(tiles, key=lambda tile: tile.shape, reverse=True)
        stored_by_workers = bool(tiles)
        for tile, content in runner.map(
            TilePredictor.__call__,
            predictor,
            by_shape,
            title="Predicting",
            size=lambda tile: tile.pixels,
        ):
            if content is not None:
                scratch.write(tile, content)
                stored_by_workers = False
        return stored_by_workers

    def _write(
        self, out: Path, draft: Draft, scratch: Scratch, provenance: Provenance, runner: Runner
    ) -> None:
        draft.storage.delete_folder("")  # An earlier attempt may have had other options.
        drafted = draft.folder / out.name
        legend = self.run.card.legend
        layers = FinishedLayers(scratch, self.cropland, self.min_pixels)
        rasters = write_rasters(drafted, layers, self.store, legend, provenance, runner)
        labels = training_labels(self.run.folder, self.store, provenance)
        if labels is not None:
            write_table(labels, side_files(drafted)["training"])
        write_item(rasters, self.store, self.periods, legend, provenance)
        with ClassMap.open(drafted) as written:
            written.read(Window.square(0, 0, 1))


def _report(out: Path, job: _Job, int8_agreement: float | None) -> MapReport:
    paths = side_files(out) | {"classes": out}
    with ClassMap.open(out) as written, Runner(local=True) as here:
        assert written.provenance
        return MapReport(
            files={name: str(path) for name, path in paths.items() if path.exists()},
            classes=job.run.card.classes,
            months=tuple(dict.fromkeys(period.month for period in job.periods)),
            periods=written.provenance.periods,
            last_day=job.store.last_day(job.periods),
            open_periods=tuple(each.name for each in job.store.open_periods() if each in job.periods),
            quality=doubtful_land(written, here),
            precision=written.provenance.precision,
            int8_agreement=int8_agreement,
        )


def _checked_path(out: str | Path, mask: str | Path | None) -> Path:
    path = check_output(out, overwrite=True, inputs=[mask])
    if path.suffix.lower() not in (".tif", ".tiff"):
        raise CubeError(f"Cannot write a map to {out}. Give a file name that ends in .tif.")
    for beside in side_files(path).values():
        refuse_input(beside, [mask])
    return path


def _check_options(min_pixels: int, precision: str, runtime: str, tile: int | None) -> None:
    if not 1 <= min_pixels <= LARGEST_MAPPING_UNIT:
        raise CubeError(f"--min-pixels must be between 1 and {LARGEST_MAPPING_UNIT}.")
    if precision not in get_args(Precision):
        raise unknown("precision", precision, get_args(Precision))
    if runtime not in get_args(Runtime):
        raise unknown("runtime", runtime, get_args(Runtime))
    if precision == "int8" and runtime == "torch":
        raise CubeError("--precision int8 needs OpenVINO. Leave out --runtime.")
    if tile is not None and (tile % CHUNK or not CHUNK <= tile <= LARGEST_TILE):
        raise CubeError(f"--tile must be a multiple of {CHUNK}, up to {LARGEST_TILE}.")


def _seen_from(out: Path, cube: str) -> str:
    """The cube's place from the map's folder, which holds when both are moved."""
    if "://" not in cube:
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
