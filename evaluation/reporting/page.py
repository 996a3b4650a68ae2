"""The report's sections, from what a director needs to what an analyst checks."""

from datetime import date

import numpy as np

from ...cube.legend import class_colours
from ...cube.plotting.styles import DIFFERENCES, QUALITY
from ..areas.results import Areas
from ..class_map import ClassMap, Provenance
from ..html import Page
from ..map_and_cube import OUT_OF_DATE, map_periods, map_year
from ..map_info import map_info
from ..scoring.scores import CROSS_VALIDATION
from ..zones import Zones
from .area_tables import add_accuracies, add_areas, add_zones
from .pictures import LabelComparison, MapFrame, centre_in_degrees, thumbnails
from .score_tables import add_classes, add_scores
from .trust import key_figures, trust_sentences

_SHORT_TABLE = 20
_BLANK = "#ffffff"


def report_page(
    map: ClassMap,
    areas: Areas,
    zones: Zones | None,
    comparison: LabelComparison | None,
    title: str | None = None,
) -> Page:
    """The report on a map. Without a `comparison` with labels, it holds only the areas."""
    scores = comparison.scores if comparison else None
    colours = _colours(map, [*areas.classes, *(scores.classes if scores else ())])
    classes, quality = thumbnails(map)
    frame = MapFrame(map.grid, zones)

    usual_title = f"Crop map of {map_year(map.provenance)}" if map.provenance else "Crop map"
    page = Page(title or usual_title)
    page.note(_subtitle(map))
    if areas.out_of_date or (scores and scores.out_of_date):
        page.alert(OUT_OF_DATE)
    page.key_figures(key_figures(areas, scores))
    with page.side_by_side():
        page.figure(frame.draw(classes, map.colours, large=True), "The map")
        page.key([*map.legend.names, "not mapped"], [*map.colours, _BLANK])
    # A long table of areas would bury the few sentences.
    areas_first = len(areas.classes) <= _SHORT_TABLE
    if areas_first:
        add_areas(page, areas, colours)
    page.heading("How far to trust it")
    page.bullets(trust_sentences(areas, scores))
    if not areas_first:
        add_areas(page, areas, colours)

    if quality is not None and areas.quality and areas.quality.hectares:
        _add_quality(page, frame, quality)
    if comparison:
        _add_errors(page, comparison, zones, colours)
    if areas.points:
        add_accuracies(page, areas, colours)
    if scores:
        add_scores(page, scores)
        add_classes(page, scores, colours)
    if areas.zones:
        add_zones(page, areas, scores, colours)
    page.heading("How the map was made")
    page.class_table(["File", map.path.name], map_info(map).facts().items(), ends_in_text=True)
    return page


def _colours(map: ClassMap, names: list[str]) -> dict[str, str]:
    """The map's own, and further ones for classes that only labels have."""
    own = dict(zip(map.legend.names, map.colours, strict=True))
    return class_colours([*map.legend.names, *names]) | own


def _subtitle(map: ClassMap) -> str:
    longitude, latitude = centre_in_degrees(map.grid)
    north_south = f"{abs(latitude):.2f}° {'N' if latitude >= 0 else 'S'}"
    east_west = f"{abs(longitude):.2f}° {'E' if longitude >= 0 else 'W'}"
    subtitle = f"The land around {north_south}, {east_west}"
    if map.provenance:
        subtitle += f", from satellite imagery of {_season(map.provenance)}"
        if map.provenance.last_day:
            subtitle += f", with data up to {_day(map.provenance.last_day)}"
    return f"{subtitle}."


def _season(provenance: Provenance) -> str:
    periods = map_periods(provenance)
    first = periods[0].start
    last = periods[-1].start
    if first.year != last.year:
        return f"{first:%B %Y} to {last:%B %Y}"
    return f"{last:%B %Y}" if first.month == last.month else f"{first:%B} to {last:%B %Y}"


def _day(day: date) -> str:
    return f"{day.day} {day:%B %Y}"


def _add_quality(page: Page, frame: MapFrame, quality: np.ndarray) -> None:
    page.heading("Land in doubt")
    with page.side_by_side():
        page.figure(frame.draw(quality, QUALITY.colours), "The quality layer")
        page.key(QUALITY.names, QUALITY.colours)
    page.note(
        "The map is less reliable where the satellites seldom saw the ground, and where the land "
        "looks unlike any that the model learned from. Other land can be wrong too."
    )


def _add_errors(
    page: Page, comparison: LabelComparison, zones: Zones | None, colours: dict[str, str]
) -> None:
    frame = MapFrame(comparison.grid, zones)
    rows, columns, reference, predicted = map(np.concatenate, zip(*comparison.pixels, strict=True))
    names = list(comparison.scores.classes)
    differs = (reference != predicted).astype(np.uint8)
    page.heading("The map against the labels")
    with page.side_by_side():
        picture = frame.draw_pixels(rows, columns, reference, [colours[name] for name in names])
        page.figure(picture, "The labels", "The labels that were scored")
        picture = frame.draw_pixels(rows, columns, differs, DIFFERENCES.colours)
        is_cross_validated = comparison.scores.subset == CROSS_VALIDATION
        caption = "Errors in cross-validation" if is_cross_validated else "Where the map differs"
        page.figure(picture, "Where the map and the labels differ", caption)
    shown = [names[label] for label in np.unique(reference)]
    page.key(shown, [colours[name] for name in shown])
    page.key([*DIFFERENCES.names, "not scored"], [*DIFFERENCES.colours, _BLANK])
