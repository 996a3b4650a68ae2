"""The report's tables of hectares, for the whole map and for each zone."""

from itertools import islice

import numpy as np

from ..areas.estimators import Estimate
from ..areas.results import Areas, ClassArea
from ..html import Bar, Page
from ..scoring.scores import Evaluation, summary_rows
from .score_tables import SUMMARY_COLUMNS
from .trust import hectares_text, percent

_MOST_ZONES = 500
_MOST_CLASSES_ACROSS = 6


def add_areas(page: Page, areas: Areas, colours: dict[str, str]) -> None:
    page.heading("Areas")
    _add_area_table(page, areas, areas.classes, colours)
    if areas.points:
        page.note(
            "Mapped area counts the map's pixels. Adjusted area corrects it by the errors found at "
            "the random points. Of intervals made in this way, 95 in 100 hold the true area. The "
            "bars show the adjusted areas and their intervals."
        )
    for note in areas.sample_notes():
        page.note(note)


def add_accuracies(page: Page, areas: Areas, colours: dict[str, str]) -> None:
    page.heading("Accuracy at the random points")
    rows = (
        [name, *_accuracy_cells(area.users_accuracy), *_accuracy_cells(area.producers_accuracy)]
        for name, area in areas.classes.items()
    )
    columns = ["Class", "User's accuracy", "95% interval", "Producer's accuracy", "95% interval"]
    page.class_table(columns, rows, [colours[name] for name in areas.classes])
    page.note(
        "User's accuracy is the share of a class on the map that truly is that class. Producer's "
        "accuracy is the share of the true class that the map finds."
    )


def add_zones(page: Page, areas: Areas, scores: Evaluation | None, colours: dict[str, str]) -> None:
    page.heading("Zones")
    zones = dict(islice(areas.zones.items(), _MOST_ZONES))
    if len(zones) < len(areas.zones):
        page.alert(f"These are the first {len(zones)} of {len(areas.zones):,}. --out writes all.")
    _add_zone_overview(page, areas, zones)
    if scores:
        summaries = {zone: scores.zones[zone] for zone in zones}
        page.class_table(["Zone", *SUMMARY_COLUMNS], summary_rows(summaries))
    for zone, classes in zones.items():
        page.heading(zone, 3)
        present = {
            name: area for name, area in classes.items() if area.mapped_hectares or _quoted(area)
        }
        if present:
            _add_area_table(page, areas, present, colours)
        else:
            page.text("None of this zone is mapped.")
        if scores and scores.zones[zone].pixels:
            page.matrix(list(scores.classes), np.array(scores.zones[zone].confusion))
        elif scores:
            page.text("No pixel of this zone was scored, so it has no confusion matrix.")


def _add_zone_overview(page: Page, areas: Areas, zones: dict[str, dict[str, ClassArea]]) -> None:
    """A row of mapped hectares for each zone, by class if the classes fit across the page."""
    names = _largest_first(areas.classes) if len(areas.classes) <= _MOST_CLASSES_ACROSS else []
    rows = []
    for zone, classes in zones.items():
        hectares = [classes[name].mapped_hectares if name in classes else 0 for name in names]
        hectares.append(sum(area.mapped_hectares for area in classes.values()))
        rows.append([zone, *(hectares_text(each, areas) for each in hectares)])
    page.table(["Mapped area (ha) in", *names, "All classes"], rows)


def _add_area_table(
    page: Page, areas: Areas, classes: dict[str, ClassArea], colours: dict[str, str]
) -> None:
    """Largest class first, each with a bar, and then their total."""
    mapped = sum(area.mapped_hectares for area in classes.values())
    doubtful = sum(area.doubtful_hectares for area in classes.values())
    estimates = [area.adjusted_hectares for area in classes.values() if area.adjusted_hectares]
    longest = max([*map(_quoted, classes.values()), *(each.interval[1] for each in estimates)]) or 1

    def row(name: str, area: ClassArea) -> dict[str, object]:
        adjusted = area.adjusted_hectares
        ends = adjusted.interval if adjusted else None
        interval = (ends[0] / longest, ends[1] / longest) if ends else None
        cells = {"Class": name, "": Bar(colours[name], _quoted(area) / longest, interval)}
        if estimates:
            value = hectares_text(adjusted.value, areas) if adjusted else "too few points"
            cells["Adjusted area (ha)"] = value
            cells["95% interval (ha)"] = " to ".join(hectares_text(at, areas) for at in ends or ())
            if not adjusted:
                cells[""] = ""
        return cells | mapped_cells(area.mapped_hectares, area.doubtful_hectares)

    def mapped_cells(hectares: float, in_doubt: float) -> dict[str, object]:
        cells: dict[str, object] = {
            "Mapped area (ha)": hectares_text(hectares, areas),
            "Share of mapped area": percent(hectares / mapped if mapped else 0),
        }
        if doubtful:
            cells["In doubt (ha)"] = hectares_text(in_doubt, areas)
        return cells

    names = _largest_first(classes)
    rows = [row(name, classes[name]) for name in names]
    columns = list(rows[0])
    total = {"Class": "All classes"} | mapped_cells(mapped, doubtful)
    page.class_table(
        columns,
        [list(each.values()) for each in rows],
        [colours[name] for name in names],
        total=[total.get(column, "") for column in columns],
    )


def _quoted(area: ClassArea) -> float:
    """The adjusted hectares, or else the mapped."""
    return area.adjusted_hectares.value if area.adjusted_hectares else area.mapped_hectares


def _largest_first(classes: dict[str, ClassArea]) -> list[str]:
    return sorted(classes, key=lambda name: -_quoted(classes[name]))


def _accuracy_cells(accuracy: Estimate | None) -> tuple[str, str]:
    if accuracy is None or np.isnan(accuracy.value):
        return "undefined", ""
    low, high = accuracy.interval
    return percent(accuracy.value), f"{low:.0%} to {high:.0%}"
