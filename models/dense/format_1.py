"""Cards of format 1, whose runs took months and the seven default bands."""

from statistics import median
from typing import Any

from ...cube.periods import in_one_season

_BANDS = {"s2": ("B02", "B03", "B04", "B05", "B08", "B11", "B12"), "s1": ("VV", "VH")}
_METRES_IN_A_DEGREE = 111_320
_METRES_IN_A_FOOT = 0.3048
_USUAL_LEAF_RED = 0.03
_LEAST_RED_WITH_OFFSET = 0.09


def upgraded(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's card."""
    kept = {name: value for name, value in fields.items() if name != "resolution"}
    return kept | {
        "period": "month",
        "periods": in_one_season([(month, 1) for month in fields["months"]]),
        "bands": _BANDS,
        "pixel_metres": _pixel_metres(fields["resolution"]),
        "radiometry": _radiometry(fields),
        "test_splits": (fields["split_fingerprint"],),
    }


def _pixel_metres(resolution: str) -> tuple[float | None, float]:
    """From text such as `10 metre`. The width of a degree depends on a latitude that is unknown."""
    number, _, unit = resolution.partition(" ")
    if unit.startswith("degree"):
        return None, float(number) * _METRES_IN_A_DEGREE
    metres = float(number) * (_METRES_IN_A_FOOT if "foot" in unit else 1)
    return metres, metres


def _radiometry(fields: dict[str, Any]) -> dict[str, float]:
    """As much as the means of the channels tell."""

    def means(band: str) -> list[float]:
        at = list(fields["channels"]).index(band)
        rows = zip(fields["mean"], fields["deviation"], strict=True)
        return [mean[at] for mean, deviation in rows if deviation[at]]

    bands = {"near_infrared": "B08", "vv": "VV", "vh": "VH"}
    figures = {name: median(means(band)) for name, band in bands.items() if means(band)}
    if 0 < min(means("B04"), default=0) < _LEAST_RED_WITH_OFFSET:
        figures["leaf_red"] = _USUAL_LEAF_RED
    return figures
