"""`cube predict`: from a run and a cube to a map."""

from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import get_args

from rich.console import RenderableType

from ...cube.common.console import Report, note
from ...cube.common.errors import CubeError, unknown
from ...cube.common.file_options import FileOptions
from ...cube.common.files import check_output, refuse_input
from ...cube.common.outputs import claim_file
from ...cube.common.runner import Runner
from ...cube.common.stored_files import StoredFile, file_at
from ...cube.labelling.mask import open_mask
from ...cube.periods import Months, Period, describe_periods
from ...cube.store.manifest import CHUNK
from ...cube.store.store import CubeLike, Store
from ...models.dense.run import RunLike, load
from ...models.device import choose_device
from ..areas.measure import doubtful_land
from ..class_map import ClassMap, side_files
from ..quality import DoubtfulLand
from .compatibility import served_periods
from .engine import Engine
from .job import Outcome, PredictionJob
from .land_rule import require_land_rule
from .products import LARGEST_MAPPING_UNIT
from .runtime import Precision, Runtime
from .stac_item import is_up_to_date
from .tiles import LARGEST_TILE, works_in_pieces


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
    map_gaps: bool = False,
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
        The class map: the path or URL of a .tif file. Its confidence, quality and STAC item go
        beside it.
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
        The minimum mapping unit: smaller clumps join their largest neighbour.
    map_gaps
        Map pixels that lack most periods, although the run never learned gaps. They stay marked.
    model
        For a run of a network of your own: its class, as package.module:Class.
    runtime
        auto is PyTorch on a GPU or a small cube, and otherwise OpenVINO.
    tile
        The side of a tile in pixels; smaller ones need less memory. It does not change the map.
    overwrite
        Replace the map at --out.
    """
    target = _checked_file(out, mask)
    _check_options(min_pixels, precision, runtime, tile)
    store = Store.open(cube)
    trained = load(run, model=model)
    require_land_rule(trained.card.classes, mask, all_land)
    served = served_periods(trained.card, store, months)
    job = PredictionJob(
        store=store,
        periods=served.periods,
        engine=Engine(trained, served.times, device and str(choose_device(device))),
        cropland=open_mask(mask, store.grid, FileOptions(layer, where, encoding)) if mask else None,
        precision=precision,
        runtime=runtime,
        probabilities=probabilities,
        min_pixels=min_pixels,
        map_gaps=map_gaps,
        tile=tile,
    )
    bytes_per_worker = 1e9 if works_in_pieces(job.engine) else 4e9
    with (
        Runner(workers, scheduler, bytes_per_worker) as runner,
        claim_file(str(target), "map", inputs=[mask]) as claim,
    ):
        if not overwrite and is_up_to_date(target, job.provenance(target)):
            note("The map is up to date.")
            with ClassMap.open(target) as written, Runner(local=True) as here:
                outcome = Outcome(doubtful_land(written, here))
        else:
            runner.connect()
            outcome = job.make(target, claim, runner, overwrite)
        return _report(target, job, outcome)


def _report(out: StoredFile, job: PredictionJob, outcome: Outcome) -> MapReport:
    paths = side_files(out) | {"classes": out}
    with ClassMap.open(out) as written:
        assert written.provenance
        return MapReport(
            files={name: str(path) for name, path in paths.items() if path.exists()},
            classes=job.run.card.classes,
            months=tuple(dict.fromkeys(period.month for period in job.periods)),
            periods=written.provenance.periods,
            last_day=job.store.last_day(job.periods),
            open_periods=tuple(
                each.name for each in job.store.open_periods() if each in job.periods
            ),
            quality=outcome.doubtful,
            precision=written.provenance.precision,
            int8_agreement=outcome.agreement if job.precision == "int8" else None,
        )


def _checked_file(out: str | Path, mask: str | Path | None) -> StoredFile:
    file = file_at(out)
    if isinstance(file, Path):
        check_output(file, overwrite=True, inputs=[mask])
    if file.suffix.lower() not in (".tif", ".tiff"):
        raise CubeError(f"Cannot write a map to {out}. Give a file name that ends in .tif.")
    if isinstance(file, Path):
        for beside in side_files(file).values():
            refuse_input(beside, [mask])
    return file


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
