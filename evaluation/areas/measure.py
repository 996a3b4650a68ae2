"""Measuring a map's classes, and adjusting their areas with reference points."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...cube.common.file_options import FileOptions
from ...cube.common.options import parse_names
from ...cube.common.runner import Runner
from ...cube.geo.window import Window
from ...cube.legend import Legend
from ..class_map import ClassMap, side_files
from ..map_and_cube import is_out_of_date
from ..quality import DOUBTFUL, DoubtfulLand, open_quality
from ..row_spans import paired
from ..zones import Zones, ZoneShapes
from .design import Strata, find_design
from .estimators import StratifiedSample
from .ground import Census, census, cross_table
from .points import ReferencePoints
from .reference_classes import reference_legend
from .results import Areas, ClassArea

# With fewer, a zone's adjusted area says little that its mapped area does not.
_FEWEST_POINTS = 10
_MAPPED_FIELDS = ("mapped_hectares", "few_observations_hectares", "unlike_training_hectares")


@dataclass(frozen=True)
class Reference:
    """The options that describe a file of reference points."""

    path: str | Path
    options: FileOptions
    extra_classes: tuple[str, ...]

    @classmethod
    def given(
        cls,
        path: str | Path | None,
        extra_classes: str | Sequence[str] | None,
        layer: str | None,
        options: FileOptions,
        has_zones: bool,
    ) -> Reference | None:
        """A command's `--layer` and `--where` go with its zones if it has any."""
        if path is None:
            return None
        if has_zones:
            options = FileOptions(encoding=options.encoding)
        options = replace(options, layer=layer or options.layer)
        return cls(path, options, parse_names(extra_classes))


def measure(
    map: ClassMap, zones: Zones | None, reference: Reference | None, runner: Runner
) -> Areas:
    """Everything that `cube area` reports."""
    shapes = zones.on(map.lattice, map.whole) if zones else None
    points = ReferencePoints.read(reference.path, map, reference.options) if reference else None
    counted = _census(map, shapes, runner)
    has_quality = side_files(map.path)["quality"].exists()
    whole_map = counted.by_tile.assign(zone=0)
    legend = map.legend
    drawn = None
    if points and reference:
        drawn, legend = _labelled_sample(points, map, whole_map, reference.extra_classes)

    names = zones.names if zones else []
    (classes,) = _mapped_areas(whole_map, 1, legend, has_quality)
    by_zone = _mapped_areas(counted.by_zone, len(names), legend, has_quality)
    if drawn:
        _adjust(classes, drawn)
    if drawn and points and shapes:
        _adjust_zones(by_zone, drawn, points, shapes, len(map.legend))
    return Areas(
        classes=classes,
        zones=dict(zip(names, by_zone, strict=True)),
        points=len(points or ()),
        overall_accuracy=drawn.overall_accuracy() if drawn else None,
        extra_classes=legend.names[len(map.legend) :],
        sample_of_another_map=drawn is not None and drawn.other_strata is not None,
        quality=DoubtfulLand.of(whole_map) if has_quality else None,
        out_of_date=is_out_of_date(map),
    )


def doubtful_land(map: ClassMap, runner: Runner) -> DoubtfulLand | None:
    """None if the map has no quality layer."""
    if not side_files(map.path)["quality"].exists():
        return None
    return DoubtfulLand.of(_census(map, None, runner).by_tile)


def _census(map: ClassMap, shapes: ZoneShapes | None, runner: Runner) -> Census:
    """Of each pixel's class, paired with its quality if there is any."""
    with open_quality(map) as read_quality:

        def read(tile: Window) -> np.ndarray:
            classes = map.read(tile)
            return paired(read_quality(tile), classes) if read_quality else classes

        return census(map, read, shapes, runner)


def _by_class(sums: Any, column: str, shape: tuple[int, int]) -> np.ndarray:
    """Shaped (zone, class), from a census whose values may also hold the pixels' quality."""
    return cross_table(sums["zone"], sums["value"] % 256, sums[column], shape)


def _mapped_areas(
    sums: pd.DataFrame, zone_count: int, legend: Legend, has_quality: bool
) -> list[dict[str, ClassArea]]:
    shape = zone_count, len(legend)
    layers = [_by_class(sums, "hectares", shape)]
    if has_quality:
        quality = sums["value"] // 256
        layers += [_by_class(sums[quality == code], "hectares", shape) for code in DOUBTFUL]

    def class_area(hectares: list[float]) -> ClassArea:
        return ClassArea.model_validate(dict(zip(_MAPPED_FIELDS, hectares, strict=False)))

    # Most of many small zones lack most classes, and those share one record.
    nothing = class_area([0.0] * len(layers))
    areas = [dict.fromkeys(legend.names, nothing) for _ in range(zone_count)]
    zones, labels = np.nonzero(layers[0])
    found = np.stack([layer[zones, labels] for layer in layers], axis=-1)
    for zone, label, hectares in zip(zones.tolist(), labels.tolist(), found.tolist(), strict=True):
        areas[zone][legend.names[label]] = class_area(hectares)
    return areas


def _labelled_sample(
    points: ReferencePoints, map: ClassMap, whole_map: pd.DataFrame, extra_classes: tuple[str, ...]
) -> tuple[StratifiedSample, Legend]:
    """The points, once they are known to be fit to judge the map, and their legend."""
    shape = 1, len(map.legend)
    (hectares,) = _by_class(whole_map, "hectares", shape)
    (pixels,) = _by_class(whole_map, "pixels", shape)
    points.refuse_training_points(map, pixels)
    design = find_design(points, map, Strata(hectares, pixels))
    legend = reference_legend(points, map.legend, design.mapped, extra_classes)
    reference = np.array([legend.names.index(name) for name in points.rows["reference"]])
    return StratifiedSample(design.hectares, design.mapped, reference, design.other_strata), legend


def _adjust(classes: dict[str, ClassArea], drawn: StratifiedSample) -> None:
    for label, (name, area) in enumerate(classes.items()):
        estimates = {
            "adjusted_hectares": drawn.area(label),
            "users_accuracy": drawn.users_accuracy(label),
            "producers_accuracy": drawn.producers_accuracy(label),
        }
        classes[name] = area.model_copy(update=estimates)


def _adjust_zones(
    by_zone: list[dict[str, ClassArea]],
    drawn: StratifiedSample,
    points: ReferencePoints,
    shapes: ZoneShapes,
    map_classes: int,
) -> None:
    for zone, members in shapes.holding(*points.pixels).items():
        areas = by_zone[zone]
        has_enough = np.bincount(drawn.reference[members]) >= _FEWEST_POINTS
        for label in np.flatnonzero(has_enough).tolist():
            inside = np.zeros(len(points), bool)
            inside[members] = True
            mapped = np.array([area.mapped_hectares for area in areas.values()])
            adjusted = drawn.area_within(inside, mapped[:map_classes], label)
            name = list(areas)[label]
            areas[name] = areas[name].model_copy(update={"adjusted_hectares": adjusted})
