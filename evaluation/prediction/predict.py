"""`cube predict`: from a run and a cube to a map."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from rich.console import RenderableType

from ... import models
from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError, already_exists
from ...cube.common.files import fingerprint
from ...cube.common.options import parse_months
from ...cube.common.runner import Runner
from ...cube.geo.rasters import open_raster
from ...cube.geo.window import Window
from ...cube.labelling import sources
from ...cube.legend import OTHER
from ...cube.store.manifest import CHUNK
from ...cube.store.store import Store
from ...models.bundle import WEIGHTS, weights_fingerprint
from ...models.dense.compatibility import require_compatible, served_months
from ..class_map import PROVENANCE_TAG, Provenance
from .checks import fast_engine
from .products import LARGEST_MAPPING_UNIT, Mask, Products, product_paths
from .runtimes import Engine
from .scratch import Scratch
from .tiles import TilePredictor

# Months times pixels in a tile: MAOSTFNet needs about 3 GB for these.
_TILE_PIXEL_MONTHS = 4 * 1024**2
_LARGEST_TILE = 2048
_TILES_WORTH_COMPILING = 200


class MapReport(Report):
    files: dict[str, str]
    classes: tuple[str, ...]
    months: tuple[str, ...]
    int8_agreement: float | None = None

    def lines(self) -> Iterator[RenderableType]:
        if self.int8_agreement is not None:
            yield f"int8 agrees with float32 on {self.int8_agreement:.2%} of sampled pixels."
        yield f"{self.files['classes']}: {', '.join(self.classes)}, from {', '.join(self.months)}"
        beside = (path for name, path in self.files.items() if name != "classes")
        yield f"Beside it: {', '.join(beside)}"


def predict(
    run: str | Path,
    cube: str | Path,
    /,
    *,
    out: str | Path,
    months: str | int | Sequence[int] | None = None,
    precision: Literal["float32", "int8"] = "float32",
    mask: str | Path | None = None,
    all_land: bool = False,
    probabilities: bool = False,
    min_pixels: int = 1,
    runtime: Literal["auto", "torch"] = "auto",
    tile: int | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MapReport:
    """Map a cube with a trained network. Running it again resumes.

    Parameters
    ----------
    run
        The folder that `cube train` wrote.
    cube
        The cube's path or s3:// URL. It may be of another year or region.
    out
        The class map, a .tif file. Its confidence layer and STAC item go beside it.
    months
        A subset of the run's months, if it was trained with --random-months.
    precision
        int8 is faster on a CPU. It is checked against float32, and refused below 99% agreement.
    mask
        Cropland, as polygons or a raster's positive pixels. Other land is left unmapped.
    all_land
        Map every pixel, although the run has no `other` class.
    probabilities
        Also write every class's probability.
    min_pixels
        The minimum mapping unit: smaller patches join their largest neighbour.
    runtime
        auto is OpenVINO on a CPU and PyTorch on a GPU.
    tile
        The side of a tile in pixels; smaller ones need less memory. It does not change the map.
    overwrite
        Replace the map at --out.
    workers
        Local worker threads. By default, one per core, as far as memory allows.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    runner, out = Runner(workers, scheduler, bytes_per_worker=4e9), _checked_path(out)
    store, trained = Store.open(cube), models.load(run := Path(run).expanduser())
    card, network = trained.card, trained.network
    numbers = served_months(card, parse_months(months) if months else None)
    require_compatible(card, store, numbers)
    _check_options(card.classes, mask, all_land, min_pixels, precision, runtime, tile)
    cropland = _cropland(Path(mask).expanduser(), store) if mask else None
    chosen = tuple(store.months([number])[0] for number in numbers)
    stamp = mask and (Path(mask).name, Path(mask).expanduser().stat().st_mtime_ns)
    grid = store.manifest.crs, store.manifest.transform, store.manifest.shape
    inputs = weights_fingerprint(run), card.mean, store.manifest.revision, grid, chosen
    job = fingerprint(inputs, precision, probabilities)
    provenance = Provenance(
        fingerprint=fingerprint(job, stamp, min_pixels),
        months=chosen,
        precision=precision,
        **card.model_dump(include={"model", "labels", "split", "split_fingerprint"}),
    )

    def report(agreement: float | None = None) -> MapReport:
        files = {name: str(path) for name, path in product_paths(out).items() if path.exists()}
        return MapReport(files=files, classes=card.classes, months=chosen, int8_agreement=agreement)

    if not overwrite and _is_done(out, provenance):
        note("The map is up to date.")
        return report()
    engine, agreement = Engine(card, (run / WEIGHTS).read_bytes(), numbers), None
    with runner:
        runner.connect()
        # A remote cluster may have CPU workers even if this machine has a GPU.
        if runtime == "auto" and (
            scheduler or precision == "int8" or not torch.cuda.is_available()
        ):
            engine, agreement = fast_engine(engine, trained, store, chosen, precision == "int8")
        side = tile or _tile_side(store, len(chosen), runner.threads)
        layers = 2 + probabilities * len(card.classes)
        with Scratch.beside(out, job, store.manifest.shape, side, layers, overwrite) as scratch:
            tiles = [t for t in store.tiles(scratch.tile) if not cropland or cropland(t).any()]
            if not tiles:
                raise CubeError(f"The mask {mask} has no cropland in the cube. Check its place.")
            engine.compile = len(tiles) >= _TILES_WORTH_COMPILING
            geometry = network.stride, network.halo, network.window
            predictor = TilePredictor(store, chosen, engine, *geometry, probabilities)
            todo = sorted(scratch.pending(tiles), key=lambda tile: tile.shape, reverse=True)
            note(f"Predicting {len(todo)} of {len(tiles)} tiles.")
            for done, result in runner.map(
                TilePredictor.__call__, predictor, todo, title="Predicting", size=lambda t: t.pixels
            ):
                scratch.write(done, result)
            products = Products(store, scratch, card.legend, provenance, cropland, min_pixels)
            products.write(out, probabilities)
    return report(agreement)


