"""One report of a map, its areas and its scores, as `cube map` leaves it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import RenderableType

from ...cube.common.console import Report
from ...cube.common.file_options import FileOptions
from ...cube.common.runner import Runner
from ...cube.store.store import Store
from ..areas.measure import Reference, measure
from ..areas.results import Areas, write_areas
from ..class_map import ClassMap, CodesOption
from ..result_files import checked_report, checked_table, map_files
from ..scoring.scores import Evaluation
from ..scoring.scoring import ScoreOptions, Subset, score
from ..zones import Zones
from .page import report_page
from .pictures import Comparison, picture_step
from .trust import trust_sentences


class MapAssessment(Report):
    report: str
    areas: Areas
    scores: Evaluation

    def lines(self) -> Iterator[RenderableType]:
        yield self.areas.class_table()
        yield ""
        yield from trust_sentences(self.areas, self.scores)
        yield f"Report: {self.report}"


def report(
    map: str | Path,
    cube: str | Path,
    /,
    *,
    out: str | Path,
    areas_out: str | Path | None = None,
    against: str | Sequence[str] | None = None,
    subset: Subset = "test",
    codes: CodesOption | None = None,
    zones: str | Path | None = None,
    column: str | None = None,
    reference: str | Path | None = None,
    extra_classes: str | Sequence[str] | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    reference_layer: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> MapAssessment:
    """Write one page with a map, its areas, its scores, and how far to trust them.

    Parameters
    ----------
    map
        The class map.
    cube
        The cube's path or URL.
    out
        The report, an .html file.
    areas_out
        A .csv, .xlsx or, with --zones, .gpkg file for the areas.
    against
        The label source to score against. By default, those that the run was trained on.
    subset
        The blocks to score. `all` includes those that the run was trained on.
    codes
        Names for a map that has only numbers, as 1=rice,2=maize,*=other.
    zones
        A vector file of zones, each to be measured and scored too.
    column
        The column that names the zones.
    reference
        The labelled points of `cube sample`, for error-adjusted areas with intervals.
    extra_classes
        Reference classes that the map lacks, and that are no other name for one of its own.
    reference_layer
        The layer or sheet of --reference. With --zones, --layer and --where go with the zones.
    overwrite
        Replace the files at --out and --areas-out.
    """
    inputs = [*map_files(map), zones, reference]
    page_path = checked_report(out, inputs, "--out")
    table_path = checked_table(areas_out, overwrite, inputs, bool(zones)) if areas_out else None
    store = Store.open(cube)
    file_options = FileOptions(layer, where, encoding)
    named_zones = Zones.read(zones, column, file_options)
    points = Reference.given(reference, extra_classes, reference_layer, file_options, bool(zones))
    options = ScoreOptions(against, subset, picture_step=picture_step(store.manifest.shape))
    with Runner(workers, scheduler) as runner, ClassMap.open(map, codes) as opened:
        scores, pixels = score([opened], store, named_zones, options, runner)
        areas = measure(opened, named_zones, points, runner)
        scores = scores.model_copy(update={"quality": areas.quality})
        page = report_page(opened, areas, named_zones, Comparison(scores, store.grid, pixels))
    page.publish(page_path, overwrite, "--out")
    if table_path:
        write_areas(areas, named_zones, table_path)
    return MapAssessment(report=str(out), areas=areas, scores=scores)
