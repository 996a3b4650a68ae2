"""The report's sections, from what a director needs to what an analyst checks."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from ...cube.legend import class_colours
from ...cube.plotting.styles import DIFFERENCES, QUALITY
from ..areas.results import Areas, ClassArea, estimate_text
from ..class_map import ClassMap
from ..html import Page
from ..map_and_cube import OUT_OF_DATE, map_year
from ..map_info import map_info
from ..scoring.scores import Evaluation, interval_text, summary_rows
from ..zones import Zones
from .pictures import LabelComparison, MapFrame, thumbnails
from .trust import main_confusion, percent, trust_sentences

_MOST_ZONES = 500
_SHORT_TABLE = 20
_SCORES = {
    "oa": "Overall accuracy",
    "aa": "Average accuracy",
    "kappa": "Cohen's kappa",
    "macro_f1": "Mean F1 score",
    "miou": "Mean intersection over union",
}
_MEANINGS = {
    "oa": "The share of pixels on which the map and the labels agree",
    "aa": "The share of each class that the map finds, averaged over the classes",
    "kappa": "Agreement beyond what chance would give: 0 is none, and 1 is complete",
    "macro_f1": "Each class's balance of precision and recall, averaged over the classes",
    "miou": "Each class's overlap with its labels, averaged over the classes",
}
_SUMMARY_COLUMNS = (_SCORES["oa"], _SCORES["macro_f1"], _SCORES["miou"], "Pixels scored")


def report_page(
    map: ClassMap, areas: Areas, zones: Zones | None, comparison: LabelComparison | None
) -> Page:
    """The report on a map. Without a `comparison` with labels, it holds only the areas."""
    scores = comparison.scores if comparison else None
    colours = _colours(map, [*areas.classes, *(scores.classes if scores else ())])
    classes, quality = thumbnails(map)
    frame = MapFrame(map.grid, zones)
    facts = map_info(map).facts()

    page = Page(f"Crop map of {map_year(map.provenance)}" if map.provenance else "Crop map")
    page.note(_subtitle(map, areas, facts))
    if areas.out_of_date or (scores and scores.out_of_date):
        page.alert(OUT_OF_DATE)
    page.figure(frame.draw(classes, map.colours, large=True), "The map")
    page.key([*map.legend.names, "not mapped"], [*map.colours, "#ffffff"])
    # A long table of areas would bury the few sentences.
    areas_first = len(areas.classes) <= _SHORT_TABLE
    if areas_first:
        _add_areas(page, areas, colours)
    page.heading("How far to trust it")
    page.bullets(trust_sentences(areas, scores))
    if not areas_first:
        _add_areas(page, areas, colours)
    if not (areas.quality and areas.quality.hectares):
        quality = None
    if quality is not None or comparison:
        page.heading("Where it may be wrong")
        with page.group(side_by_side=True):
            if quality is not None:
                _add_quality(page, frame, quality)
            if comparison:
                _add_errors(page, comparison, zones, colours)
    if areas.points:
        _add_accuracies(page, areas, colours)
    if scores:
        _add_scores(page, scores)
        _add_classes(page, scores, colours)
    if areas.zones:
        _add_zones(page, areas, scores, colours)
    page.heading("How the map was made")
    page.class_table(["File", map.path.name], facts.items(), names=2)
    return page


def _colours(map: ClassMap, names: list[str]) -> dict[str, str]:
    """The map's own, and further ones for classes that only labels have."""
    own = dict(zip(map.legend.names, map.colours, strict=True))
    return class_colours([*map.legend.names, *names]) | own


def _subtitle(map: ClassMap, areas: Areas, facts: dict[str, str]) -> str:
    subtitle = f"{map.path.name}: {areas.mapped_hectares:,.0f} hectares (ha)"
    if "Imagery" in facts:
        subtitle += f", from satellite imagery of {facts['Imagery']}"
    if "Last day with data" in facts:
        subtitle += f", with data up to {facts['Last day with data']}"
    return f"{subtitle}."


def _add_areas(page: Page, areas: Areas, colours: dict[str, str]) -> None:
    page.heading("Areas")
    _area_table(page, areas, areas.classes, colours)
    if areas.points:
        page.note(
            "Mapped area counts the map's pixels. Adjusted area corrects it by the errors found at "
            "the random points. Of intervals made in this way, 95 in 100 hold the true area."
        )
    for note in areas.sample_notes():
        page.note(note)


def _area_table(
    page: Page, areas: Areas, classes: dict[str, ClassArea], colours: dict[str, str]
) -> None:
    total = sum(area.mapped_hectares for area in classes.values())
    has_doubt = any(area.doubtful_hectares for area in classes.values())
    is_adjusted = any(area.adjusted_hectares for area in classes.values())
    form = ",.0f" if areas.mapped_hectares > 10_000 else ",.1f"

    def cells(area: ClassArea) -> Iterator[tuple[str, str]]:
        adjusted = area.adjusted_hectares
        if is_adjusted:
            yield "Adjusted area (ha)", f"{adjusted.value:{form}}" if adjusted else "too few points"
            ends = [f"{end:{form}}" for end in adjusted.interval] if adjusted else []
            yield "95% interval (ha)", " to ".join(ends)
        yield "Mapped area (ha)", f"{area.mapped_hectares:{form}}"
        yield "Share of mapped area", percent(area.mapped_hectares / total if total else 0)
        if has_doubt:
            yield "Mapped area in doubt (ha)", f"{area.doubtful_hectares:{form}}"

    rows = [{"Class": name, **dict(cells(area))} for name, area in classes.items()]
    body = [list(row.values()) for row in rows]
    page.class_table(list(rows[0]), body, [colours[name] for name in classes])


