"""`ds.crop`: pictures, a map and exports of a cube, or of any `.sel` or `.isel` of it.

Matplotlib is imported for the first picture, and not by `cube.open`.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..common.errors import CubeError
from ..common.options import parse_names
from ..common.stored_files import file_at
from ..sensors import SENSORS, parse_sensors
from . import layers
from .channels import Names, find_channels
from .export import export
from .layers import RasterLayer
from .maps import is_map_path, quality_beside
from .stored import not_stored, variables
from .view import View, When

if TYPE_CHECKING:
    from matplotlib.figure import Figure

NamesOrPaths = str | Path | Sequence[str | Path]


@xr.register_dataset_accessor("crop")
class CropAccessor:
    """Each picture is a Matplotlib figure. Large selections are drawn from the overviews."""

    def __init__(self, dataset: xr.Dataset) -> None:
        self._dataset = dataset

    @property
    def layers(self) -> list[str]:
        """The names that `show`, `explore` and `export` take, besides a map's path."""
        return layers.names(self._view().store)

    def show(self, layer: str | Path, months: When = None) -> Figure:
        """Any layer, by period if it has periods."""
        from . import pictures

        view = self._view(months)
        return pictures.show(view, self._layer(view, layer))

    def true_colour(self, months: When = None) -> Figure:
        """Red, green and blue."""
        return self.show("true_colour", months)

    def false_colour(self, months: When = None) -> Figure:
        """Short-wave infrared, near infrared and red, in which crops differ most."""
        return self.show("false_colour", months)

    def index(
        self, name: str = "NDVI", months: When = None, limits: Sequence[float] | None = None
    ) -> Figure:
        """Any band or index. `limits` are the ends of the colour scale."""
        from . import pictures

        view = self._view(months)
        channel = _only(find_channels(view.store, name), "channel")
        self._require_not_added(view, channel)
        return pictures.show(view, layers.channel(view.store, channel, limits))

    def gaps(self, months: When = None, sensor: str = "s2") -> Figure:
        """How many usable acquisitions each pixel had, and the share of the region with none."""
        from . import pictures

        return pictures.gaps(self._view(months), SENSORS[_only(parse_sensors(sensor), "sensor")])

    def labels(self, names: Names = None) -> Figure:
        """Label sources side by side; by default, all of them."""
        from . import pictures

        view = self._view()
        shown = [layers.labels(view.store, name) for name in _sources(view, names)]
        return pictures.side_by_side(view, shown)

    def conflicts(self, names: Names = None) -> Figure:
        """Where label sources, in order of priority, agree and differ."""
        from . import pictures

        view = self._view()
        return pictures.conflicts(view, _sources(view, names))

    def prediction(
        self, *maps: NamesOrPaths, labels: str | None = None, quality: bool = True
    ) -> Figure:
        """Maps from `cube predict` beside a label source; by default the cube's first, if any.

        With `quality`, also the MAP.quality.tif that lies beside each map.
        """
        from . import pictures

        paths = [file_at(path) for path in _listed(maps)]
        if not paths:
            raise CubeError("Give the path of a map from `cube predict`.")
        view = self._view()
        source = None
        if labels is not None or view.store.manifest.labels:
            source = _sources(view, labels)[0]
        return pictures.prediction(view, paths, source, quality)

    def trajectories(
        self, channels: Names = None, labels: str | None = None, classes: Names = None
    ) -> Figure:
        """Each class through the season, or only `classes`.

        By default NDVI, LSWI and VH, and the first label source.
        """
        from . import curves

        view = self._view()
        return curves.trajectories(view, channels, _sources(view, labels)[0], classes)

    def history(self, place: Any = None, channels: Names = None) -> Figure:
        """The season at (longitude, latitude), a shape in degrees, or a GeoDataFrame's fields.

        Several places are pooled in one curve. With no place, that of the selection.
        """
        from . import curves

        return curves.history(self._view(), place, channels)

    def explore(self, *first: NamesOrPaths) -> Any:
        """An ipyleaflet map of every layer, with a slider of periods. Those given come first."""
        from .interactive import interactive_map

        view = self._view()
        given = _listed(first)
        paths = [file_at(name) for name in given if is_map_path(name)]
        paths += [quality for path in paths for quality in quality_beside(path)]
        maps = dict(zip(paths, layers.maps(view.store, paths), strict=True))
        shown = [maps.get(file_at(name)) or self._layer(view, name) for name in given]
        shown += maps.values()
        others = [layers.find(view.store, name) for name in layers.names(view.store)]
        shown += [layer for layer in others if layer.style]
        return interactive_map(view, list({layer.title: layer for layer in shown}.values()))

    def export(
        self, layer: str | Path, out: str | Path, *, month: When = None, overwrite: bool = False
    ) -> Path:
        """Write a layer of the selection, at full resolution, as a Cloud-Optimized GeoTIFF.

        `month` chooses one period: a month, or any day of a shorter period.
        """
        view = self._view(month)
        return export(view, self._layer(view, layer), out, overwrite)

    def _view(self, when: When = None) -> View:
        return View.of(self._dataset).during(when)

    def _layer(self, view: View, given: NamesOrPaths) -> RasterLayer:
        name = _only(_listed([given]), "layer")
        self._require_not_added(view, name)
        return layers.find(view.store, name)

    def _require_not_added(self, view: View, name: str) -> None:
        """A variable of the user's own must not be mistaken for the layer of that name."""
        for added in self._dataset.data_vars.keys() - variables(view.store):
            if str(added).lower() == name.strip().lower():
                raise not_stored(f"`{added}`")


def _sources(view: View, names: Names) -> tuple[str, ...]:
    chosen = parse_names(names)
    view.store.require_labels(chosen)
    return chosen or tuple(view.store.manifest.labels)


def _listed(arguments: Sequence[Any]) -> list[str]:
    """Names and paths, each given alone or in a list."""
    listed = []
    for argument in arguments:
        if np.iterable(argument) and not isinstance(argument, str):
            listed += map(str, argument)
        else:
            listed.append(str(argument))
    return listed


def _only(names: Sequence[str], kind: str) -> str:
    if len(names) != 1:
        raise CubeError(f"Give one {kind} at a time, and not {len(names)}.")
    return names[0]
