import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

from cropcube.evaluation.parcels import policy
from cropcube.evaluation.parcels.bounds import clopper_pearson, cluster_bound, errors_allowed
from cropcube.evaluation.parcels.policy import Sample, choose, more_labels_needed, search_bins
from cropcube.evaluation.parcels.probability import ProbabilitySums, fit_temperature


def population(blocks, seed, *, clustering=0.0, failed=0.0, size=35):
    """Parcels that grow surer over six checkpoints, and whose errors cluster by block."""
    random = np.random.default_rng(seed)
    block = np.repeat(np.arange(blocks), 1 + random.poisson(size - 1, blocks))
    parcels = len(block)
    log_odds = random.normal(0, 1.5, (parcels, 1)) + random.normal(0, 0.5, (parcels, 6))
    confidence = expit(log_odds + np.linspace(0, 3, 6))
    luck = clustering**0.5 * random.normal(size=blocks)[block]
    luck += (1 - clustering) ** 0.5 * random.normal(size=parcels)
    wrong = stats.norm.cdf(luck)[:, None] > confidence
    wrong |= ((random.random(blocks) < failed)[block] & (random.random(parcels) < 0.8))[:, None]
    return Sample(confidence, wrong, random.integers(0, 4, (parcels, 6)), block)


def replayed(sample, thresholds):
    """Acceptances and errors, checkpoint by checkpoint."""
    pending = np.ones(len(sample.blocks), bool)
    accepted = errors = 0
    for at in range(6):
        now = pending & (sample.confidence[:, at] >= np.array(thresholds)[sample.bins[:, at]])
        accepted += np.sum(now & sample.counted[:, at])
        errors += np.sum(now & sample.counted[:, at] & sample.wrong[:, at])
        pending &= ~now
    return accepted, errors


@pytest.mark.parametrize(
    ("rule", "family", "fewest", "allowed"),
    [("cluster-sequence", 1, 59, 108), ("cluster", 50, 135, 94), ("four-bin", 50**4, 364, 69)],
)
def test_known_answers(rule, family, fewest, allowed):
    table, alpha = errors_allowed(2545, 0.05, 0.05 / family), 0.05 / family
    assert np.argmax(table >= 0) == policy.fewest_acceptances(rule, 0.05, 0.05) == fewest
    assert table[2545] == allowed
    assert clopper_pearson(allowed, 2545, alpha) <= 0.05 < clopper_pearson(allowed + 1, 2545, alpha)


def test_the_papers_exact_interval():
    assert clopper_pearson(418, 616, 0.025) == pytest.approx(0.7154, abs=1e-4)
    assert 1 - clopper_pearson(198, 616, 0.025) == pytest.approx(0.6401, abs=1e-4)


def test_clustered_errors_widen_the_bound():
    accepted = np.full(100, 20)
    spread, lumped = np.arange(100) < 40, 20 * (np.arange(100) < 2)
    plain = clopper_pearson(40, 2000, 0.001)
    assert plain < cluster_bound(spread.astype(int), accepted, 0.001) < 1.05 * plain
    assert cluster_bound(lumped, accepted, 0.001) > 3 * plain
    assert cluster_bound(np.array([0, 0]), np.array([5000, 0]), 0.001) == 1


def test_provisional_calls_count_neither_for_nor_against_a_threshold():
    sample = population(120, 0)
    sample = sample._replace(like=np.random.default_rng(0).random(sample.wrong.shape) < 0.7)
    choice = choose(sample, "cluster", 0.1, 0.05)
    assert (choice.accepted, choice.errors) == replayed(sample, choice.thresholds)


@given(st.integers(0, 10**6), st.sampled_from([0.02, 0.15, 0.3]))
def test_the_fast_search_equals_brute_force(seed, risk):
    sample, grid = population(12, seed), np.array([0.6, 0.8, 0.95])
    like = np.random.default_rng(seed).random(sample.wrong.shape) < 0.9
    sample = sample._replace(confidence=sample.confidence.round(2), like=like)
    counts = np.array([replayed(sample, each) for each in itertools.product(grid, repeat=4)])
    bounds = stats.beta.ppf(1 - 0.05 / 81, counts[:, 1] + 1, counts[:, 0] - counts[:, 1])
    best = max(((n, -errors) for n, errors in counts[bounds <= risk]), default=None)
    found = search_bins(sample, risk, 0.05, grid)
    assert (found and (found.accepted, -found.errors)) == best
    assert not found or replayed(sample, found.thresholds) == (found.accepted, found.errors)


@pytest.mark.parametrize("rule", ["cluster", "cluster-sequence", "single-threshold", "four-bin"])
def test_a_choice_replays_to_its_own_counts(rule):
    sample = population(121, 0)
    found = choose(sample, rule, 0.05, 0.05)
    assert replayed(sample, found.thresholds) == (found.accepted, found.errors)
    assert found.errors / found.accepted < found.bound <= 0.05


@pytest.mark.parametrize("repeats", [60, pytest.param(500, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize("errors", [{"clustering": 0.4}, {"failed": 0.02}])
def test_the_bound_holds_when_errors_cluster(errors, repeats):
    everyone = population(4000, 0, **errors)
    counts = {t: replayed(everyone, [t] * 4) for t in policy.GRID}
    exceeded, coverage = 0, 0
    for seed in range(1, repeats + 1):
        if found := choose(population(121, seed, **errors), "cluster", 0.05, 0.05):
            accepted, wrong = counts[found.thresholds[0]]
            exceeded += wrong / accepted > 0.05
            coverage += accepted / len(everyone.blocks)
    print(f"{errors}: exceeded in {exceeded} of {repeats}; mean coverage {coverage / repeats:.3f}")
    assert exceeded <= 0.05 * repeats
    assert coverage / repeats > 0.05


def test_the_labels_asked_for_would_do():
    sample = population(8, 1)
    assert choose(sample, "cluster", 0.05, 0.05) is None
    copies = 1 + more_labels_needed(sample, "cluster", 0.05, 0.05) / len(sample.blocks)

    def repeated(times):
        blocks = np.concatenate([sample.blocks + 8 * each for each in range(times)])
        return Sample(*(np.tile(part, (times, 1)) for part in sample[:3]), blocks)

    assert choose(repeated(math.ceil(copies)), "cluster", 0.05, 0.05)
    assert not choose(repeated(int(copies / 1.06)), "cluster", 0.05, 0.05)
    assert more_labels_needed(sample._replace(wrong=~sample.wrong), "cluster", 0.05, 0.05) is None


def test_temperature_and_probability_scores():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (20000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.03)

    overconfident, blocks = softmax(3 * logits, 1), np.arange(20000) % 7
    ece, nll, brier = (
        part.sum(0) / 20000 for part in ProbabilitySums.of(overconfident, labels, blocks)
    )
    excess = overconfident.max(1).mean() - np.mean(logits.argmax(1) == labels)
    assert np.abs(ece[1:]).sum() == pytest.approx(excess, abs=0.002)
    assert nll[1] == pytest.approx(log_loss(labels, overconfident), rel=1e-3)
    assert brier[1] == pytest.approx(((overconfident - np.eye(4)[labels]) ** 2).sum(1).mean())
