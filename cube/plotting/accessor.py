"""`ds.crop`: pictures, a map and exports of a cube, or of any `.sel` or `.isel` of it."""

from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..common.errors import CubeError
from ..common.options import parse_names
from ..legend import NO_LABEL, Legend
from ..sensors import parse_sensors
from . import layers
from .export import export
from .layers import Layer
from .maps import is_exact, map_legend
from .stored import computed, variables
from .styles import Classes, Scale
from .view import Months, View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DIFFERENCES = Classes(("agrees", "differs"), ("#d9e4dd", "#c1121f"))


@xr.register_dataset_accessor("crop")
class CropAccessor:
    """Each picture is a Matplotlib figure. Large selections are drawn from the overviews."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @property
    def layers(self) -> list[str]:
        """The names that `show`, `explore` and `export` take, besides a map's path."""
        return layers.names(View.of(self._dataset).store)

    def show(self, layer: str | Path, months: Months = None) -> "Figure":
        """Any layer, by month if it has months."""
        pictures, view = self._drawing(months)
        found = self._layer(view, layer)
        return pictures.draw(view, pictures.panels_of(view, found), found.title * found.monthly)

    def true_colour(self, months: Months = None) -> "Figure":
        """Red, green and blue."""
        return self.show("true_colour", months)

    def false_colour(self, months: Months = None) -> "Figure":
        """Short-wave infrared, near infrared and red, in which crops differ most."""
        return self.show("false_colour", months)

    def index(
        self, name: str = "NDVI", months: Months = None, limits: tuple[float, float] | None = None
    ) -> "Figure":
        """Any of the sixteen channels. `limits` are the ends of the colour scale."""
        pictures, view = self._drawing(months)
        layer = self._layer(view, layers.find_channel(view.store, name))
        if limits and isinstance(layer.style, Scale):
            if not limits[0] < limits[1]:
                raise CubeError("Give limits as (low, high).")
            layer = replace(layer, style=replace(layer.style, low=limits[0], high=limits[1]))
        return pictures.draw(view, pictures.panels_of(view, layer), layer.title)

    def gaps(self, months: Months = None, sensor: str = "s2") -> "Figure":
        """How many usable passes each pixel had, and the share of the region that had none."""
        pictures, view = self._drawing(months)
        layer = layers.find(view.store, "gaps" if "s2" in parse_sensors(sensor) else "radar_gaps")
        panels = [
            panel._replace(title=f"{panel.title}: {pictures.share(panel.values, [0])} unseen")
            for panel in pictures.panels_of(view, layer)
        ]
        return pictures.draw(view, panels, layer.title)

    def labels(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Label sources side by side; by default, all of them."""
        pictures, view = self._drawing()
        sources = _sources(view, names)
        legend = layers.shared_legend(view.store, sources)
        shown = [layers.labels(view.store, name, legend) for name in sources]
        return pictures.draw(view, [pictures.panels_of(view, layer)[0] for layer in shown])

    def conflicts(self, names: str | Sequence[str] | None = None) -> "Figure":
        """Where label sources, in order of priority, agree and differ."""
        pictures, view = self._drawing()
        (panel,) = pictures.panels_of(view, layers.conflicts(view.store, _sources(view, names)))
        codes = [k for k, name in enumerate(panel.style.names) if name.startswith("conflict, ")]
        title = f"Conflicts: {pictures.share(panel.values, codes)} of labelled pixels"
        return pictures.draw(view, [panel._replace(title=title)])

    def prediction(self, *maps: str | Path, labels: str | None = None) -> "Figure":
        """Maps from `cube predict` beside a label source; by default the cube's first."""
        if not maps:
            raise CubeError("Give the path of a map from `cube predict`.")
        pictures, view = self._drawing()
        paths, source = [Path(path).expanduser() for path in maps], _sources(view, labels)[0]
        legends = [view.store.manifest.labels[source].legend, *map(map_legend, paths)]
        legend = Legend.of(name for each in legends for name in each.names)
        shown = [layers.labels(view.store, source, legend)]
        shown += [layers.class_map(path, legend) for path in paths]
        panels = [pictures.panels_of(view, layer)[0] for layer in shown]
        if len(maps) == 1 and is_exact(view):
            reference, predicted = (panel.values for panel in panels)
            unscored = (reference == NO_LABEL) | (predicted == NO_LABEL)
            differs = np.where(unscored, np.uint8(NO_LABEL), reference != predicted)
            title = f"{pictures.share(differs, [1])} differ, training blocks included"
            panels.append(pictures.Panel(title, differs, _DIFFERENCES))
        return pictures.draw(view, panels)

    def trajectories(
        self, channels: str | Sequence[str] | None = None, labels: str | None = None
    ) -> "Figure":
        """Each class through the season; by default NDVI, LSWI and VH, and the first labels."""
        from .curves import trajectories

        view = View.of(self._dataset)
        return trajectories(view, channels, _sources(view, labels)[0])

    def history(self, place: Any = None, channels: str | Sequence[str] | None = None) -> "Figure":
        """The season at (longitude, latitude), a shape in degrees, or a GeoDataFrame's fields.

        Several fields are pooled in one curve. With no place, that of the selection.
        """
        from .curves import history

        return history(View.of(self._dataset), place, channels)

    def explore(self, *first: str | Path) -> Any:
        """An ipyleaflet map of every layer, with a month slider. Those given come first."""
        from .interactive import interactive_map

        view = View.of(self._dataset)
        given = {layer.title: layer for layer in (self._layer(view, name) for name in first)}
        others = (layers.find(view.store, name) for name in layers.names(view.store))
        shown = given | {layer.title: layer for layer in others if layer.style}
        return interactive_map(view, list(shown.values()))

    def export(
        self, layer: str, out: str | Path, *, month: Months = None, overwrite: bool = False
    ) -> Path:
        """Write a layer of the selection, at full resolution, as a Cloud-Optimized GeoTIFF."""
        view = View.of(self._dataset).during(month)
        return export(view, self._layer(view, layer), out, overwrite)

    def _layer(self, view: View, name: str | Path) -> Layer:
        """A variable of the user's own must not be mistaken for the layer of that name."""
        for added in self._dataset.data_vars.keys() - variables(view.store):
            if str(added).lower() == str(name).strip().lower():
                raise computed(f"`{added}`")
        return layers.find(view.store, name)

    def _drawing(self, months: Months = None) -> tuple[Any, View]:
        """Matplotlib is imported for the first picture, not by `cube.open`."""
        pictures = import_module(".pictures", __package__)
        return pictures, View.of(self._dataset).during(months).thinned(pictures.SIDE)


def _sources(view: View, names: str | Sequence[str] | None) -> tuple[str, ...]:
    view.store.require_labels(chosen := parse_names(names))
    return chosen or tuple(view.store.manifest.labels)
