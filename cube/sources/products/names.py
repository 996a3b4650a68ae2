"""What the path of a band's file says: its band, its time and its scene."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from ...band_names import band_name

_BAND = re.compile(
    r"(?<![a-z\d+])(b\d\d?a?|scl|vv|vh|blue|green|red[-_ ]?edge[-_ ]?\d|red|nir(?:08|09)?"
    r"|swir[-_]?(?:16|22|1|2)|scene[-_ ]classification(?:[-_ ]map)?)(?![a-z\d+])",
    re.I,
)
_METRES = re.compile(r"(?<![a-z\d])R?(\d\d)m(?![a-z\d])", re.I)
_TIME = re.compile(
    r"(?<!\d)(20[1-9]\d)([-_./]?)(0[1-9]|1[0-2])\2([0-3]\d)"
    r"(?:T?([0-2]\d)[-_:]?([0-5]\d)[-_:]?([0-5]\d))?(?!\d)",
    re.I,
)
_DATE_IN_FOLDERS = re.compile(r"(?<!\d)(20[1-9]\d)/(\d\d?)/(\d\d?)/")
# Quality masks and derived layers name a band too.
_NOT_A_BAND = re.compile(
    r"(?<![a-z])(msk|qi_data|std|stddev|minus|over|ratio|preview)(?![a-z])", re.I
)


class BandFile(NamedTuple):
    band: str
    metres: int
    """0 if the name does not say."""
    scene: str
    """The path without its band and resolution, which the files of one scene share."""
    time: datetime | None


def read_name(parts: Sequence[str]) -> BandFile | None:
    """From a file's folders and its name without the suffix. None if they name no band."""
    if _NOT_A_BAND.search("/".join(parts[-2:])):
        return None
    rest = list(parts)
    matches = list(_BAND.finditer(parts[-1]))
    if matches:
        last = matches[-1]
        band = "SCL" if "class" in last[0].lower() else band_name(last[0])
        rest[-1] = parts[-1][: last.start()] + parts[-1][last.end() :]
    else:
        band = band_name(parts[-2]) if len(parts) > 1 else None
        del rest[-2:-1]
    if band is None:
        return None
    metres = _METRES.search("/".join(parts[-2:]))
    names = [_tidied(part) for part in rest]
    return BandFile(
        band, int(metres[1]) if metres else 0, "/".join(filter(None, names)), time_in_names(parts)
    )


def _tidied(name: str) -> str:
    name = re.sub(r"\(raw\)", "", _METRES.sub("", name), flags=re.I)
    return re.sub(r"[_ ]+", "_", name).strip("_-.")


def time_in_names(parts: Sequence[str]) -> datetime | None:
    """The first date in the innermost name that has one: a later one is that of processing."""
    try:
        for part in reversed(parts):
            match = _TIME.search(part)
            if match:
                year, _, *others = match.groups(default="0")
                return datetime(int(year), *map(int, others), tzinfo=UTC)  # pyright: ignore[reportArgumentType]
        match = _DATE_IN_FOLDERS.search("/".join(parts))
        return datetime(*map(int, match.groups()), tzinfo=UTC) if match else None  # pyright: ignore[reportArgumentType]
    except ValueError:
        return None
