"""Everything that can be drawn, explored or exported, by name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..common.errors import CubeError, unknown
from ..features import CHANNELS, INDICES, OPTICAL_CHANNELS, features, physical
from ..labelling.fusion import hard_labels
from ..legend import NO_LABEL, Legend
from ..sensors import S1, S2, SENSORS, Sensor
from ..store import schema
from ..store.store import Store
from .drawing import FALSE_COLOUR, TRUE_COLOUR
from .maps import map_legend, read_map
from .styles import Classes, Composite, Scale, Style
from .view import View

# Fixed, so that a colour means the same in every month and every place.
_RANGES = {
    **dict.fromkeys(("B02", "B03", "B04"), (0, 0.2)),
    **dict.fromkeys(("B05", "B11", "B12"), (0, 0.4)),
    **dict.fromkeys(("NDVI", "EVI", "NDRE"), (0, 1)),
    "B08": (0, 0.6),
    "LSWI": (-0.3, 0.6),
    "GCVI": (0, 10),
    "VV": (-20, -4),
    "VH": (-28, -10),
    "VV_minus_VH": (2, 14),
    "VV_over_VH": (1, 20),
}
_COMPOSITES = {"true_colour": TRUE_COLOUR, "false_colour": FALSE_COLOUR}
_GAPS = {"gaps": S2, "radar_gaps": S1}
_PASSES = Classes(
    ("no usable pass", "1 pass", "2", "3", "4", "5 or more"),
    ("#c1121f", "#fee090", "#c6dbef", "#6baed6", "#2171b5", "#08306b"),
)
_SUBSETS = Classes(schema.SUBSETS, ("#9ecae1", "#f2b134", "#7b5ea7"))
_REGION_COLOURS = ("#e9efe9", "#66c2a5", "#f7a1d0", "#c49c94", "#7b5ea7", "#c1121f")


@dataclass(frozen=True)
class Layer:
    title: str
    bands: tuple[str, ...]
    read: Callable[[View], np.ndarray]
    """Shaped (band, y, x), in the view's first month."""
    style: Style | None = None
    """None for a stack of bands, which can only be exported."""
    monthly: bool = True


def names(store: Store) -> list[str]:
    """The layers that this cube has."""
    manifest = store.manifest
    found = [*_COMPOSITES] if S2.name in manifest.sensors else []
    found += [channel for channel in CHANNELS if _sensor_of(channel).name in manifest.sensors]
    found += [name for name, sensor in _GAPS.items() if sensor.name in manifest.sensors]
    found += [f"labels_{name}" for name in manifest.labels]
    found += ["conflicts"] * (len(manifest.labels) > 1)
    found += [f"split_{name}" for name in manifest.splits]
    return [*found, *(SENSORS[sensor].variable for sensor in manifest.sensors), "features"]


def find(store: Store, wanted: str | Path) -> Layer:
    """A layer by its name in any letter case, or a map by its path."""
    if Path(wanted).suffix.lower() in (".tif", ".tiff"):
        return class_map(Path(wanted).expanduser())
    known = {name.lower(): name for name in names(store)}
    if (name := known.get(str(wanted).strip().lower().replace("_color", "_colour"))) is None:
        raise unknown("layer", wanted, known.values())
    if name in _COMPOSITES:
        title, style = name.replace("_", " ").capitalize(), Composite(_COMPOSITES[name])
        return _channels(title, tuple(style.ceilings), style)
    if name in CHANNELS:
        return _channels(name, (name,), Scale(axis_label(name), *_RANGES[name]))
    if name in _GAPS:
        return _gaps(_GAPS[name])
    if name == "conflicts":
        return conflicts(store, tuple(store.manifest.labels))
    kind, _, own = name.partition("_")
    if kind == "labels":
        return labels(store, own)
    if kind == "split":
        layout = schema.split(store.manifest, own)
        return _categories(f"Split '{own}'", lambda view: view.read(layout), _SUBSETS)
    return _channels(name, {S2.variable: S2.bands, S1.variable: S1.bands}.get(name, CHANNELS))


