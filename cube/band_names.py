"""The usual spellings of Sentinel band names, in catalogs, files and tables."""

import re
from functools import lru_cache

from .sensors import SENSORS

_OTHER_SPELLINGS = {
    "re1": "B05",
    "re2": "B06",
    "re3": "B07",
    "re4": "B8A",
    "rededge4": "B8A",
    "nir1": "B08",
    "nir2": "B8A",
    "nirnarrow": "B8A",
    "narrownir": "B8A",
    "swir1": "B11",
    "swir2": "B12",
    "b08a": "B8A",
}
# Words that may stand beside a band's name without making it another quantity.
_QUALIFIER = re.compile(
    r"m?\d+|\d+m|mean|avg|average|median|p50|first|db|s[12][abcd]?|sentinel[12]?|sr|boa|l2a|raw"
    r"|reflectance|gamma0?|sigma0?|rtc|optical|sar|band"
)
_STANDARD_DEVIATION = re.compile(r"(?<![a-z])(std(dev)?|stdev|sd)(?![a-z])", re.I)


def band_name(text: object) -> str | None:
    """`B02` for B2, b02_mean, 0_B2, B02_10m, blue and so on; likewise `VV`, `VH` and `SCL`.

    B01, B09 and B10 are named too, although no cube holds them. None for anything else,
    such as NDVI, VV_minus_VH or B2_std.
    """
    word = _word(str(text))
    for sensor in SENSORS.values():
        for band in sensor.known_bands:
            if word in (band.name.lower(), band.common_name):
                return band.name
        if sensor.cloud_mask and word == sensor.cloud_mask.asset.lower():
            return sensor.cloud_mask.asset
    numbered = re.fullmatch(r"b(0?[1-9]|1[0-2])", word)
    return f"B{int(numbered[1]):02}" if numbered else _OTHER_SPELLINGS.get(word)


@lru_cache(1024)
def _word(text: str) -> str:
    """The one word that is left without qualifiers, or nothing."""
    lowered = text.lower()
    lowered = re.sub(r"(?<![a-z])band[\W_]?(?=\d)", "b", lowered)
    lowered = re.sub(r"red[\W_]?edge[\W_]?", "rededge", lowered)
    lowered = re.sub(
        r"(?<![a-z])(swir|nir)[\W_](?=(1|2|08|16|22|narrow)(?![\da-z]))", r"\1", lowered
    )
    words = [word for word in re.split(r"[\W_]+", lowered) if word]
    words = [word for word in words if not _QUALIFIER.fullmatch(word)]
    return words[0] if len(words) == 1 else ""


def statistic_name(text: object) -> str | None:
    """As `band_name`, and `B02_std` for a standard deviation such as B2_stdDev."""
    rest, found = _STANDARD_DEVIATION.subn("", str(text))
    band = band_name(rest)
    return f"{band}_std" if band and found else band
