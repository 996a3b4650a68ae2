"""A cube's bands and indices on a view's pixels, with their units and colour scales."""

from collections.abc import Sequence

import numpy as np

from ..common.errors import CubeError, unknown
from ..common.options import parse_names
from ..features import offered_channels, sensor_of
from ..indices import INDICES
from ..sensors import NODATA, SENSORS
from ..store import schema
from ..store.store import Store
from .styles import Scale
from .view import View

Names = str | Sequence[str] | None
"""A list of names, or text with commas between them."""

# Fixed, so that a colour means the same in every period and every place.
_RANGES = {
    **dict.fromkeys(("B02", "B03", "B04"), (0, 0.2)),
    **dict.fromkeys(("B05", "B11", "B12"), (0, 0.4)),
    **dict.fromkeys(("B06", "B07", "B08", "B8A"), (0, 0.6)),
    **dict.fromkeys(("NDVI", "EVI", "NDRE"), (0, 1)),
    "LSWI": (-0.3, 0.6),
    "GCVI": (0, 10),
    "VV": (-20, -4),
    "VH": (-28, -10),
    "VV_minus_VH": (2, 14),
    "VV_over_VH": (1, 20),
}
_INDEX_UNITS = {"VV_minus_VH": "dB", "VV_over_VH": "ratio"}
_RANGE_SAMPLE_SIDE = 128
_RANGE_PERCENTILES = (2, 98)


def held_channels(store: Store) -> list[str]:
    """The cube's bands, and every index that they allow."""
    bands = {band for own in store.manifest.bands.values() for band in own}
    indices = [name for name, index in INDICES.items() if bands.issuperset(index.bands)]
    return list(dict.fromkeys([*offered_channels(store.manifest.bands), *indices]))


def find_channels(store: Store, wanted: Names) -> list[str]:
    """Channels of this cube, by their names in any letter case."""
    held = {name.lower(): name for name in held_channels(store)}
    names = parse_names(wanted)
    for name in names:
        if name not in held:
            raise unknown("channel", name.upper(), held.values())
    return [held[name] for name in names]


def units(channel: str) -> str:
    """Empty for an index that has none."""
    if channel in INDICES:
        return _INDEX_UNITS.get(channel, "")
    sensor = SENSORS[sensor_of(channel)]
    return "reflectance" if sensor.quantity == "reflectance" else sensor.units


def axis_label(channel: str) -> str:
    return f"{channel} ({units(channel)})" if units(channel) else channel


def colour_scale(store: Store, channel: str, limits: Sequence[float] | None = None) -> Scale:
    """Between `limits`, or else the same for every part and period of the cube."""
    if limits is None:
        limits = _RANGES.get(channel) or _usual_range(store, channel)
    if np.shape(limits) != (2,) or not limits[0] < limits[1]:
        raise CubeError("Give limits as (low, high).")
    return Scale(axis_label(channel), float(limits[0]), float(limits[1]))


def read_channels(view: View, channels: Sequence[str]) -> np.ndarray:
    """Float32, shaped (channel, y, x), in the view's first period.

    Only the sensors behind these channels are read.
    """
    manifest = view.store.manifest
    feature_set = view.store.feature_set(channels)
    bands_used = set(channels).union(*(INDICES[each].bands for each in channels if each in INDICES))
    stored = []
    for name, sensor in SENSORS.items():
        if bands_used.intersection(manifest.bands.get(name, ())):
            stored.append(view.read(schema.measurements(manifest, sensor)))
        else:
            shape = (len(feature_set.bands[name]), *view.shape)
            stored.append(np.broadcast_to(np.int16(NODATA), shape))
    return feature_set(*stored)


def _usual_range(store: Store, channel: str) -> tuple[float, float]:
    sample = View.whole(store).thinned(_RANGE_SAMPLE_SIDE)
    values = np.array([read_channels(sample.at(period), [channel]) for period in sample.periods])
    observed = values[np.isfinite(values)]
    low, high = np.percentile(observed, _RANGE_PERCENTILES) if observed.size else (0, 0)
    return float(low), float(high if high > low else low + 1)
