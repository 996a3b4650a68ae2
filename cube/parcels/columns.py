"""The columns of a parcel table, and the other names that they go by."""

from collections.abc import Sequence

import numpy as np

from ..band_names import statistic_name
from ..common.errors import CubeError
from ..common.tables import Kind
from ..common.tables.headers import plain
from ..sensors import S1, S2

OPTICAL = "s2"
BY_ORBIT = {"ascending": "s1a", "descending": "s1d"}
MIXED_ORBITS = "s1"
RADAR = (*BY_ORBIT.values(), MIXED_ORBITS)
SENSORS = (OPTICAL, *RADAR)

OPTICAL_BANDS = S2.all_bands
POLARISATIONS = S1.all_bands
POLARISATION_DIFFERENCE = "VV_minus_VH"
RADAR_BANDS = (*POLARISATIONS, POLARISATION_DIFFERENCE)
DEVIATION = "_std"
"""Ends the name of a band's standard deviation within the parcel."""

_SAMPLE_ROWS = 100_000


def measures(sensor: str) -> tuple[str, ...]:
    """The columns that a sensor's rows may fill: band means, then their standard deviations."""
    bands = OPTICAL_BANDS if sensor == OPTICAL else RADAR_BANDS
    return (*bands, *(band + DEVIATION for band in bands))


BAND_MEASURES = (*measures(OPTICAL), *measures(MIXED_ORBITS))
MEASURES = (*BAND_MEASURES, "cloud")
ATTRIBUTES = ("lon", "lat", "label", "declared", "block", "fold")
REQUIRED = ("id", "date", "lon", "lat")
KINDS: dict[str, Kind] = {
    "id": "key",
    "date": "date",
    "sensor": "text",
    **dict.fromkeys((*MEASURES, "lon", "lat"), "number"),
    **dict.fromkeys(("label", "declared", "block", "fold"), "text"),
}
OTHER_NAMES = {"date": ["system:time_start"], "orbit": ["orbitProperties_pass"]}
"""As Earth Engine has them."""


def band_aliases(header: Sequence[str], source: object) -> dict[str, list[str]]:
    """The header's own spelling of each band that it names otherwise, such as B2 for B02."""
    spelled = {plain(name) for name in header}
    aliases: dict[str, list[str]] = {}
    for name in header:
        measure = statistic_name(name)
        if measure is None or measure not in BAND_MEASURES or plain(measure) in spelled:
            continue
        if measure in aliases:
            raise CubeError(
                f"{source}: both {aliases[measure][0]} and {name} could be {measure}. "
                f"Rename the one to use to {measure}."
            )
        aliases[measure] = [name]
    return aliases


def thinned(values: np.ndarray) -> np.ndarray:
    """Rows from all over a column, few enough for quick percentiles."""
    return values[:: len(values) // _SAMPLE_ROWS + 1]
