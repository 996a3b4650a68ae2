"""A layer as a Cloud-Optimized GeoTIFF."""

from pathlib import Path

import numpy as np

from ..common.errors import CubeError
from ..common.files import refuse_input
from ..geo.cog import Contents, write_cog
from ..geo.grid import tiles_touching
from ..geo.projection import moved
from ..geo.window import Window
from ..periods import Period
from .channels import units
from .layers import RasterLayer
from .maps import is_map_path
from .styles import Classes, Rgb
from .view import View

_TILE = 1024


def export(view: View, layer: RasterLayer, out: str | Path, overwrite: bool) -> Path:
    """Write a layer at the view's pixels, and in its one period."""
    path = Path(out).expanduser()
    if "://" in str(out) or not is_map_path(path) or path.is_dir():
        raise CubeError(f"Cannot export to {out}. Give a local file that ends in .tif.")
    if layer.by_period and len(view.periods) > 1:
        names = [period.name for period in view.periods]
        raise CubeError(f"Choose one of {', '.join(names)}, as in month={names[0]!r}.")
    label_files = [source.source for source in view.store.manifest.labels.values()]
    refuse_input(path, [layer.file and str(layer.file), *label_files], option="name")
    if path.exists() and not overwrite:
        raise CubeError(f"{out} exists. Choose another name, or pass overwrite=True.")

    def read(tile: Window) -> np.ndarray:
        values = layer.read(view.part(tile))
        if not isinstance(layer.style, Rgb):
            return values
        rgba = np.moveaxis(layer.style.paint(values), -1, 0)
        return np.minimum(rgba[:3].clip(1), rgba[3])  # Zero is kept for nodata.

    tiles = tiles_touching(moved(view.store.outline, ~view.to_cube), view.shape, _TILE)
    write_cog(path, view.grid, _contents(layer, min(view.periods)), tiles, read)
    return path


def _contents(layer: RasterLayer, period: Period) -> Contents:
    tags = {}
    if layer.by_period:
        tags = {"MONTH": period.month, "FIRST_DAY": str(period.start), "LAST_DAY": str(period.end)}
    if isinstance(layer.style, Classes):
        classes = list(zip(layer.style.names, layer.style.colours, strict=True))
        return Contents(layer.bands, classes=classes, tags=tags)
    if isinstance(layer.style, Rgb):
        return Contents(layer.bands, nodata=0, rgb=True, tags=tags)
    return Contents(layer.bands, "float32", np.nan, [*map(units, layer.bands)], tags=tags)
