"""One supervision from label sources that disagree, by the rules of STLRNet's section 2.3."""

from enum import IntEnum
from itertools import product
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..common.errors import CubeError
from ..legend import NO_LABEL


class Agreement(IntEnum):
    """How the sources stand at a pixel. The first two are the principal ones."""

    IGNORED = 0
    """No source has a label."""
    AGREEMENT = 1
    """The principal sources agree."""
    FIRST_ONLY = 2
    """The second source has no label, whatever the third says."""
    SECOND_ONLY = 3
    """The first source has no label, whatever the third says."""
    THIRD_ONLY = 4
    SUPPORTED_CONFLICT = 5
    """The principal sources differ, and the third sides with one, which wins."""
    UNSUPPORTED_CONFLICT = 6
    """The principal sources differ and the third sides with neither, so the first wins."""


CONFLICTS = (Agreement.SUPPORTED_CONFLICT, Agreement.UNSUPPORTED_CONFLICT)

Weight = Annotated[float, Field(ge=0)]
Vote = Annotated[float, Field(gt=0)]


class FusionWeights(BaseModel):
    """The pixel weight of each region, and each source's vote in the soft distribution."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    agreement: Weight = 1.0
    first_only: Weight = 0.7
    second_only: Weight = 0.6
    third_only: Weight = 0.3
    supported_conflict: Weight = 0.55
    unsupported_conflict: Weight = 0.25
    votes: tuple[Vote, Vote, Vote] = (0.5, 0.35, 0.15)

    def by_region(self) -> np.ndarray:
        """Pixel weights, indexed by `Agreement`."""
        return np.array([getattr(self, region.name.lower(), 0) for region in Agreement], np.float32)

    def agreement_only(self) -> Self:
        """The teacher's supervision: every pixel outside the agreement region is ignored."""
        others = [region for region in Agreement if region > Agreement.AGREEMENT]
        return self.model_copy(update={region.name.lower(): 0.0 for region in others})


class Supervision(NamedTuple):
    labels: np.ndarray
    """uint8, (y, x); NO_LABEL wherever the weight is zero."""
    weights: np.ndarray
    """float32, (y, x)."""
    soft: np.ndarray
    """float32, (classes, y, x); sums to one at a labelled pixel and to zero elsewhere."""
    regions: np.ndarray
    """uint8 `Agreement` codes, (y, x), which do not depend on the weights."""


def fuse(sources: np.ndarray, classes: int, weights: FusionWeights | None = None) -> Supervision:
    """Targets from uint8 labels shaped (sources, y, x), in one legend and in order of priority.

    A single source has weight one everywhere. Of more than three, the third and later ones act as
    one: their most common label, with ties going to the earliest.
    """
    weights = weights or FusionWeights()
    labels, regions = hard_labels(sources, weights)
    pixel_weights = _region_weights(sources, weights).take(regions)

    soft = np.zeros((classes, *labels.shape), np.float32)
    codes = np.expand_dims(np.arange(classes, dtype=np.uint8), tuple(range(1, soft.ndim)))
    for source, vote in zip(_three(sources), weights.votes, strict=True):
        soft += (source == codes) * np.float32(vote)
    soft /= np.where(labels == NO_LABEL, np.inf, soft.sum(0))
    return Supervision(labels, pixel_weights, soft, regions)


def hard_labels(
    sources: np.ndarray, weights: FusionWeights | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The labels and region codes of `fuse` alone, for counting and scoring."""
    first, second, third = _three(sources)
    facts = (
        first != NO_LABEL,
        second != NO_LABEL,
        third != NO_LABEL,
        first == second,
        (third == first) | (third == second),
    )
    case = np.zeros(first.shape, np.uint8)
    for fact in facts:
        case = 2 * case + fact
    regions = _REGIONS.take(case)

    labels = np.where(first != NO_LABEL, first, second)
    third_decides = (labels == NO_LABEL) | (regions == Agreement.SUPPORTED_CONFLICT.value)
    labels = np.where(third_decides, third, labels)
    is_ignored = _region_weights(sources, weights or FusionWeights()) == 0
    labels[is_ignored.take(regions)] = NO_LABEL
    return labels, regions


def _region(first: bool, second: bool, third: bool, agree: bool, supported: bool) -> Agreement:
    if first and second:
        if agree:
            return Agreement.AGREEMENT
        return Agreement.SUPPORTED_CONFLICT if supported else Agreement.UNSUPPORTED_CONFLICT
    if first or second:
        return Agreement.FIRST_ONLY if first else Agreement.SECOND_ONLY
    return Agreement.THIRD_ONLY if third else Agreement.IGNORED


_REGIONS = np.array([_region(*facts) for facts in product((False, True), repeat=5)], np.uint8)


def _region_weights(sources: np.ndarray, weights: FusionWeights) -> np.ndarray:
    return (weights if len(sources) > 1 else FusionWeights(first_only=1)).by_region()


def _three(sources: np.ndarray) -> list[np.ndarray]:
    """The first, second and third source, however many there are."""
    if sources.dtype != np.uint8 or sources.ndim < 2 or not len(sources):
        raise CubeError(
            "Label sources must be uint8, shaped (sources, y, x), with at least one source; "
            f"these are {sources.dtype}, shaped {sources.shape}."
        )
    if len(sources) <= 3:
        unlabelled = np.full_like(sources[0], NO_LABEL)
        return [*sources, unlabelled, unlabelled][:3]
    rest = sources[2:]
    support = np.stack([(rest == source).sum(0) for source in rest])
    support[rest == NO_LABEL] = 0
    return [*sources[:2], np.take_along_axis(rest, support.argmax(0)[None], 0)[0]]
