"""`cube area`: mapped hectares and, from a reference sample, error-adjusted ones."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely
from pydantic import BaseModel
from rich.console import RenderableType

from ...cube.common.console import Report, table
from ...cube.common.errors import CubeError
from ...cube.common.runner import Runner
from ...cube.geo.window import Window
from ..class_map import ClassMap
from ..zones import Zones
from .estimators import Estimate, StratifiedSample
from .ground import census
from .points import read_reference

# With fewer, a normal interval covers the truth well under 95% of the time.
_FEWEST_POINTS = 10


class ClassArea(BaseModel):
    mapped_hectares: float
    adjusted_hectares: Estimate | None = None
    users_accuracy: Estimate | None = None
    producers_accuracy: Estimate | None = None


class Areas(Report):
    classes: dict[str, ClassArea]
    zones: dict[str, dict[str, ClassArea]]
    points: int = 0
    overall_accuracy: Estimate | None = None

    def lines(self) -> Iterator[RenderableType]:
        adjusted = bool(self.overall_accuracy)

        def cells(area: ClassArea) -> list[str]:
            mapped = f"{area.mapped_hectares:,.1f}"
            return [mapped, _shown(area.adjusted_hectares, ",.1f")] if adjusted else [mapped]

        def accuracies(area: ClassArea) -> list[str]:
            return [_shown(area.users_accuracy), _shown(area.producers_accuracy)] * adjusted

        columns = ["Mapped ha", *["Adjusted ha"] * adjusted]
        yield table(
            ["Class", *columns, *["User's", "Producer's"] * adjusted],
            ([name, *cells(area), *accuracies(area)] for name, area in self.classes.items()),
        )
        if self.zones:
            yield ""
            rows = (
                [z, name, *cells(a)] for z, areas in self.zones.items() for name, a in areas.items()
            )
            yield table(["Zone", "Class", *columns], rows)
        if adjusted:
            overall = _shown(self.overall_accuracy)
            yield f"Overall accuracy {overall}, from {self.points} points; ± is a 95% interval."
        else:
            yield "Mapped area includes the map's errors. To adjust for them, see `cube sample`."


def area(
    map: str | Path,
    /,
    *,
    zones: str | Path | None = None,
    column: str | None = None,
    reference: str | Path | None = None,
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
    workers
        Local worker threads. By default, one per core.
    scheduler
        The address of a Dask scheduler to use instead.
    """
    with Runner(workers, scheduler) as runner, ClassMap.open(map) as opened:
        whole = Window.whole(opened.raster.shape)
        areas = Zones.read(zones, column, opened.lattice, whole) if zones else None
        points, legend = None, opened.legend
        if reference:
            points, legend = read_reference(Path(reference).expanduser(), opened)
        counted = census(opened, areas, runner)

    def mapped(hectares: np.ndarray) -> dict[str, ClassArea]:
        padded = np.pad(hectares, (0, len(legend) - len(hectares)))
        return {n: ClassArea(mapped_hectares=h) for n, h in zip(legend.names, padded, strict=True)}

    classes = mapped(counted.total)
    by_zone = {name: mapped(hectares) for name, hectares in counted.zone_hectares.items()}
    if points is None:
        return Areas(classes=classes, zones=by_zone)

    drawn = StratifiedSample(
        counted.total, points["mapped"].to_numpy(), points["reference"].to_numpy()
    )
    pixels = np.sum(list(counted.pixels.values()), 0)
    if (scarce := np.bincount(drawn.mapped, minlength=len(pixels)) < np.minimum(pixels, 2)).any():
        raise CubeError(
            f"{reference} has fewer than two points mapped as {legend.names[scarce.argmax()]}, so "
            "that class's errors are unknown. Draw the sample with `cube sample`."
        )
    for label, each in enumerate(classes.values()):
        each.adjusted_hectares = drawn.area(drawn.reference == label)
        each.users_accuracy = drawn.users_accuracy(label)
        each.producers_accuracy = drawn.producers_accuracy(label)
    for shape, (name, zone) in zip(areas.shapes if areas else (), by_zone.items(), strict=True):
        inside = shapely.contains_xy(shape, points["column"], points["row"])
        for label, each in enumerate(zone.values()):
            if np.count_nonzero(inside & (drawn.reference == label)) >= _FEWEST_POINTS:
                hectares = counted.zone_hectares[name]
                each.adjusted_hectares = drawn.area_within(inside, hectares, label)
    return Areas(
        classes=classes,
        zones=by_zone,
        points=len(points),
        overall_accuracy=drawn.overall_accuracy(),
    )


def _shown(estimate: Estimate | None, form: str = ".3f") -> str:
    if estimate is None:
        return "too few points"
    return (
        "undefined"
        if np.isnan(estimate.value)
        else f"{estimate.value:{form}} ± {estimate.margin:{form}}"
    )
