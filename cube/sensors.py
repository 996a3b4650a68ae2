"""What is measured, and how it is stored as 16-bit counts."""

from collections.abc import Sequence
from dataclasses import dataclass

from .common.errors import unknown

NODATA = -32768


@dataclass(frozen=True)
class Sensor:
    name: str
    title: str
    variable: str
    dimension: str
    bands: tuple[str, ...]
    scale: float
    units: str
    long_name: str

    @property
    def count_variable(self) -> str:
        return f"{self.variable}_count"


S2 = Sensor(
    name="s2",
    title="Sentinel-2",
    variable="optical",
    dimension="band",
    bands=("B02", "B03", "B04", "B05", "B08", "B11", "B12"),
    scale=1e-4,
    units="1",
    long_name="monthly median surface reflectance",
)
S1 = Sensor(
    name="s1",
    title="Sentinel-1",
    variable="sar",
    dimension="polarization",
    bands=("VV", "VH"),
    scale=1e-2,
    units="dB",
    long_name="monthly median backscatter",
)
SENSORS = {"s2": S2, "s1": S1}


def parse_sensors(sensors: str | Sequence[str]) -> tuple[str, ...]:
    names = sensors.split(",") if isinstance(sensors, str) else sensors
    chosen = {name.strip().lower() for name in names} or {""}
    if strangers := chosen - SENSORS.keys():
        raise unknown("sensor", min(strangers), SENSORS)
    return tuple(name for name in SENSORS if name in chosen)
