"""Everything that can be drawn, explored or exported, by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ..common.errors import CubeError, unknown
from ..common.stored_files import StoredFile, file_at
from ..labelling.fusion import hard_labels
from ..legend import NO_LABEL, Legend, class_colours
from ..sensors import S1, S2, SENSORS, Sensor
from ..store import schema
from ..store.store import Store
from .channels import colour_scale, held_channels, read_channels
from .drawing import FALSE_COLOUR, TRUE_COLOUR
from .maps import is_map_path, is_quality_path, map_legend, map_titles, read_map
from .styles import QUALITY, Classes, Rgb, Style
from .view import View

_RGB_BANDS = {"true_colour": TRUE_COLOUR, "false_colour": FALSE_COLOUR}
_GAPS = {"gaps": S2, "radar_gaps": S1}
_ACQUISITIONS = Classes(
    ("no usable acquisition", "1 acquisition", "2", "3", "4", "5 or more"),
    ("#c1121f", "#fee090", "#c6dbef", "#6baed6", "#2171b5", "#08306b"),
)
_SUBSETS = Classes(schema.SUBSETS, ("#9ecae1", "#f2b134", "#7b5ea7"))
_REGION_COLOURS = ("#e9efe9", "#66c2a5", "#f7a1d0", "#c49c94", "#7b5ea7", "#c1121f")


@dataclass(frozen=True)
class RasterLayer:
    title: str
    bands: tuple[str, ...]
    read: Callable[[View], np.ndarray]
    """Shaped (band, y, x), in the view's first period."""
    style: Style | None = None
    """None for a stack of bands, which can only be exported."""
    by_period: bool = True
    file: StoredFile | None = None
    """The map that it reads, if it is not the cube's own."""

    def require_style(self) -> Style:
        """Its style, or the error for drawing a stack of bands."""
        if self.style is None:
            raise CubeError(f"'{self.title}' has many bands. Show one, such as {self.bands[0]}.")
        return self.style


def names(store: Store) -> list[str]:
    """The layers that this cube has."""
    manifest = store.manifest
    channels = held_channels(store)
    found = [name for name, bands in _RGB_BANDS.items() if bands.keys() <= set(channels)]
    found += channels
    found += [name for name, sensor in _GAPS.items() if sensor.name in manifest.sensors]
    found += [f"labels_{name}" for name in manifest.labels]
    if len(manifest.labels) > 1:
        found.append("conflicts")
    found += [f"split_{name}" for name in manifest.splits]
    found += [SENSORS[sensor].variable for sensor in manifest.sensors]
    return [*found, "features"]


def find(store: Store, wanted: str | Path) -> RasterLayer:
    """A layer by its name in any letter case, or a map by its path."""
    if is_map_path(wanted):
        return maps(store, [file_at(wanted)])[0]
    name = _own_spelling(store, str(wanted))
    if name in _RGB_BANDS:
        title = name.replace("_", " ").capitalize()
        return _channels(title, tuple(_RGB_BANDS[name]), Rgb(_RGB_BANDS[name]))
    if name in held_channels(store):
        return channel(store, name)
    if name in _GAPS:
        return gaps(_GAPS[name])
    if name == "conflicts":
        return conflicts(store, tuple(store.manifest.labels))
    kind, _, own_name = name.partition("_")
    if kind == "labels":
        return labels(store, own_name)
    if kind == "split":
        layout = schema.split(store.manifest, own_name)
        return _categories(f"Split '{own_name}'", lambda view: view.read(layout), _SUBSETS)
    stacks = {SENSORS[sensor].variable: bands for sensor, bands in store.manifest.bands.items()}
    return _channels(name, stacks.get(name) or store.feature_set().channels)


def backdrop(store: Store) -> RasterLayer:
    """The imagery to show beside a map: false colour, or the first that this cube has."""
    held = names(store)
    return find(store, "false_colour" if "false_colour" in held else held[0])


def channel(store: Store, name: str, limits: Sequence[float] | None = None) -> RasterLayer:
    """One band or index. `limits` are the ends of its colour scale."""
    return _channels(name, (name,), colour_scale(store, name, limits))