def _checked_path(out: str | Path) -> Path:
    path = Path(out).expanduser()
    if "://" in str(out) or path.suffix.lower() not in (".tif", ".tiff") or path.is_dir():
        raise CubeError(f"Cannot write a map to {out}. Give a local file name that ends in .tif.")
    return path


def _check_options(
    classes: Sequence[str],
    mask: str | Path | None,
    all_land: bool,
    min_pixels: int,
    precision: str,
    runtime: str,
    tile: int | None,
) -> None:
    if mask and all_land:
        raise CubeError("Give --mask or --all-land, not both.")
    if OTHER not in classes and not mask and not all_land:
        raise CubeError(
            f"The run has no `other` class, so it would call forest, water and towns "
            f"{' or '.join(classes[:2])}. Give a cropland --mask, accept that with --all-land, or "
            "train on labels made with `cube labels --background`."
        )
    if not 1 <= min_pixels <= LARGEST_MAPPING_UNIT:
        raise CubeError(f"--min-pixels must be between 1 and {LARGEST_MAPPING_UNIT}.")
    if precision not in ("float32", "int8") or (precision == "int8" and runtime == "torch"):
        raise CubeError("--precision must be float32, or int8 with --runtime auto.")
    if tile is not None and (tile % CHUNK or not CHUNK <= tile <= _LARGEST_TILE):
        raise CubeError(f"--tile must be a multiple of {CHUNK}, up to {_LARGEST_TILE}.")


def _cropland(path: Path, store: Store) -> Mask:
    if not path.exists():
        raise CubeError(f"There is no file {path}. Give a raster or vector file as --mask.")
    is_raster = sources.is_raster(path)
    source = sources.from_raster(path) if is_raster else sources.from_polygons(path, store)

    def cropland(window: Window) -> np.ndarray:
        return source.near(store, window).read(store.lattice, window) > 0

    return cropland


def _is_done(out: Path, provenance: Provenance) -> bool:
    """Whether this very map is there. Anything else in its place is an error."""

    def ours(path: Path) -> bool:
        try:
            with open_raster(path) as raster:
                return raster.tags().get(PROVENANCE_TAG) == provenance.model_dump_json()
        except CubeError:
            return False

    for name, path in reversed(product_paths(out).items()):
        if not path.exists():
            continue
        if not (
            provenance.fingerprint.encode() in path.read_bytes() if name == "item" else ours(path)
        ):
            raise already_exists(path)
    return out.exists()


def _tile_side(store: Store, months: int, threads: int) -> int:
    """As large as memory allows, since each pays for its halo; but enough for every thread."""
    side = min(_LARGEST_TILE, int(math.sqrt(_TILE_PIXEL_MONTHS / max(months, 3))) // CHUNK * CHUNK)
    while side > CHUNK and store.outline.area / side**2 < threads:
        side -= CHUNK
    return side
