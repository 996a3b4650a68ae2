"""`cube evaluate`: a map against a cube's labels."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ...cube.common.errors import CubeError
from ...cube.common.file_options import FileOptions
from ...cube.common.runner import Runner
from ...cube.store.store import CubeLike, Store
from ..areas.measure import Reference, doubtful_land, measure
from ..class_map import ClassMap, CodesOption
from ..reporting.page import report_page
from ..reporting.pictures import LabelComparison, picture_step
from ..result_files import checked_report, checked_table, map_files
from ..zones import Zones
from .score_tables import write_scores
from .scores import Evaluation
from .scoring import ScoreOptions, Subset, score


def evaluate(
    map: str | Path,
    cube: CubeLike,
    /,
    *,
    against: str | Sequence[str] | None = None,
    subset: Subset = "test",
    split: str | None = None,
    codes: CodesOption | None = None,
    native: bool = False,
    zones: str | Path | None = None,
    column: str | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    strata: bool = False,
    min_crop_cover: float | None = None,
    baseline: str | Path | None = None,
    baseline_codes: CodesOption | None = None,
    any_season: bool = False,
    out: str | Path | None = None,
    report: str | Path | None = None,
    title: str | None = None,
    reference: str | Path | None = None,
    reference_layer: str | None = None,
    extra_classes: str | Sequence[str] | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Evaluation:
    """Score a map against a cube's labels, with block-bootstrap intervals.

    Parameters
    ----------
    map
        A class map: one that `cube predict` wrote, or any other GeoTIFF of classes.
    cube
        The cube's path or URL; in Python, also an opened cube.
    against
        The label source, or several to fuse. By default, those that the run was trained on.
    subset
        The blocks to score. `all` includes those that the run was trained on.
    split
        The split whose blocks to score, for a map that was made elsewhere.
    codes
        Names for a map that has only numbers, as 1=rice,2=maize,*=other.
    native
        Score on the label map's own, coarser grid, by area-weighted voting.
    zones
        A vector file of zones, each to be scored too.
    column
        The column that names the zones.
    strata
        Also score by months with optical data, and by the crop cover of 256 px patches.
    min_crop_cover
        Score only patches with this share of crops and 30% of labels. The papers use 0.1.
    baseline
        Another map, to report differences from with paired intervals.
    baseline_codes
        As --codes, for the baseline.
    any_season
        Score a map or baseline although it is of another season than the cube.
    out
        A .csv, .xlsx or, with --zones, .gpkg file for the scores.
    report
        An HTML file for the map, its areas, its scores and where it errs.
    reference
        The labelled points of `cube sample`, for the report's areas to have intervals.
    reference_layer
        As in `cube area`.
    extra_classes
        As in `cube area`.
    overwrite
        Replace the files at --out and --report.
    """
    if native and (zones or strata or report or min_crop_cover is not None):
        raise CubeError(
            "--native goes with none of --zones, --strata, --min-crop-cover and --report."
        )
    if reference and not report:
        raise CubeError(
            "--reference adjusts the areas in a --report. To check a map at those points without "
            "one, use `cube area --reference`."
        )
    inputs = [*map_files(map, baseline), zones, reference]
    table_path = checked_table(out, overwrite, inputs, shapes=bool(zones)) if out else None
    page_path = checked_report(report, inputs) if report else None
    store = Store.open(cube)
    step = picture_step(store.manifest.shape) if report else None
    options = ScoreOptions(against, subset, split, native, strata, min_crop_cover, any_season, step)
    file_options = FileOptions(layer, where, encoding)
    named_zones = Zones.read(zones, column, file_options)
    points = Reference.given(reference, extra_classes, reference_layer, file_options, bool(zones))
    with ExitStack() as opened:
        runner = opened.enter_context(Runner(workers, scheduler))
        maps = [opened.enter_context(ClassMap.open(map, codes))]
        if baseline:
            maps.append(opened.enter_context(ClassMap.open(baseline, baseline_codes)))
        scores, pixels = score(maps, store, named_zones, options, runner)
        areas = measure(maps[0], named_zones, points, runner) if page_path else None
        quality = areas.quality if areas else doubtful_land(maps[0], runner)
        scores = scores.model_copy(update={"quality": quality})
        if page_path and areas:
            comparison = LabelComparison(scores, store.grid, pixels)
            page = report_page(maps[0], areas, named_zones, comparison, title)
            page.publish(page_path, overwrite)
    if table_path:
        write_scores(scores, named_zones, table_path)
    return scores
