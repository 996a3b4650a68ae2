import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from cropcube.models import trees
from cropcube.models.trees import Trees


@pytest.mark.parametrize("present", [(0, 1, 2, 3), (1, 3), (2,)])
def test_plain_arrays_predict_as_scikit_learn_does(present, monkeypatch):
    monkeypatch.setattr(trees, "_ROWS_AT_ONCE", 300)
    random = np.random.default_rng(0)
    rows = random.normal(size=(500, 5)).astype(np.float32)
    labels = random.choice(present, len(rows))
    forest = RandomForestClassifier(5, min_samples_leaf=2, random_state=0).fit(rows, labels)
    # Values at a threshold and just beside it are where rounding would show.
    thresholds = forest.estimators_[0].tree_.threshold.astype(np.float32)
    edges = [np.nextafter(thresholds, towards) for towards in (-9, thresholds, 9)]
    rows = np.vstack([rows, np.concatenate(edges)[:, None].repeat(5, 1)])
    probabilities = Trees.of(forest, 4).probabilities(rows.T)
    np.testing.assert_allclose(probabilities[:, present], forest.predict_proba(rows), atol=1e-6)
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
