"""Maps of parcels: their shapes if the table has them, and else their points."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.spatial import KDTree

from ....cube.legend import Legend
from ....cube.parcels.geometry import read_geometry
from ..display import map_grid
from ..trials import PlannedRow
from .figures import RIGHT, WRONG, paired
from .subject import TableSubject

_CLOSE_UP_PARCELS = 60
_MOST_SHAPES = 5000


class _Ground:
    def __init__(self, parcels: pd.DataFrame, source: Path) -> None:
        lon, lat = parcels[["lon", "lat"]].to_numpy(float).T
        crs = f"+proj=laea +lon_0={np.median(lon)} +lat_0={np.median(lat)}"
        points = gpd.GeoSeries.from_xy(lon, lat, crs="EPSG:4326").to_crs(crs)
        self.places, self.shapes = np.column_stack([points.x, points.y]), None
        if (shapes := read_geometry(source)) is not None:
            shapes = gpd.GeoSeries(shapes.reindex(parcels["id"].astype(str)), crs=shapes.crs)
            shapes = shapes.to_crs(crs)
            self.shapes = shapes if (shapes.area > 0).all() else None

    def close_ups(self, *merits: np.ndarray) -> list[np.ndarray]:
        """For each merit, a dense neighbourhood with most of it, apart from the others."""
        count = min(_CLOSE_UP_PARCELS, max(2, len(self.places) // 4))
        distances, neighbours = np.array(KDTree(self.places).query(self.places, count))
        neighbours, reach, chosen = neighbours.astype(int), distances[:, -1], []
        taken = reach > np.median(reach)
        for merit in merits:
            centre = np.lexsort((reach, -merit[neighbours].sum(1), taken))[0]
            chosen.append(np.abs(self.places - self.places[centre]).max(1) <= reach[centre])
            taken |= chosen[-1][neighbours].any(1)
        return chosen

    def draw(
        self, panel: Any, shown: np.ndarray, codes: np.ndarray, key: Sequence[tuple[str, str]]
    ) -> None:
        colours = np.array([colour for _, colour in key])[codes[shown]]
        if self.shapes is not None and shown.sum() <= _MOST_SHAPES:
            self.shapes.loc[shown].plot(ax=panel, color=colours, edgecolor="white", linewidth=0.2)
        else:
            size = np.clip(12_000 / shown.sum(), 2, 40)
            panel.scatter(*self.places[shown].T, s=size, c=colours, linewidths=0)
        panel.set_aspect("equal", "datalim")
        panel.set(xlabel="", ylabel="")
        handles = [Patch(color=colour, label=f" {name}") for name, colour in key]
        panel.legend(handles=handles)

    def outline(self, panel: Any, shown: np.ndarray, name: str) -> None:
        low, high = self.places[shown].min(0), self.places[shown].max(0)
        x, y = np.array([low, (high[0], low[1]), high, (low[0], high[1]), low]).T
        panel.plot(x, y, color="black", linewidth=1)
        panel.annotate(name, high, weight="bold")


def study_area(subject: TableSubject, _: list[PlannedRow]) -> Figure:
    parcels = subject.table.parcels
    ground, everyone = _Ground(parcels, subject.table.source), np.full(len(parcels), True)
    labels, names = pd.factorize(parcels["label"], sort=True)
    folds, numbers = pd.factorize(parcels["fold"], sort=True, use_na_sentinel=False)
    classes = _classes(names.tolist())
    figure, (axes,) = map_grid(1, ["Labels", "Folds", "Labels, close up"], 4.2)
    (close,) = ground.close_ups(everyone)
    ground.draw(axes[0], everyone, labels, classes)
    ground.draw(axes[1], everyone, folds, _ramp([f"fold {number}" for number in numbers]))
    ground.draw(axes[2], close, labels, classes)
    ground.outline(axes[0], close, "")
    return figure


def decisions(subject: TableSubject, entries: list[PlannedRow]) -> Figure:
    """All scored parcels; then where the row mends most of the other's classes, and where it
    accepts most wrongly."""
    name, played, other_name, other = paired(entries)
    scorer, own = played.scorer, played.scorer.result
    source = (
        played.parcels.source if played.parcels.source == subject.replay else subject.table.source
    )
    ground, labels = _Ground(played.parcels.parcels, source), scorer.labels
    predicted, others = (each.probabilities[:, -1].argmax(1) for each in (own, other))
    classes = _classes([*scorer.classes, *["unknown to the run"] * (len(scorer.classes) in labels)])
    states = [("accepted, right", RIGHT), ("accepted, wrong", WRONG), ("deferred", "#555555")]
    dates = [*_ramp([f"{day:%d %b}" for day in own.checkpoints]), states[-1]]
    others_state = np.where(other.accepted, other.accepted_class != labels, 2)
    layers = {
        "Labels": (labels, classes),
        f"Full season: {other_name}": (others, classes),
        f"Full season: {name}": (predicted, classes),
        f"Decision: {other_name}": (others_state, states),
        f"Decision: {name}": (np.where(own.accepted, scorer.wrong, 2), states),
        f"Accepted on: {name}": (own.first, dates),
    }
    mended = (predicted == labels).astype(int) - (others == labels)
    close = ground.close_ups(mended, own.accepted & scorer.wrong)
    views = {"All": np.full(len(labels), True), "A": close[0], "B": close[1]}
    figure, axes = map_grid(len(views), list(layers), 2.5)
    for line, (view, shown) in zip(axes, views.items(), strict=True):
        for panel, (codes, key) in zip(line, layers.values(), strict=True):
            ground.draw(panel, shown, codes, key)
        line[0].set_ylabel(view)
        if view != "All":
            ground.outline(axes[0, 0], shown, view)
    return figure


def _classes(names: Sequence[str]) -> list[tuple[str, str]]:
    return list(zip(names, Legend(tuple(names)).colours, strict=True))


def _ramp(names: Sequence[str]) -> list[tuple[str, str]]:
    shares = np.linspace(0.05, 0.7, len(names))
    return [(name, to_hex(colormaps["plasma"](at))) for name, at in zip(names, shares, strict=True)]
