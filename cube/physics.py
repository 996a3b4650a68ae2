"""Checking values against physics, whatever their metadata says.

Scenes, imported files and parcel tables all come here for their fill, scale, offset, radar units
and cloud mask. Each check takes a sample, which should come from several places. "Counts" are
reflectance x 10,000.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from enum import StrEnum

import numpy as np
from pydantic import BaseModel, ConfigDict

from .common.errors import CubeError

COUNT = 1e-4
"""The reflectance of one count."""
ESA_OFFSET = 1000
FIRST_DAY_WITH_OFFSET = date(2022, 1, 25)
OFFSET_BANDS = ("B04", "B08", "B02", "B12")
"""The bands that `offset_evidence` looks at. It needs the first."""
VEGETATION_CLASS = 4
WATER_CLASS = 6
LAST_SCENE_CLASS = 11

_SHADOW_CLASS = 2
_USUAL_FILLS = (-32768, -32767, -10000, -9999, -999, 32767, 65535)
_POSSIBLE_REFLECTANCE = (-0.5, 3.2)
_POSSIBLE_DECIBELS = (-90, 39.9)
_BRIGHTEST_TYPICAL = 1.6
_FEWEST_VALUES = 50
# Near infrared minus red, in counts. An offset cancels in it, as it does not in NDVI.
_LEAFY_CONTRAST = 2000

type Bands = Mapping[str, np.ndarray]
"""Values of the same pixels or rows by band name, NaN where nothing was measured."""


def is_measured(values: np.ndarray, *nodata: float | None) -> np.ndarray:
    """False for NaN, infinity, the `nodata` values and the fills that files use without a tag."""
    measured = np.isfinite(values)
    if values.dtype.kind == "f":
        measured &= np.abs(values) < 1e19
    for fill in {*_USUAL_FILLS, *nodata} - {None}:
        measured &= values != fill
    return measured


def is_possible_reflectance(reflectance: np.ndarray) -> np.ndarray:
    low, high = _POSSIBLE_REFLECTANCE
    return (reflectance > low) & (reflectance < high)


def is_possible_backscatter(decibels: np.ndarray) -> np.ndarray:
    low, high = _POSSIBLE_DECIBELS
    return (decibels > low) & (decibels < high)


def reflectance_scale(values: np.ndarray, source: object, stated: float | None = None) -> float:
    """The reflectance of one unit of `values`: `stated` if that is possible, else 1 or 0.0001.

    `values` may pool several bands. `source` names them in the error.
    """
    sample = values[is_measured(values, 0)]
    if not sample.size:
        return stated or (1.0 if values.dtype.kind == "f" else COUNT)
    typical, bright = np.percentile(sample, (50, 90))
    if values.dtype.kind == "f" and typical < _BRIGHTEST_TYPICAL and bright < 10:
        return 1.0
    if stated and typical * stated < _BRIGHTEST_TYPICAL:
        return stated
    if values.dtype.itemsize > 1 and bright >= 100 and typical * COUNT < _BRIGHTEST_TYPICAL:
        return COUNT
    raise unknown_scale(source, float(typical))


def unknown_scale(source: object, typical: float) -> CubeError:
    """The error for optical values that are neither reflectance nor counts."""
    return CubeError(
        f"The optical values of {source} are near {typical:.4g}, so their scale is unknown. "
        "Save them as reflectance from 0 to 1, or as reflectance x 10,000."
    )


def is_in_decibels(values: np.ndarray, source: object, stated: bool = False) -> bool:
    """Whether backscatter is in decibels, or else in linear power. Anything else is refused."""
    sample = values[is_measured(values, 0)]
    if not sample.size:
        return stated
    typical = float(np.median(sample))
    # Power is never far below zero, and land is seldom above 0 dB.
    if -60 < typical < -0.5:
        return True
    if stated and -60 < typical < 20 and (typical > 1 or np.mean(sample < 0) > 0.1):
        return True
    if values.dtype.kind == "f" and -0.5 <= typical < 20:
        return False
    raise CubeError(
        f"The radar values of {source} are near {typical:.4g}, which is neither decibels nor "
        "linear power. Uncalibrated numbers, as in raw GRD, cannot be used: take a "
        "terrain-corrected product, such as Planetary Computer's sentinel-1-rtc."
    )


def is_scene_classification(classes: np.ndarray, red: np.ndarray) -> bool:
    """Whether a cloud mask can be Sen2Cor's SCL, given the red counts of the same pixels.

    Other masks write 0 or 1 for clear land, where SCL means "no data" and "defective".
    """
    measured = np.isfinite(red)
    classes = classes[measured]
    red = red[measured]
    if classes.size < _FEWEST_VALUES:
        return True
    is_class = np.isin(classes, range(LAST_SCENE_CLASS + 1)) | ~is_measured(classes, 255)
    if is_class.mean() < 0.98:
        return False
    unused = classes <= 1
    # At the edge of a swath the bands reach a little further than the mask.
    if unused.mean() > 0.5 and unused.sum() > 0.2 * measured.size:
        return False
    land = (classes >= VEGETATION_CLASS) & (classes <= 7)
    if min(unused.mean(), land.mean()) > 0.05:
        return bool(np.median(red[land]) - np.median(red[unused]) < 2500)
    return True


class OffsetEvidence(StrEnum):
    """What pixels say about the 1000 that ESA adds to counts from processing baseline 04.00."""

    ABSENT = "absent"
    PROBABLY_ABSENT = "probably absent"
    NONE = "none"
    PROBABLY_PRESENT = "probably present"
    PRESENT = "present"

    @property
    def offset(self) -> int | None:
        if self is OffsetEvidence.NONE:
            return None
        return ESA_OFFSET if self.endswith("present") else 0

    @property
    def is_strong(self) -> bool:
        return self in (OffsetEvidence.ABSENT, OffsetEvidence.PRESENT)


def offset_evidence(counts: Bands, classes: np.ndarray | None = None) -> OffsetEvidence:
    """Whether the counts of clear pixels carry ESA's offset. `classes` is their SCL, if known.

    Leaves reflect 2% to 6% of red and blue light, so with the offset their darkest counts are a
    little above 1000, and without it far below. Haze, which brightens them too, is blue and hardly
    shows in the short-wave infrared. Water and soil count only where there are no leaves.
    """
    if "B04" not in counts:
        return OffsetEvidence.NONE
    red = counts["B04"]
    leafy = np.zeros(red.shape, bool)
    if "B08" in counts:
        leafy = counts["B08"] - red > _LEAFY_CONTRAST
    vegetation = leafy if classes is None else classes == VEGETATION_CLASS
    if _dark_end(red[vegetation]) is not None:
        return _vegetation_evidence(counts, vegetation, leafy & vegetation)
    if classes is None:
        return _ground_evidence(counts, np.ones(red.shape, bool), np.zeros(red.shape, bool))
    water = classes == WATER_CLASS
    return _ground_evidence(counts, ~water & (classes != _SHADOW_CLASS), water)


def _vegetation_evidence(
    counts: Bands, vegetation: np.ndarray, leafy: np.ndarray
) -> OffsetEvidence:
    dark = _dark_ends(counts, vegetation)
    # Too strong an atmospheric correction pushes blue below zero, and red in a few shaded pixels.
    lower_fifth = _dark_ends(counts, vegetation, percentile=20)
    for band in dark.keys() & {"B04", "B12"}:
        if dark[band] < 550 or (dark[band] < 800 and lower_fifth[band] < 950):
            return OffsetEvidence.ABSENT
    if min(dark.values()) < 900:
        return OffsetEvidence.PROBABLY_ABSENT
    if dark["B04"] < ESA_OFFSET:
        return OffsetEvidence.NONE
    hazy = dark.get("B02", 0) > dark["B04"] + 250 or dark.get("B12", np.inf) < 1300
    if hazy:
        return OffsetEvidence.NONE
    leaves = _dark_ends(counts, leafy)
    if len(leaves) < 3 or not 1050 < leaves["B04"] < 1750:
        return OffsetEvidence.PROBABLY_PRESENT
    # A veil of thin cloud is as grey as the offset, but it dulls the leaves.
    contrast = np.percentile((counts["B08"] - counts["B04"])[leafy], 75)
    return OffsetEvidence.PRESENT if contrast > 2700 else OffsetEvidence.PROBABLY_PRESENT


def _ground_evidence(counts: Bands, land: np.ndarray, water: np.ndarray) -> OffsetEvidence:
    land_ends = _dark_ends(counts, land, percentile=25)
    water_ends = _dark_ends(counts, water, percentile=50)
    if min(land_ends.get("B04", np.inf), water_ends.get("B04", np.inf)) < 500:
        return OffsetEvidence.ABSENT
    darkest = [*_dark_ends(counts, land).values(), *water_ends.values()]
    if min(darkest, default=np.inf) < 850:
        return OffsetEvidence.PROBABLY_ABSENT
    # However muddy, water is black in the short-wave infrared.
    if 950 < water_ends.get("B12", 0) < 1250:
        return OffsetEvidence.PROBABLY_PRESENT
    return OffsetEvidence.NONE


def _dark_ends(counts: Bands, where: np.ndarray, percentile: float = 5) -> dict[str, float]:
    ends = {}
    for band in OFFSET_BANDS:
        end = _dark_end(counts[band][where], percentile) if band in counts else None
        if end is not None:
            ends[band] = end
    return ends


def _dark_end(values: np.ndarray, percentile: float = 5) -> float | None:
    values = values[np.isfinite(values)]
    return float(np.percentile(values, percentile)) if values.size >= _FEWEST_VALUES else None


def usual_offset(day: date) -> int | None:
    """What to presume of data that names no processing baseline. None if either is usual."""
    return 0 if day < FIRST_DAY_WITH_OFFSET else None


def settle_offset(
    evidence: OffsetEvidence, stated: int | None, others: Sequence[OffsetEvidence] = ()
) -> tuple[int | None, str]:
    """The offset to subtract, or None if it cannot be told, and what decided it.

    `stated` is what the metadata says, or None if it is in doubt. `others` is the evidence of
    scenes, files or dates that have the same metadata: they speak for one that shows too little.
    """
    # Thin cloud can pass for the offset, but nothing passes for its absence.
    is_dark = evidence is OffsetEvidence.PROBABLY_ABSENT and not stated
    if evidence.is_strong or is_dark:
        return evidence.offset, "metadata" if evidence.offset == stated else "dark pixels"
    votes = [other.offset for other in others if other.is_strong]
    support = sum(other.offset == stated for other in others) if stated is not None else 0
    if len(set(votes)) == 1 and len(votes) > 1 + 3 * support:
        return votes[0], "similar scenes"
    is_often_wrong = 2 * sum(vote != stated for vote in votes) > support
    if stated is None or is_often_wrong:
        return evidence.offset, "dark pixels"
    return stated, "metadata"


def unknown_offset(source: object) -> CubeError:
    """The error for data whose offset `settle_offset` cannot tell."""
    return CubeError(
        f"Cannot tell whether {source} carries Sentinel-2's reflectance offset: the metadata "
        "is in doubt, and the pixels show no clear vegetation or water. Say which with "
        "--offset 0 or --offset 1000."
    )


class Radiometry(BaseModel):
    """A few figures that stay alike between years and regions, but not between units."""

    model_config = ConfigDict(frozen=True)

    leaf_red: float | None = None
    """The dark end of vegetation's red reflectance."""
    dark_red: float | None = None
    """The dark end of all red reflectance."""
    near_infrared: float | None = None
    """This and the next two are medians."""
    vv: float | None = None
    vh: float | None = None

    @classmethod
    def of(cls, values: Bands) -> Radiometry:
        """From a sample in reflectance and decibels. Any band may be absent."""
        nothing = np.empty(0)
        red = values.get("B04", nothing)
        leaves = nothing
        if "B04" in values and "B08" in values:
            leaves = red[values["B08"] - red > _LEAFY_CONTRAST * COUNT]
        return cls(
            leaf_red=_dark_end(leaves),
            dark_red=_dark_end(red),
            near_infrared=_dark_end(values.get("B08", nothing), 50),
            vv=_dark_end(values.get("VV", nothing), 50),
            vh=_dark_end(values.get("VH", nothing), 50),
        )

    def mismatch(self, training: Radiometry) -> str | None:
        """Why this is plainly not the radiometry of `training`, as a clause; or None."""
        ours = self.near_infrared
        theirs = training.near_infrared
        if ours is not None and theirs is not None and not theirs / 50 < ours < theirs * 6:
            return (
                f"its near-infrared reflectance is near {ours:.3g} and the training data's near "
                f"{theirs:.3g}, so one of them has another scale"
            )
        ours = self.leaf_red
        theirs = training.leaf_red
        if ours is None or theirs is None:
            ours = self.dark_red
            theirs = training.dark_red
            # Bare ground may be as bright as it likes, but not darker than black.
            is_impossible = min(ours or 0, theirs or 0) < -0.03
        else:
            is_impossible = min(ours, theirs) < -0.02 or max(ours, theirs) > 0.1
        if is_impossible and ours is not None and theirs is not None and abs(ours - theirs) > 0.06:
            return (
                f"its darkest red reflectance is {ours:.3f} and the training data's {theirs:.3f}, "
                "so one of them has the wrong Sentinel-2 offset (0 or 1000)"
            )
        for band, ours, theirs in (("VV", self.vv, training.vv), ("VH", self.vh, training.vh)):
            if ours is not None and theirs is not None and abs(ours - theirs) > 11:
                return (
                    f"its {band} backscatter is near {ours:.3g} and the training data's near "
                    f"{theirs:.3g}, so one of them is not in calibrated decibels"
                )
        return None