def gaps(sensor: Sensor) -> RasterLayer:
    """How many acquisitions made each pixel."""

    def read(view: View) -> np.ndarray:
        counts = view.read(schema.observations(view.store.manifest, sensor))
        codes = np.minimum(counts, len(_ACQUISITIONS.names) - 1)
        return np.where(view.inside(view.store.outline), codes, np.uint8(NO_LABEL))[None]

    title = f"Usable {sensor.title} acquisitions"
    return RasterLayer(title, ("acquisitions",), read, _ACQUISITIONS)


def labels(store: Store, name: str) -> RasterLayer:
    """One label source."""
    store.require_labels([name])
    layout = schema.labels(store.manifest, name)
    style = class_style(store, store.manifest.labels[name].legend)
    return _categories(f"Labels '{name}'", lambda view: view.read(layout), style)


def maps(store: Store, paths: Sequence[StoredFile]) -> list[RasterLayer]:
    """Class maps and their quality layers, each with a title of its own."""
    titles = map_titles(paths)
    legends = {path: map_legend(path) for path in paths if not is_quality_path(path)}
    styles = {path: class_style(store, own, legends.values()) for path, own in legends.items()}
    layers = []
    for path in paths:
        layer = _categories(titles[path], partial(read_map, path), styles.get(path, QUALITY))
        layers.append(replace(layer, file=path))
    return layers


def class_style(store: Store, legend: Legend, beside: Iterable[Legend] = ()) -> Classes:
    """A class has one colour in all of a cube's label sources, and in the legends `beside`."""
    sources = [source.legend for source in store.manifest.labels.values()]
    colours = class_colours(name for each in (*sources, *beside, legend) for name in each.names)
    return Classes(legend.names, tuple(colours[name] for name in legend.names))


def conflicts(store: Store, sources: Sequence[str]) -> RasterLayer:
    """The regions that training weighs, for sources in order of priority."""
    store.require_labels(sources)
    if len(sources) < 2:
        held = ",".join(store.manifest.labels)
        remedy = f'Name several, as in "{held}".' if "," in held else "Add one with `cube labels`."
        raise CubeError(f"Conflicts need two label sources or more. {remedy}")
    legends = {source: store.manifest.labels[source].legend for source in sources}
    shared = Legend.of(name for legend in legends.values() for name in legend.names)
    meanings = _region_meanings(sources)
    codes = np.full(len(_REGION_COLOURS) + 1, NO_LABEL, np.uint8)
    codes[list(meanings)] = range(len(meanings))

    def read(view: View) -> np.ndarray:
        stack = [
            legend.translate(view.read(schema.labels(store.manifest, source)), shared)
            for source, legend in legends.items()
        ]
        _, regions = hard_labels(np.stack(stack))
        return codes[regions]

    colours = tuple(_REGION_COLOURS[region - 1] for region in meanings)
    return _categories("Conflicts", read, Classes(tuple(meanings.values()), colours))


def _region_meanings(sources: Sequence[str]) -> dict[int, str]:
    """By the codes of `hard_labels`."""
    first, second, *rest = sources
    meanings = {1: f"{first} and {second} agree", 2: f"only {first}", 3: f"only {second}"}
    if rest:
        third = "/".join(rest)
        meanings |= {4: f"only {third}", 5: f"conflict, settled by {third}"}
    return meanings | {6: f"conflict, {first} wins"}


def _own_spelling(store: Store, wanted: str) -> str:
    known = {name.lower(): name for name in names(store)}
    name = wanted.strip().lower().replace("_color", "_colour")
    if name in known:
        return known[name]
    if name in _RGB_BANDS:
        raise CubeError(
            f"{name} needs the bands {', '.join(_RGB_BANDS[name])}, and the cube lacks some. "
            f"Build it with them, or choose from: {', '.join(known.values())}."
        )
    raise unknown("layer", wanted, known.values())


def _channels(title: str, channels: tuple[str, ...], style: Style | None = None) -> RasterLayer:
    return RasterLayer(title, channels, partial(read_channels, channels=channels), style)


def _categories(title: str, read: Callable[[View], np.ndarray], style: Classes) -> RasterLayer:
    return RasterLayer(title, (title,), lambda view: read(view)[None], style, by_period=False)
