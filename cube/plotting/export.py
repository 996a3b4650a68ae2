"""A layer as a Cloud-Optimized GeoTIFF."""

from pathlib import Path

import numpy as np

from ..common.errors import CubeError
from ..geo.cog import Contents, write_cog
from ..geo.grid import tiles_touching
from ..geo.projection import moved
from ..geo.window import Window
from .layers import Layer, units
from .styles import Classes, Composite
from .view import View

_TILE = 1024


def export(view: View, layer: Layer, out: str | Path, overwrite: bool) -> Path:
    path = Path(out).expanduser()
    if "://" in str(out) or path.suffix.lower() not in (".tif", ".tiff") or path.is_dir():
        raise CubeError(f"Cannot export to {out}. Give a local file that ends in .tif.")
    if layer.monthly and len(view.months) > 1:
        raise CubeError(
            f"Choose one of {', '.join(view.months)}, as in month={min(view.months)!r}."
        )
    if path.exists() and not overwrite:
        raise CubeError(f"{out} exists. Choose another name, or pass overwrite=True.")
    tags = {"MONTH": min(view.months)} if layer.monthly else {}
    style = layer.style
    if isinstance(style, Classes):
        classes = list(zip(style.names, style.colours, strict=True))
        contents = Contents(layer.bands, classes=classes, tags=tags)
    elif isinstance(style, Composite):
        contents = Contents(layer.bands, nodata=0, rgb=True, tags=tags)
    else:
        contents = Contents(layer.bands, "float32", np.nan, [*map(units, layer.bands)], tags=tags)

    def read(tile: Window) -> np.ndarray:
        values = layer.read(view.part(tile))
        if not isinstance(style, Composite):
            return values
        rgba = np.moveaxis(style.paint(values), -1, 0)
        return np.minimum(rgba[:3].clip(1), rgba[3])  # Zero is kept for nodata.

    tiles = tiles_touching(moved(view.store.outline, ~view.to_cube), view.shape, _TILE)
    write_cog(path, view.grid, contents, tiles, read)
    return path
