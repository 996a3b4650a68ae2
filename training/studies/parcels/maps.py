"""Maps of parcels: their shapes if the table has them, and else their points."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import geopandas as gpd
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from ....cube.geo.projection import LON_LAT
from ....cube.legend import class_colours
from ....cube.parcels.reading import ParcelFile
from ....cube.parcels.register import Register
from ....cube.plotting.drawing import map_grid
from ..trials import PlannedRow
from .figures import ACCEPTED_KEY, RowPair
from .subject import TableSubject
from .worker import scored_file

_CLOSE_UP_PARCELS = 60
_MOST_SHAPES = 5000
_DEFERRED_KEY = {"deferred": "#555555"}


class _Theme(NamedTuple):
    """What colours the parcels of one panel."""

    codes: np.ndarray
    """Each parcel's position in `key`. -1 is the last."""
    key: dict[str, str]


class _ParcelMap:
    """Parcels in an equal-area projection around their middle."""

    def __init__(self, parcels: pd.DataFrame, file: ParcelFile) -> None:
        lon, lat = parcels[["lon", "lat"]].to_numpy(float).T
        crs = f"+proj=laea +lon_0={np.median(lon)} +lat_0={np.median(lat)}"
        points = gpd.GeoSeries.from_xy(lon, lat, crs=LON_LAT).to_crs(crs)
        self.places = np.column_stack([points.x, points.y])
        self.everyone = np.full(len(parcels), True)
        self.shapes = None
        shapes = Register.read(file).shapes(pd.Series(parcels["id"]))
        if shapes is not None:
            shapes = shapes.to_crs(crs)
            self.shapes = shapes if (shapes.area > 0).all() else None

    def close_ups(self, *merits: np.ndarray) -> list[np.ndarray]:
        """For each merit, a dense neighbourhood with most of it, apart from the others."""
        count = min(_CLOSE_UP_PARCELS, max(2, len(self.places) // 4))
        distances, neighbours = map(np.asarray, KDTree(self.places).query(self.places, count))
        reach = distances[:, -1]
        unsuitable = reach > np.median(reach)
        chosen = []
        for merit in merits:
            centre = np.lexsort((reach, -merit[neighbours].sum(1), unsuitable))[0]
            shown = np.abs(self.places - self.places[centre]).max(1) <= reach[centre]
            unsuitable |= shown[neighbours].any(1)
            chosen.append(shown)
        return chosen

    def draw(self, panel: Any, shown: np.ndarray, theme: _Theme) -> None:
        colours = np.array(list(theme.key.values()))[theme.codes[shown]]
        if self.shapes is not None and shown.sum() <= _MOST_SHAPES:
            self.shapes.loc[shown].plot(ax=panel, color=colours, edgecolor="white", linewidth=0.2)
        else:
            size = np.clip(12_000 / shown.sum(), 2, 40)
            panel.scatter(*self.places[shown].T, s=size, c=colours, linewidths=0)
        panel.set_aspect("equal", "datalim")
        panel.set(xlabel="", ylabel="")
        panel.figure.add_key(list(theme.key), list(theme.key.values()))

    def outline(self, panel: Any, shown: np.ndarray, name: str) -> None:
        west, south = self.places[shown].min(0)
        east, north = self.places[shown].max(0)
        panel.plot([west, east, east, west, west], [south, south, north, north, south], "k", lw=1)
        panel.annotate(name, (east, north), weight="bold")


def study_area(subject: TableSubject, _: list[PlannedRow]) -> Figure:
    """The parcels by label and by fold."""
    parcels = subject.table.parcels
    parcel_map = _ParcelMap(parcels, subject.file)
    labels, names = pd.factorize(parcels["label"], sort=True)
    folds, numbers = pd.factorize(parcels["fold"], sort=True, use_na_sentinel=False)
    by_label = _Theme(labels, class_colours(names.tolist()))
    by_fold = _Theme(folds, _ramp([f"fold {number}" for number in numbers]))
    figure, (axes,) = map_grid(1, ["Labels", "Folds", "Labels, close up"], 4.2)
    (close,) = parcel_map.close_ups(parcel_map.everyone)
    parcel_map.draw(axes[0], parcel_map.everyone, by_label)
    parcel_map.draw(axes[1], parcel_map.everyone, by_fold)
    parcel_map.draw(axes[2], close, by_label)
    parcel_map.outline(axes[0], close, "")
    return figure


def decisions(subject: TableSubject, rows: list[PlannedRow]) -> Figure:
    """All scored parcels, and two close-ups.

    In A the row fixes most of the other's classes, and in B it accepts most wrongly.
    """
    name, played, other_name, other, trial = RowPair.first_among(rows, subject)
    scorer = played.scorer
    own = scorer.result
    labels = scorer.labels
    predicted = own.probabilities[:, -1].argmax(1)
    other_predicted = other.probabilities[:, -1].argmax(1)
    class_names = list(scorer.classes)
    if len(scorer.classes) in labels:
        class_names.append("unknown to the run")
    classes = class_colours(class_names)
    dates = _ramp([f"{day:%d %b}" for day in own.checkpoints]) | _DEFERRED_KEY

    def decided(replay: Any) -> _Theme:
        codes = np.where(replay.accepted, replay.accepted_class != labels, -1)
        return _Theme(codes, ACCEPTED_KEY | _DEFERRED_KEY)

    themes = {
        "Labels": _Theme(labels, classes),
        f"Full season: {other_name}": _Theme(other_predicted, classes),
        f"Full season: {name}": _Theme(predicted, classes),
        f"Decision: {other_name}": decided(other),
        f"Decision: {name}": decided(own),
        f"Accepted on: {name}": _Theme(own.first, dates),
    }
    # Changed copies of the table have no shapes.
    file = scored_file(trial) if trial.score["year"] is None else subject.file
    parcel_map = _ParcelMap(played.parcels.parcels, file)
    fixed = (predicted == labels).astype(int) - (other_predicted == labels)
    most_fixed, most_wrong = parcel_map.close_ups(fixed, own.accepted & scorer.wrong)
    views = {"All": parcel_map.everyone, "A": most_fixed, "B": most_wrong}
    figure, axes = map_grid(len(views), list(themes), 2.5)
    for panels, (view, shown) in zip(axes, views.items(), strict=True):
        for panel, theme in zip(panels, themes.values(), strict=True):
            parcel_map.draw(panel, shown, theme)
        panels[0].set_ylabel(view)
        if view != "All":
            parcel_map.outline(axes[0, 0], shown, view)
    return figure


def _ramp(names: Sequence[str]) -> dict[str, str]:
    colours = colormaps["plasma"](np.linspace(0.05, 0.7, len(names)))
    return dict(zip(names, map(to_hex, colours), strict=True))
