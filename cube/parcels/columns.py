"""The columns of a parcel table, and the other names that they go by."""

from collections.abc import Sequence

import numpy as np

from ..band_names import statistic_name
from ..common.errors import CubeError
from ..common.tables import Kind
from ..common.tables.headers import plain
from ..sensors import S1, S2

OPTICAL = "s2"
RADAR = ("s1a", "s1d", "s1")
SENSORS = (OPTICAL, *RADAR)

OPTICAL_BANDS = S2.all_bands
POLARISATIONS = S1.all_bands
RADAR_BANDS = (*POLARISATIONS, "VV_minus_VH")
DEVIATION = "_std"
"""Ends the name of a band's standard deviation within the parcel."""

_SAMPLE_ROWS = 100_000


def measures(sensor: str) -> tuple[str, ...]:
    """The columns that a sensor's rows may fill: band means, then their standard deviations."""
    bands = OPTICAL_BANDS if sensor == OPTICAL else RADAR_BANDS
    return (*bands, *(band + DEVIATION for band in bands))


BAND_MEASURES = (*measures(OPTICAL), *measures("s1"))
MEASURES = (*BAND_MEASURES, "cloud")
ATTRIBUTES = ("lon", "lat", "label", "declared", "block", "fold")
REQUIRED = ("id", "date", "sensor", "lon", "lat")
KINDS: dict[str, Kind] = {
    "id": "key",
    "date": "date",
    "sensor": "text",
    **dict.fromkeys((*MEASURES, "lon", "lat"), "number"),
    **dict.fromkeys(("label", "declared", "block", "fold"), "text"),
}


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
