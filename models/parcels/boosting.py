"""Gradient-boosted trees on gap-filled series, fitted anew for each stage.

The fitted trees are kept as tensors, so that they are saved and loaded like any weights.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .inputs import Batch, SensorSteps

GRID_DAYS = 10
LEAVES = 31  # One bit each of a signed 32-bit integer.


def gap_filled(batch: Batch, grid: Tensor, cutoffs: Tensor) -> Tensor:
    """(parcel, feature): each series up to its parcel's cut-off, interpolated onto the grid."""
    return torch.cat([_interpolated(steps, grid, cutoffs) for steps in batch.values()], 1)


def _interpolated(steps: SensorSteps, grid: Tensor, cutoffs: Tensor) -> Tensor:
    count = (steps.days <= cutoffs[:, None]).sum(1, keepdim=True)
    after = torch.searchsorted(steps.days, grid.expand(len(count), -1).contiguous())
    before = torch.minimum(after - 1, count - 1).clamp(min=0)
    after = torch.minimum(after, count - 1).clamp(min=0)
    start = steps.days.gather(1, before)
    end = steps.days.gather(1, after)
    share = torch.where(end > start, (grid - start) / (end - start), 0)
    rows = steps.values.flatten(0, 1)
    firsts = torch.arange(0, len(rows), steps.days.shape[1], device=rows.device)[:, None]
    low, high = (nn.functional.embedding(firsts + at, rows) for at in (before, after))
    return low.lerp_(high, share[..., None]).flatten(1).mul_(count > 0)


class RegressionTree(NamedTuple):
    """A regression tree. Each array has an element for each node, the root first."""

    left: np.ndarray
    """Negative at a leaf."""
    right: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, regressor: Any, largest_value: float) -> RegressionTree:
        """From the documented arrays of one of scikit-learn's fitted trees."""
        nodes = regressor.tree_
        value = nodes.value.ravel().clip(-largest_value, largest_value)
        return cls(nodes.children_left, nodes.children_right, nodes.feature, nodes.threshold, value)


class BoostedTrees(nn.Module):
    """One stage's trees, scored without branching as in QuickScorer (Lucchese et al., 2015).

    A split that sends a parcel right rules out the leaves on its left, one bit each. The parcel's
    leaf is the leftmost that no split rules out.
    """

    feature: Tensor
    """(split, tree), as are `threshold` and `rules_out`."""
    threshold: Tensor
    rules_out: Tensor
    value: Tensor
    """(tree, leaf)"""
    baseline: Tensor
    grid: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in BoostedTrees.__annotations__:
            self.register_buffer(name, torch.empty(0))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *_: Any) -> None:  # pyright: ignore[reportIncompatibleMethodOverride]
        # The sizes are known only from the saved trees.
        for name in BoostedTrees.__annotations__:
            setattr(self, name, state_dict[prefix + name])

    def adopt(self, trees: Sequence[RegressionTree], classes: int, grid: Tensor) -> None:
        """Take these trees, which add to each class's logit in turn."""
        flattened = [_flattened(tree) for tree in trees]
        feature, exact, rules_out = np.array([splits for splits, _ in flattened]).T
        # Rounding down keeps `x > threshold` the same for every float32 x; adding zero clears -0.
        threshold = exact.astype(np.float32)
        threshold = np.where(threshold > exact, np.nextafter(threshold, -np.inf), threshold) + 0
        self.feature = torch.tensor(feature).long().contiguous()
        self.threshold = torch.tensor(threshold).contiguous()
        self.rules_out = torch.tensor(rules_out).int().contiguous()
        self.value = torch.tensor([leaves for _, leaves in flattened])
        self.baseline = torch.zeros(classes)
        self.grid = grid.clone()

    def forward(self, features: Tensor) -> Tensor:
        features = features.T.contiguous()
        margin = features.new_empty(len(self.value), features.shape[1])
        sign = margin.view(torch.int32)
        ruled_out = torch.zeros_like(sign)
        for split in range(len(self.feature)):
            torch.index_select(features, 0, self.feature[split], out=margin)
            torch.sub(self.threshold[split, :, None], margin, out=margin)
            ruled_out |= sign.bitwise_right_shift_(31).bitwise_and_(self.rules_out[split, :, None])
        lowest_clear_bit = ~ruled_out & (ruled_out + 1)
        values = self.value.gather(1, lowest_clear_bit.float().log2_().round_().long())
        scores = values.unflatten(0, (-1, len(self.baseline))).sum(0).T + self.baseline
        # In format 1, two classes share one score: the log-odds of the second.
        return nn.functional.pad(scores, (1, 0)) if len(self.baseline) == 1 else scores


def _flattened(tree: RegressionTree) -> tuple[list[tuple[int, float, int]], list[float]]:
    """A tree's splits, and its leaves from left to right, both padded to the largest size."""
    splits = []
    leaves = []

    def visit(node: int) -> None:
        if tree.left[node] < 0:
            leaves.append(float(tree.value[node]))
            return
        first = len(leaves)
        visit(tree.left[node])
        splits.append((tree.feature[node], tree.threshold[node], 2 ** len(leaves) - 2**first))
        visit(tree.right[node])

    visit(0)
    spare = LEAVES - len(leaves)
    return splits + [(0, 0.0, 0)] * spare, leaves + [0.0] * spare


class Boosting(nn.Module):
    """A cut-off is served by the latest stage that it has reached, or else by the first."""

    def __init__(self, stages: int, classes: int) -> None:
        super().__init__()
        self.classes = classes
        self.forests = nn.ModuleList(BoostedTrees() for _ in range(stages))

    @property
    def stages(self) -> list[BoostedTrees]:
        return [forest for forest in self.forests if isinstance(forest, BoostedTrees)]

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        forests = self.stages
        # A leap year moves every checkpoint by a day.
        ends = torch.stack([forest.grid[-1] for forest in forests]) - 1
        stages = (torch.bucketize(cutoffs.contiguous(), ends, right=True) - 1).clamp(min=0)
        logits = cutoffs.new_zeros(*cutoffs.shape, self.classes)
        for stage in stages.unique().tolist():
            parcels, columns = torch.where(stages == stage)
            chosen = {sensor: steps.of(parcels) for sensor, steps in batch.items()}
            features = gap_filled(chosen, forests[stage].grid, cutoffs[parcels, columns])
            logits[parcels, columns] = forests[stage](features)
        return logits
