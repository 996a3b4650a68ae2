"""What each sensor measures, and how that is masked, composited and stored as 16-bit counts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .common.errors import unknown
from .common.options import parse_names

NODATA = -32768

type Bands = Mapping[str, tuple[str, ...]]
"""Band names by sensor name, in the order in which an array holds them."""


class Band(NamedTuple):
    name: str
    metres: int
    """The size of its own pixels."""
    common_name: str
    """As in STAC's `eo:common_name`, which some catalogs use to name their assets."""


class CloudMask(NamedTuple):
    """An asset of classes, and those of them that show the ground."""

    asset: str
    clear_classes: tuple[int, ...]


@dataclass(frozen=True)
class Sensor:
    name: str
    title: str
    variable: str
    """Its array in a cube, whose second dimension is `dimension`."""
    dimension: str
    known_bands: tuple[Band, ...]
    bands: tuple[str, ...]
    """Those that a cube holds by default."""
    quantity: Literal["reflectance", "backscatter"]
    """Reflectance is composited as it is. Backscatter is read as power and composited in dB."""
    scale: float
    """The step of a stored count, in `units`."""
    units: str
    long_name: str
    cloud_mask: CloudMask | None = None

    @property
    def count_variable(self) -> str:
        return f"{self.variable}_count"

    @property
    def all_bands(self) -> tuple[str, ...]:
        return tuple(band.name for band in self.known_bands)

    def band(self, name: str) -> Band:
        return self.known_bands[self.all_bands.index(name)]


S2 = Sensor(
    name="s2",
    title="Sentinel-2",
    variable="optical",
    dimension="band",
    known_bands=(
        Band("B02", 10, "blue"),
        Band("B03", 10, "green"),
        Band("B04", 10, "red"),
        Band("B05", 20, "rededge1"),
        Band("B06", 20, "rededge2"),
        Band("B07", 20, "rededge3"),
        Band("B08", 10, "nir"),
        Band("B8A", 20, "nir08"),
        Band("B11", 20, "swir16"),
        Band("B12", 20, "swir22"),
    ),
    bands=("B02", "B03", "B04", "B05", "B08", "B11", "B12"),
    quantity="reflectance",
    scale=1e-4,
    units="1",
    long_name="median surface reflectance",
    # Dark ground, vegetation, bare soil, water, and unclassified.
    cloud_mask=CloudMask("SCL", clear_classes=(2, 4, 5, 6, 7)),
)
S1 = Sensor(
    name="s1",
    title="Sentinel-1",
    variable="sar",
    dimension="polarization",
    known_bands=(Band("VV", 10, "vv"), Band("VH", 10, "vh")),
    bands=("VV", "VH"),
    quantity="backscatter",
    scale=1e-2,
    units="dB",
    long_name="median backscatter",
)
SENSORS = {sensor.name: sensor for sensor in (S2, S1)}


def default_bands() -> dict[str, tuple[str, ...]]:
    return {name: sensor.bands for name, sensor in SENSORS.items()}


def parse_sensors(sensors: str | Sequence[str]) -> tuple[str, ...]:
    """The value of `--sensors`, in the order of `SENSORS`."""
    chosen = set(parse_names(sensors)) or {""}
    strangers = chosen - SENSORS.keys()
    if strangers:
        raise unknown("sensor", min(strangers), SENSORS)
    return tuple(name for name in SENSORS if name in chosen)


def parse_bands(bands: str | Sequence[str] | None) -> dict[str, tuple[str, ...]]:
    """The value of `--bands`: `all`, or names. A sensor with none named keeps its default bands."""
    names = {re.sub(r"^B(\d)$", r"B0\1", name.upper()) for name in parse_names(bands)}
    known = {band for sensor in SENSORS.values() for band in sensor.all_bands}
    if names == {"ALL"}:
        names = known
    if names - known:
        raise unknown("band", min(names - known), known)
    return {
        name: tuple(band for band in sensor.all_bands if band in names) or sensor.bands
        for name, sensor in SENSORS.items()
    }
