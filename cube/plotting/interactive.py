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
from .layers import RasterLayer
from .styles import Classes, Scale, Style
from .view import View

_MERCATOR = "EPSG:3857"
_EQUATOR = 2 * np.pi * 6378137
_HEIGHT = 560
_DEEPEST_ZOOM = 18
_LARGEST_SCREEN = 4096
_BLANK = np.zeros((1, 1, 4), np.uint8)
_PANEL_LAYOUT = {"padding": "6px", "width": "320px"}

type Bounds = Sequence[Sequence[float]]
"""Leaflet's ((south, west), (north, east))."""


def interactive_map(view: View, layers: Sequence[RasterLayer]) -> Any:
    """An ipyleaflet map that opens on the first layer."""
    leaflet = notebook_library("ipyleaflet")
    widgets = notebook_library("ipywidgets")
    for layer in layers:
        layer.require_style()
    whole = _bounds_of(view)
    overlay = leaflet.ImageOverlay(bounds=whole)
    # Naming the layers leaves out Leaflet's online basemap.
    result = leaflet.Map(
        layers=[overlay],
        center=np.mean(whole, axis=0).tolist(),
        zoom=_zoom_to_fit(whole),
        max_zoom=_DEEPEST_ZOOM,
        scroll_wheel_zoom=True,
        attribution_control=False,
        layout={"height": f"{_HEIGHT}px"},
    )
    choice = widgets.Dropdown(options=[(layer.title, at) for at, layer in enumerate(layers)])
    period_names = [period.name for period in view.periods]
    slider = widgets.SelectionSlider(options=period_names, continuous_update=False)
    key = widgets.HTML()
    clicked = widgets.HTML("Click for (longitude, latitude)")

    def redraw(change: object = None) -> None:
        layer = layers[choice.value]
        slider.disabled = not layer.by_period
        bounds = result.bounds or whole
        try:
            shown = view.at(view.periods[slider.index])
            picture, bounds = on_screen(shown, layer, bounds, result.zoom)
            key.value = _key(layer.require_style())
        except CubeError as error:  # A callback's traceback would go to a log that nobody reads.
            picture = _BLANK
            key.value = escape(str(error))
        with overlay.hold_sync():
            overlay.url = _data_url(picture)
            overlay.bounds = bounds

    def locate(**event: Any) -> None:
        if event["type"] == "click":
            latitude, longitude = event["coordinates"]
            clicked.value = f"({longitude:.5f}, {latitude:.5f})"

    redraw()
    result.observe(redraw, "bounds")
    result.on_interaction(locate)
    for control in (choice, slider):
        control.observe(redraw, "value")
    panel = widgets.VBox([choice, slider, key, clicked], layout=_PANEL_LAYOUT)
    result.add(leaflet.WidgetControl(widget=panel, position="topright"))
    result.add(leaflet.ScaleControl(position="bottomleft", imperial=False))
    return result


def on_screen(
    view: View, layer: RasterLayer, bounds: Bounds, zoom: float
) -> tuple[np.ndarray, Bounds]:
    """The part of a layer within `bounds`, as RGBA in the screen's own pixels, and its bounds."""
    lattice = _screen_lattice(zoom)
    window = _screen_window(_bounds_of(view), zoom) & _screen_window(bounds, zoom)
    window &= Window.square(window.top, window.left, _LARGEST_SCREEN)
    if not window.pixels:
        return _BLANK, bounds
    source_window = Warp(view.lattice, lattice, window).source_window
    valid_window = source_window & Window.whole(view.shape)
    if not valid_window.pixels:
        return _BLANK, bounds
    # Thinning keeps between a half and all of this, so about one pixel for each on screen.
    side = 1.5 * max(window.shape) * max(valid_window.shape) / max(source_window.shape)
    sample = view.part(valid_window).thinned(max(side, 1))
    colours = layer.require_style().paint(layer.read(sample))

    to_degrees = transformer(_MERCATOR, LON_LAT).transform
    west, south = to_degrees(*(lattice.transform @ (window.left, window.bottom)))
    east, north = to_degrees(*(lattice.transform @ (window.right, window.top)))
    picture = _warped(colours, Warp(sample.lattice, lattice, window))
    return picture, [(south, west), (north, east)]


def _warped(colours: np.ndarray, warp: Warp) -> np.ndarray:
    """RGBA pixels, each moved as one 32-bit number."""
    valid_window = warp.source_window & Window.whole(colours.shape[:2])
    padded = np.zeros((*warp.source_window.shape, 4), np.uint8)
    padded[valid_window.within(warp.source_window)] = colours[valid_window.slices]
    moved = np.ascontiguousarray(warp(padded.view(np.uint32)[..., 0]))
    return moved.view(np.uint8).reshape(*moved.shape, 4)


def _bounds_of(view: View) -> Bounds:
    west, south, east, north = in_lon_lat(box(view.window), view.store.grid).bounds
    return (south, west), (north, east)


def _zoom_to_fit(bounds: Bounds) -> int:
    for zoom in range(_DEEPEST_ZOOM, 1, -1):
        if max(_screen_window(bounds, zoom).shape) <= _HEIGHT:
            return zoom
    return 1


def _screen_lattice(zoom: float) -> Lattice:
    size = _EQUATOR / 256 / 2**zoom
    return Lattice(_MERCATOR, Affine.scale(size, -size))


def _screen_window(bounds: Bounds, zoom: float) -> Window:
    latitudes, longitudes = np.clip(bounds, (-85, -180), (85, 180)).T
    metres = transformer(LON_LAT, _MERCATOR).transform(longitudes, latitudes)
    (west, east), (south, north) = np.divide(metres, _screen_lattice(zoom).transform.a)
    return Window(*np.floor([-north, west, 1 - south, 1 + east]).astype(int).tolist())


def _data_url(picture: np.ndarray) -> str:
    png = io.BytesIO()
    Image.fromarray(picture).save(png, "png", compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _key(style: Style) -> str:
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
        text = escape(style.label)
    return f'<div style="line-height:1.4;max-height:300px;overflow:auto">{text}</div>'