def _add_quality(page: Page, frame: MapFrame, quality: np.ndarray) -> None:
    with page.group():
        page.figure(frame.draw(quality, QUALITY.colours), "The quality layer", "Land in doubt")
        page.key(QUALITY.names, QUALITY.colours)


def _add_errors(
    page: Page, comparison: LabelComparison, zones: Zones | None, colours: dict[str, str]
) -> None:
    frame = MapFrame(comparison.grid, zones)
    rows, columns, reference, predicted = map(np.concatenate, zip(*comparison.pixels, strict=True))
    names = list(comparison.scores.classes)
    with page.group():
        differs = (reference != predicted).astype(np.uint8)
        picture = frame.draw_pixels(rows, columns, differs, DIFFERENCES.colours)
        page.figure(picture, "Where the map and the labels differ", "The map against the labels")
        page.key([*DIFFERENCES.names, "not scored"], [*DIFFERENCES.colours, "#ffffff"])
    with page.group():
        picture = frame.draw_pixels(rows, columns, reference, [colours[name] for name in names])
        page.figure(picture, "The labels", "The labels that were scored")
        shown = [names[label] for label in np.unique(reference)]
        page.key(shown, [colours[name] for name in shown])


def _add_accuracies(page: Page, areas: Areas, colours: dict[str, str]) -> None:
    page.heading("Accuracy at the random points")
    rows = (
        [name, estimate_text(area.users_accuracy), estimate_text(area.producers_accuracy)]
        for name, area in areas.classes.items()
    )
    columns = ["Class", "User's accuracy", "Producer's accuracy"]
    page.class_table(columns, rows, [colours[name] for name in areas.classes])
    page.note(
        "User's accuracy is the share of a class on the map that truly is that class. Producer's "
        "accuracy is the share of the true class that the map finds. Brackets hold 95% intervals."
    )


def _add_scores(page: Page, scores: Evaluation) -> None:
    page.heading("Scores against the labels")
    page.text(f"{scores.headline}.")
    rows = [
        [title, getattr(scores, name), interval_text(scores.intervals[name]), _MEANINGS[name]]
        for name, title in _SCORES.items()
    ]
    if not np.isnan(scores.boundary_f1):
        meaning = "How well the edges between classes match, to within one pixel"
        rows.append(["Boundary F1 score", scores.boundary_f1, "", meaning])
    page.class_table(["Score", "Value", "95% interval", "Meaning"], rows, names=2)
    page.note(
        "Intervals come from resampling spatial blocks. Agreement with another map is not accuracy "
        "on the ground: both can be wrong together."
    )
    if scores.baseline:
        page.heading("Against the baseline", 3)
        columns = ["Score", "Map minus baseline", "95% interval"]
        page.class_table(columns, scores.baseline_rows(_SCORES))
        page.note(
            "Both are scored on the pixels that both have. A difference whose interval holds 0 "
            "could be chance."
        )
    for kind, groups in scores.strata.items():
        page.heading(f"By {kind}", 3)
        page.class_table([kind.capitalize(), *_SUMMARY_COLUMNS], summary_rows(groups))


def _add_classes(page: Page, scores: Evaluation, colours: dict[str, str]) -> None:
    page.heading("Each class")
    rows = []
    for label, (name, each) in enumerate(scores.classes.items()):
        confusion = main_confusion(scores, label)
        mistaken = f"{confusion[0]} ({percent(confusion[1])})" if confusion else ""
        rows.append([name, *vars(each).values(), mistaken])
    columns = ["Class", "Precision", "Recall", "F1 score", "Overlap", "Pixels", "Most mistaken for"]
    page.class_table(columns, rows, [colours[name] for name in scores.classes], names=2)
    page.note(
        "Precision is the share of a class on the map that the labels confirm. Recall is the share "
        "of its labels that the map finds. The F1 score balances the two. Overlap, or intersection "
        "over union, is the land that both give the class, as a share of the land that either does."
    )
    page.heading("Confusion matrix", 3)
    page.matrix(list(scores.classes), np.array(scores.confusion))


def _add_zones(
    page: Page, areas: Areas, scores: Evaluation | None, colours: dict[str, str]
) -> None:
    page.heading("Zones")
    names = list(islice(areas.zones, _MOST_ZONES))
    if len(names) < len(areas.zones):
        page.alert(f"These are the first {len(names)} of {len(areas.zones):,}. --out writes all.")
    columns = ["Zone", "Mapped area (ha)"]
    rows: list[list[object]] = [
        [name, f"{sum(area.mapped_hectares for area in areas.zones[name].values()):,.1f}"]
        for name in names
    ]
    if scores:
        columns += _SUMMARY_COLUMNS
        for row, summary in zip(rows, summary_rows(scores.zones), strict=False):
            row += summary[1:]
    page.class_table(columns, rows)
    for name in names:
        page.heading(name, 3)
        present = {
            each: area
            for each, area in areas.zones[name].items()
            if area.mapped_hectares or area.adjusted_hectares
        }
        if present:
            _area_table(page, areas, present, colours)
        else:
            page.text("None of this zone is mapped.")
        if scores and scores.zones[name].pixels:
            page.matrix(list(scores.classes), np.array(scores.zones[name].confusion))
        elif scores:
            page.text("No pixel of this zone was scored, so it has no confusion matrix.")
