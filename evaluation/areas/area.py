"""`cube area`: mapped hectares and, from a reference sample, error-adjusted ones."""

from collections.abc import Sequence
from pathlib import Path

from ...cube.common.file_options import FileOptions
from ...cube.common.runner import Runner
from ..class_map import ClassMap, CodesOption
from ..reporting.page import report_page
from ..result_files import checked_report, checked_table, map_files
from ..zones import Zones
from .measure import Reference, measure
from .results import Areas, write_areas


def area(
    map: str | Path,
    /,
    *,
    zones: str | Path | None = None,
    column: str | None = None,
    reference: str | Path | None = None,
    extra_classes: str | Sequence[str] | None = None,
    codes: CodesOption | None = None,
    layer: str | None = None,
    where: str | None = None,
    encoding: str | None = None,
    reference_layer: str | None = None,
    out: str | Path | None = None,
    report: str | Path | None = None,
    title: str | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Areas:
    """Report hectares per class, from true pixel areas.

    Parameters
    ----------
    map
        The class map.
    zones
        A vector file of zones, each to be measured too.
    column
        The column that names the zones. Features of one name make one zone.
    reference
        The labelled points of `cube sample`, for error-adjusted areas and accuracies.
    extra_classes
        Reference classes that the map lacks, and that are no other name for one of its own.
    codes
        Names for a map that has only numbers, as 1=rice,2=maize,*=other.
    reference_layer
        The layer or sheet of --reference. With --zones, --layer and --where go with the zones.
    out
        A .csv, .xlsx or, with --zones, .gpkg file for the areas.
    report
        An HTML file for the map and its areas.
    overwrite
        Replace the files at --out and --report.
    """
    inputs = [*map_files(map), zones, reference]
    table_path = checked_table(out, overwrite, inputs, shapes=bool(zones)) if out else None
    page_path = checked_report(report, inputs) if report else None
    options = FileOptions(layer, where, encoding)
    named_zones = Zones.read(zones, column, options)
    points = Reference.given(reference, extra_classes, reference_layer, options, bool(zones))
    with Runner(workers, scheduler) as runner, ClassMap.open(map, codes) as opened:
        areas = measure(opened, named_zones, points, runner)
        if page_path:
            report_page(opened, areas, named_zones, None, title).publish(page_path, overwrite)
    if table_path:
        write_areas(areas, named_zones, table_path)
    return areas
