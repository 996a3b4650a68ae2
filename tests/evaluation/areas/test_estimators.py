import numpy as np
import pytest
from scipy import stats

from cropcube.evaluation.areas.design import Strata
from cropcube.evaluation.areas.estimators import Outcomes, StratifiedSample

SAMPLES = 2000


def from_counts(hectares, counts):
    """`counts` is shaped (mapped, reference)."""
    counts = np.array(counts)
    mapped, reference = (np.repeat(each, counts.ravel()) for each in np.indices(counts.shape))
    return StratifiedSample(np.array(hectares, float), mapped, reference)


def test_olofssons_worked_example():
    counts = [[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]]
    sample = from_counts(0.09 * np.array([2e5, 1.5e5, 3.2e6, 6.45e6]), counts)
    area = sample.area(0)
    assert (area.value, 1.96 * area.standard_error) == pytest.approx((21_158, 6_158), abs=1)
    accuracies = sample.users_accuracy(0), sample.producers_accuracy(0), sample.overall_accuracy()
    found = [(round(each.value, 2), round(1.96 * each.standard_error, 2)) for each in accuracies]
    assert found == [(0.88, 0.07), (0.75, 0.21), (0.95, 0.02)]


def test_with_many_errors_intervals_are_the_usual_ones():
    sample = from_counts([300, 700], [[1500, 500], [600, 2400]])
    for estimate in (sample.area(0), sample.producers_accuracy(0), sample.overall_accuracy()):
        usual = estimate.value + np.array([-1.96, 1.96]) * estimate.standard_error
        np.testing.assert_allclose(estimate.interval, usual, atol=0.06 * estimate.standard_error)


@pytest.mark.parametrize("right", [0, 1, 25, 47, 50])
def test_one_stratums_interval_lies_between_jeffreys_and_clopper_pearson(right):
    low, high = from_counts([2, 98], [[right, 50 - right], [0, 150]]).users_accuracy(0).interval
    widest = stats.binomtest(right, 50).proportion_ci()
    narrowest = stats.beta(right + 0.5, 50.5 - right).interval(0.95)
    assert widest.low - 0.003 <= low <= narrowest[0]
    assert narrowest[1] <= high <= widest.high + 0.003


def test_a_sample_without_an_error_claims_no_certainty():
    sample = from_counts([2, 98], [[50, 0], [0, 150]])
    accuracies = sample.users_accuracy(0), sample.producers_accuracy(0), sample.overall_accuracy()
    assert all(each.interval[0] < 0.99 < each.interval[1] == 1 for each in accuracies)
    low, high = sample.area(0).interval
    assert low < 1.95 and high > 3.5


@pytest.mark.parametrize("size", [200, 600, 2000])
@pytest.mark.parametrize(
    ("others", "users_accuracy", "omitted"),
    [
        ([98], 0.97, 0.003),
        ([98], 0.9, 0.05),
        ([98], 0.85, 0.25),
        ([98], 0.5, 0.6),
        ([50, 30, 18], 0.97, 0.2),
        ([50, 30, 18], 0.7, 0.1),
        ([40, 20, 12, 8, 6, 4, 3, 3, 2], 0.85, 0.35),
    ],
)
def test_intervals_cover_a_crop_on_2_percent_of_the_map(size, others, users_accuracy, omitted):
    """Simulated samples. `omitted` is the share of the true crop that is mapped as another."""
    hectares = np.array([2.0, *others])
    is_crop = np.arange(len(hectares)) == 0
    true_hectares = 2 * users_accuracy / (1 - omitted)
    chances = np.where(is_crop, users_accuracy, omitted * true_hectares / 98)
    points = Strata(hectares, np.full(len(hectares), 10**6)).allocate(size)
    hits = np.random.default_rng(size).binomial(points, chances, (SAMPLES, len(hectares)))
    hits, repeats = np.unique(hits, axis=0, return_counts=True)
    everywhere = np.ones_like(is_crop)

    def outcomes(first, second, *possible):
        counts = np.stack([first, second, points - first - second], -1)
        return Outcomes(hectares, counts, np.stack(possible, -1))

    def coverage(limits, truth):
        assert np.nanmin(limits.high - limits.low) > 0
        return np.average((limits.low <= truth) & (truth <= limits.high), weights=repeats)

    misses = points - hits
    area = outcomes(hits, misses, everywhere, everywhere, ~everywhere).total(np.array([1, 0, 0]))
    producers = outcomes(hits * is_crop, hits * ~is_crop, is_crop, ~is_crop, everywhere).share()
    users = outcomes(hits * is_crop, misses * is_crop, is_crop, is_crop, ~is_crop).share()
    right = np.where(is_crop, hits, misses)
    overall = outcomes(right, points - right, everywhere, everywhere, ~everywhere).share()
    assert coverage(area, true_hectares) >= 0.93
    assert coverage(producers, 1 - omitted) >= 0.93
    assert coverage(users, users_accuracy) >= 0.93
    assert coverage(overall, hectares @ np.where(is_crop, chances, 1 - chances) / 100) >= 0.93


def test_another_maps_strata_give_unbiased_estimates_that_cover():
    """Simulated land: the crop is on 2% of it, the first map is good, and the second is poor."""
    random = np.random.default_rng(0)
    truth = random.random(100_000) < 0.02
    first = truth ^ (random.random(truth.size) < np.where(truth, 0.05, 0.002))
    second = truth ^ (random.random(truth.size) < np.where(truth, 0.4, 0.03))
    inside = np.arange(truth.size) < 50_000
    true_values = truth.sum(), truth[second].mean(), second[truth].mean(), truth[inside].sum()
    strata = [np.flatnonzero(~first), np.flatnonzero(first)]
    found = []
    for _ in range(100):
        at = np.concatenate([random.choice(strata[0], 540), random.choice(strata[1], 60)])
        sample = StratifiedSample(np.bincount(first) * 1.0, second[at], truth[at], first[at])
        zone = sample.area_within(inside[at], np.bincount(second[inside]), 1)
        found.append([sample.area(1), sample.users_accuracy(1), sample.producers_accuracy(1), zone])
    for estimates, true_value in zip(zip(*found, strict=True), true_values, strict=True):
        assert np.mean([each.value for each in estimates]) == pytest.approx(true_value, rel=0.06)
        assert np.mean([e.interval[0] <= true_value <= e.interval[1] for e in estimates]) >= 0.93
