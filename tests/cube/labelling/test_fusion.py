from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from cropcube.cube.common.errors import CubeError
from cropcube.cube.labelling.fusion import Agreement, FusionWeights, fuse

NONE = 255


def pixel(*labels):
    return np.array(labels, np.uint8).reshape(-1, 1, 1)


@pytest.mark.parametrize(
    ("sources", "label", "weight", "soft", "region"),
    [
        ((0, 0, 0), 0, 1, [1, 0, 0], Agreement.AGREEMENT),
        ((1, 1, 2), 1, 1, [0, 0.85, 0.15], Agreement.AGREEMENT),
        ((2, NONE, NONE), 2, 0.7, [0, 0, 1], Agreement.FIRST_ONLY),
        ((2, NONE, 0), 2, 0.7, [0.15 / 0.65, 0, 0.5 / 0.65], Agreement.FIRST_ONLY),
        ((NONE, 1, 0), 1, 0.6, [0.3, 0.7, 0], Agreement.SECOND_ONLY),
        ((NONE, NONE, 0), 0, 0.3, [1, 0, 0], Agreement.THIRD_ONLY),
        ((0, 1, 0), 0, 0.55, [0.65, 0.35, 0], Agreement.SUPPORTED_CONFLICT),
        ((0, 1, 1), 1, 0.55, [0.5, 0.5, 0], Agreement.SUPPORTED_CONFLICT),
        ((0, 1, 2), 0, 0.25, [0.5, 0.35, 0.15], Agreement.UNSUPPORTED_CONFLICT),
        ((NONE, NONE, NONE), NONE, 0, [0, 0, 0], Agreement.IGNORED),
        ((0, 1), 0, 0.25, [0.5 / 0.85, 0.35 / 0.85, 0], Agreement.UNSUPPORTED_CONFLICT),
        ((2,), 2, 1, [0, 0, 1], Agreement.FIRST_ONLY),
        ((NONE,), NONE, 0, [0, 0, 0], Agreement.IGNORED),
        ((0, 1, 0, 1, 1), 1, 0.55, [0.5, 0.5, 0], Agreement.SUPPORTED_CONFLICT),
        ((NONE, NONE, NONE, NONE, 2, 1), 2, 0.3, [0, 0, 1], Agreement.THIRD_ONLY),
    ],
)
def test_each_rule(sources, label, weight, soft, region):
    fused = fuse(pixel(*sources), 3)
    assert (fused.labels.item(), fused.regions.item()) == (label, region)
    assert fused.weights.item() == pytest.approx(weight)
    assert fused.soft.ravel().tolist() == pytest.approx(soft)
    assert [part.dtype for part in fused] == [np.uint8, np.float32, np.float32, np.uint8]


def by_the_paper(first, second, *rest):
    votes = Counter(label for label in rest if label != NONE).most_common(1)
    third = votes[0][0] if votes else NONE
    if NONE not in (first, second):
        if first == second:
            return first, 1
        return (third, 0.55) if third in (first, second) else (first, 0.25)
    choices = [(first, 0.7), (second, 0.6), (third, 0.3)]
    return next((choice for choice in choices if choice[0] != NONE), (NONE, 0))


@given(
    arrays(
        np.uint8,
        st.tuples(st.integers(2, 6), st.just(5), st.just(7)),
        elements=st.sampled_from([0, 1, 2, 253, NONE]),
        fill=st.nothing(),
    )
)
def test_equals_the_rules_applied_pixel_by_pixel(sources):
    before = sources.copy()
    fused = fuse(sources, 254)
    labels, weights = np.vectorize(by_the_paper, otypes=[int, float])(*sources)
    np.testing.assert_array_equal(fused.labels, labels)
    np.testing.assert_allclose(fused.weights, weights, rtol=1e-6)
    np.testing.assert_allclose(fused.soft.sum(0), labels != NONE, rtol=1e-6)
    np.testing.assert_array_equal(sources, before)


def test_the_teacher_sees_agreement_only():
    sources = np.array([[[0, 0, 1, NONE]], [[0, 1, NONE, 1]]], np.uint8)
    fused = fuse(sources, 2, FusionWeights().agreement_only())
    assert fused.labels.tolist() == [[0, NONE, NONE, NONE]]
    assert fused.weights.tolist() == fused.soft.sum(0).tolist() == [[1, 0, 0, 0]]
    np.testing.assert_array_equal(fused.regions, fuse(sources, 2).regions)


def test_a_single_source_still_teaches_the_teacher():
    assert fuse(pixel(1), 2, FusionWeights().agreement_only()).weights.item() == 1


def test_weights_are_configurable():
    fused = fuse(pixel(0, 1), 2, FusionWeights(unsupported_conflict=0.5, votes=(1, 3, 1)))
    assert (fused.weights.item(), fused.soft.ravel().tolist()) == (0.5, [0.25, 0.75])


@pytest.mark.parametrize("sources", [pixel(), pixel(0, 1).astype(float)])
def test_bad_sources_are_refused(sources):
    with pytest.raises(CubeError, match="must be uint8"):
        fuse(sources, 2)
