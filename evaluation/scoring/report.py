"""The HTML report of an evaluation."""

from pathlib import Path

import numpy as np

from ...cube.common.errors import already_exists
from ...cube.common.files import staged
from ...cube.legend import NO_LABEL, Legend
from ...cube.plotting.drawing import draw_classes, panels
from ..html import Page
from .scores import Evaluation


def write_report(page: Page, path: Path, overwrite: bool) -> None:
    with staged(path) as draft:
        page.save(draft)
        if not overwrite and path.exists() and path.read_bytes() != draft.read_bytes():
            raise already_exists(path, "--report")


def report_page(title: str, result: Evaluation, legend: Legend, thumbnail: np.ndarray) -> Page:
    """`thumbnail` holds the map and its reference at every so many pixels."""
    predicted, reference = thumbnail
    errors = np.where(reference == NO_LABEL, NO_LABEL, predicted != reference).astype(np.uint8)
    figure, axes = panels("Map", "Reference, where scored", "Errors")
    draw_classes(axes[0], predicted, legend)
    draw_classes(axes[1], reference, legend)
    draw_classes(axes[2], errors, Legend(("agrees", "differs")), ("#d9e4dd", "#c1121f"))
    page = Page(title)
    page.text(f"{result.headline}.")
    page.figure(figure, "The map, its reference, and where they differ")
    for heading, (columns, rows) in result.tables().items():
        page.heading(heading)
        page.table(columns, rows)
    page.text(
        "Intervals come from resampling spatial blocks. Agreement with another map is not accuracy "
        "on the ground: both can be wrong together."
    )
    return page