def find_channel(store: Store, wanted: str) -> str:
    """One of this cube's channels, by its name in any letter case."""
    held = {name.lower(): name for name in names(store) if name in CHANNELS}
    if (name := held.get(str(wanted).strip().lower())) is None:
        raise unknown("channel", wanted, held.values())
    return name


def units(channel: str) -> str:
    if channel in S2.bands:
        return "reflectance"
    return "" if channel in INDICES else "ratio" if channel == "VV_over_VH" else "dB"


def axis_label(channel: str) -> str:
    return f"{channel} ({units(channel)})" if units(channel) else channel


def read_channels(view: View, month: str, channels: Sequence[str]) -> np.ndarray:
    """Float32, shaped (channel, y, x). Only the sensors behind these channels are read."""
    needed = set(map(_sensor_of, channels))
    optical, sar = (view.counts(sensor, month, sensor in needed) for sensor in (S2, S1))
    for sensor, counts in ((S2, optical), (S1, sar)):
        if set(channels) <= set(sensor.bands):
            return physical(counts[[sensor.bands.index(band) for band in channels]], sensor.scale)
    return features(optical, sar)[[CHANNELS.index(channel) for channel in channels]]


def labels(store: Store, name: str, legend: Legend | None = None) -> Layer:
    """In `legend`, so that a class has one colour in every panel."""
    store.require_labels([name])
    own, layout = store.manifest.labels[name].legend, schema.labels(store.manifest, name)
    legend = legend or own
    style = Classes(legend.names, legend.colours)
    return _categories(f"Labels '{name}'", lambda v: own.translate(v.read(layout), legend), style)


def shared_legend(store: Store, sources: Sequence[str]) -> Legend:
    store.require_labels(sources)
    return Legend.of(each for name in sources for each in store.manifest.labels[name].classes)


def conflicts(store: Store, sources: Sequence[str]) -> Layer:
    """The regions that training weighs, for sources in order of priority."""
    legend = shared_legend(store, sources)
    if len(sources) < 2:
        held = ",".join(store.manifest.labels)
        remedy = f'Name several, as in "{held}".' if "," in held else "Add one with `cube labels`."
        raise CubeError(f"Conflicts need two label sources or more. {remedy}")
    layers = [labels(store, name, legend) for name in sources]

    def read(view: View) -> np.ndarray:
        regions = hard_labels(np.concatenate([layer.read(view) for layer in layers]))[1]
        return codes[regions]

    first, second, *rest = sources
    third = "/".join(rest)
    meanings = [f"{first} and {second} agree", f"only {first}", f"only {second}"]
    meanings += [f"only {third}", f"conflict, settled by {third}"] if rest else ["", ""]
    meanings += [f"conflict, {first} wins"]
    shown = np.flatnonzero(meanings)
    codes = np.full(1 + len(meanings), NO_LABEL, np.uint8)
    codes[1 + shown] = range(len(shown))
    style = Classes(tuple(meanings[k] for k in shown), tuple(_REGION_COLOURS[k] for k in shown))
    return _categories("Conflicts", read, style)


def class_map(path: Path, legend: Legend | None = None) -> Layer:
    own = map_legend(path)
    legend = legend or own
    style = Classes(legend.names, legend.colours)
    return _categories(path.name, lambda view: own.translate(read_map(path, view), legend), style)


def _sensor_of(channel: str) -> Sensor:
    return S2 if CHANNELS.index(channel) < OPTICAL_CHANNELS else S1


def _channels(title: str, channels: tuple[str, ...], style: Style | None = None) -> Layer:
    return Layer(title, channels, lambda view: read_channels(view, view.months[0], channels), style)


def _categories(title: str, read: Callable[[View], np.ndarray], style: Classes) -> Layer:
    return Layer(title, (title,), lambda view: read(view)[None], style, monthly=False)


def _gaps(sensor: Sensor) -> Layer:
    def read(view: View) -> np.ndarray:
        passes = view.read(schema.observations(view.store.manifest, sensor), view.months[0])
        passes = np.minimum(passes, len(_PASSES.names) - 1)
        return np.where(view.inside(view.store.outline), passes, np.uint8(NO_LABEL))[None]

    return Layer(f"Usable {sensor.title} passes", ("passes",), read, _PASSES)
