"""Decision trees as plain arrays, so that a saved forest needs no pickle and no scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

_ROWS_AT_ONCE = 16_384
_LEVELS_BETWEEN_CHECKS = 3


@dataclass(frozen=True)
class Trees:
    """The nodes of all trees, in one numbering."""

    roots: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    """float32, and infinite at a leaf."""
    left: np.ndarray
    """A node's left child, which its right child follows. A leaf's is itself."""
    values: np.ndarray
    """The class probabilities at each node, shaped (node, class)."""

    @classmethod
    def of(cls, forest: Any, classes: int) -> Trees:
        """From a fitted scikit-learn forest, whose labels are positions among `classes`."""
        trees = [_renumbered(estimator.tree_) for estimator in forest.estimators_]
        feature, threshold, left, shares = map(np.concatenate, zip(*trees, strict=True))
        sizes = [len(tree[0]) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        values = np.zeros((len(shares), classes), np.float32)
        values[:, forest.classes_] = shares
        return cls(roots, feature, threshold, left + roots.repeat(sizes), values)

    def probabilities(self, columns: np.ndarray) -> np.ndarray:
        """From finite float32 features shaped (feature, row) to (row, class)."""
        total = np.zeros((columns.shape[1], self.values.shape[1]), np.float32)
        for first in range(0, len(total), _ROWS_AT_ONCE):
            rows = slice(first, first + _ROWS_AT_ONCE)
            block = np.ascontiguousarray(columns[:, rows])
            starts = self.feature * block.shape[1]
            for root in self.roots:
                total[rows] += self.values.take(self._leaves(root, block, starts), 0)
        return total / len(self.roots)

    def _leaves(self, root: int, block: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """All rows go down a level at a time, and those that have arrived drop out."""
        rows = np.arange(block.shape[1])
        nodes = self.left[root] + (block[self.feature[root]] > self.threshold[root])
        leaves = np.empty_like(rows)
        while len(rows):
            for _ in range(_LEVELS_BETWEEN_CHECKS):
                values = block.take(starts.take(nodes) + rows)
                goes_right = values > self.threshold.take(nodes)
                nodes = self.left.take(nodes)
                nodes += goes_right
            leaves[rows] = nodes
            moving = np.flatnonzero(self.left.take(nodes) != nodes)
            rows = rows.take(moving)
            nodes = nodes.take(moving)
        return leaves


def _renumbered(tree: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One tree's features, thresholds, left children and class shares, with siblings adjacent."""
    inner = tree.children_left >= 0
    children = np.column_stack([tree.children_left[inner], tree.children_right[inner]])
    order = np.concatenate([[0], children.ravel()])
    number = np.argsort(order)
    left = np.where(inner, number[tree.children_left], number)
    # A float32 exceeds a threshold exactly when it exceeds that threshold rounded down.
    nearest = tree.threshold.astype(np.float32)
    threshold = np.where(nearest > tree.threshold, np.nextafter(nearest, -np.inf), nearest)
    threshold[~inner] = np.inf
    shares = tree.value[:, 0] / tree.value[:, 0].sum(1, keepdims=True)
    return tree.feature.clip(0)[order], threshold[order], left[order], shares[order]
