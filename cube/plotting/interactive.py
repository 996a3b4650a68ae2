"""A pan-and-zoom map. The kernel draws what is on screen and sends it, so no server is involved."""

import base64
import io
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np
from affine import Affine
from matplotlib import colormaps
from matplotlib.colors import to_hex
from PIL import Image

from ..common.errors import CubeError
from ..geo.grid import box, in_lon_lat
from ..geo.projection import LON_LAT, transformer
from ..geo.warp import Lattice, Warp
from ..geo.window import Window
from .extras import notebook_library
from .layers import Layer
from .styles import Classes, Scale, Style
from .view import View

_MERCATOR = "EPSG:3857"
_EQUATOR = 2 * np.pi * 6378137
_HEIGHT = 560
_DEEPEST_ZOOM = 18
_LARGEST_SCREEN = 4096

Bounds = Sequence[Sequence[float]]
"""Leaflet's ((south, west), (north, east))."""


def interactive_map(view: View, layers: Sequence[Layer]) -> Any:
    leaflet, widgets = notebook_library("ipyleaflet"), notebook_library("ipywidgets")
    if stacks := [layer for layer in layers if layer.style is None]:
        raise CubeError(f"'{stacks[0].title}' has many bands. Show one: {stacks[0].bands[0]}.")
    west, south, east, north = in_lon_lat(box(view.window), view.store.grid).bounds
    whole = (south, west), (north, east)
    fits = (z for z in range(_DEEPEST_ZOOM, 0, -1) if max(_screen(whole, z)[1].shape) <= _HEIGHT)
    overlay = leaflet.ImageOverlay(bounds=whole)
    # Naming the layers leaves out Leaflet's online basemap.
    result = leaflet.Map(
        layers=[overlay],
        center=((south + north) / 2, (west + east) / 2),
        zoom=next(fits, 1),
        max_zoom=_DEEPEST_ZOOM,
        scroll_wheel_zoom=True,
        attribution_control=False,
        layout={"height": f"{_HEIGHT}px"},
    )
    choice = widgets.Dropdown(options=[(each.title, n) for n, each in enumerate(layers)])
    month = widgets.SelectionSlider(options=view.months, continuous_update=False)
    key, clicked = widgets.HTML(), widgets.HTML("Click for (longitude, latitude)")

    def redraw(change: object = None) -> None:
        layer = layers[choice.value]
        month.disabled = not layer.monthly
        bounds = result.bounds or whole
        try:
            picture, bounds = on_screen(view.during(month.value), layer, bounds, result.zoom)
            key.value = _key(layer.style)
        except CubeError as error:  # A callback's traceback would go to a log that nobody reads.
            picture, key.value = np.zeros((1, 1, 4), np.uint8), escape(str(error))
        with overlay.hold_sync():
            overlay.url, overlay.bounds = _data_url(picture), bounds

    def locate(**event: Any) -> None:
        if event["type"] == "click":
            clicked.value = "({1:.5f}, {0:.5f})".format(*event["coordinates"])

    redraw()
    result.observe(redraw, "bounds")
    result.on_interaction(locate)
    for control in (choice, month):
        control.observe(redraw, "value")
    panel = widgets.VBox([choice, month, key, clicked], layout={"padding": "6px", "width": "320px"})
    result.add(leaflet.WidgetControl(widget=panel, position="topright"))
    result.add(leaflet.ScaleControl(position="bottomleft", imperial=False))
    return result


def on_screen(view: View, layer: Layer, bounds: Bounds, zoom: float) -> tuple[np.ndarray, Bounds]:
    """The part of a layer within `bounds`, as RGBA in the screen's own pixels, and its bounds."""
    assert layer.style
    west, south, east, north = in_lon_lat(box(view.window), view.store.grid).bounds
    lattice, window = _screen(((south, west), (north, east)), zoom)
    window &= _screen(bounds, zoom)[1]
    window &= Window.square(window.top, window.left, _LARGEST_SCREEN)
    nothing = np.zeros((1, 1, 4), np.uint8), bounds
    if not window.pixels:
        return nothing
    needs = Warp(view.lattice, lattice, window).source_window
    if not (held := needs & Window.whole(view.shape)).pixels:
        return nothing
    # Thinning keeps between a half and all of this, so about one pixel for each on screen.
    detail = 1.5 * max(window.shape) * max(held.shape) / max(needs.shape)
    sample = view.part(held).thinned(max(detail, 1))
    warp = Warp(sample.lattice, lattice, window)
    held = warp.source_window & Window.whole(sample.shape)
    colours = np.zeros((*warp.source_window.shape, 4), np.uint8)
    colours[held.within(warp.source_window)] = layer.style.paint(layer.read(sample))[held.slices]
    picture = warp(colours.view(np.uint32)[..., 0])
    corners = [(window.left, window.bottom), (window.right, window.top)]
    to_degrees = transformer(_MERCATOR, LON_LAT).transform
    placed = [to_degrees(*(lattice.transform @ corner))[::-1] for corner in corners]
    return np.ascontiguousarray(picture).view(np.uint8).reshape(*window.shape, 4), placed


def _screen(bounds: Bounds, zoom: float) -> tuple[Lattice, Window]:
    size = _EQUATOR / 256 / 2**zoom
    latitudes, longitudes = np.clip(bounds, (-85, -180), (85, 180)).T
    x, y = np.divide(transformer(LON_LAT, _MERCATOR).transform(longitudes, latitudes), size)
    edges = np.floor([-y[1], x[0], 1 - y[0], 1 + x[1]]).astype(int).tolist()
    return Lattice(_MERCATOR, Affine.scale(size, -size)), Window(*edges)


def _data_url(picture: np.ndarray) -> str:
    Image.fromarray(picture).save(png := io.BytesIO(), "png", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _key(style: Style | None) -> str:
    def swatch(width: int, background: str) -> str:
        size = f"display:inline-block;height:11px;width:{width}px"
        return f'<span style="{size};background:{background}"></span>'

    if isinstance(style, Classes):
        pairs = zip(style.names, style.colours, strict=True)
        text = "<br>".join(f"{swatch(11, colour)} {escape(name)}" for name, colour in pairs)
    elif isinstance(style, Scale):
        stops = ",".join(map(to_hex, colormaps[style.colormap](np.linspace(0, 1, 9))))
        bar = swatch(120, f"linear-gradient(to right,{stops})")
        text = f"{style.low:g} {bar} {style.high:g} &nbsp; {escape(style.label)}"
    else:
        text = escape(style.label if style else "")
    return f'<div style="line-height:1.4;max-height:300px;overflow:auto">{text}</div>'
