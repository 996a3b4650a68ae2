"""Starting a network from the weights of a trained one."""

import torch

from ..registry import build
from .run import DenseRun


def transfer(source: DenseRun, target: DenseRun) -> None:
    """Copy the weights of one run into another of the same network, matching classes by name.

    The weights of a class that the source lacks stay fresh.
    """
    by_class = _class_axes(target)
    old = source.network.state_dict()
    shared = [name for name in target.card.classes if name in source.card.classes]
    with torch.no_grad():
        for key, new in target.network.state_dict().items():
            axis = by_class.get(key)
            same_meaning = key not in by_class or source.card.classes == target.card.classes
            if same_meaning and key in old and old[key].shape == new.shape:
                new.copy_(old[key])
            elif axis is not None:
                for name in shared:
                    row = old[key].select(axis, source.card.classes.index(name))
                    new.select(axis, target.card.classes.index(name)).copy_(row)


def _class_axes(run: DenseRun) -> dict[str, int | None]:
    """The weights whose shapes depend on the classes, with the axis that has one entry for each."""
    card = run.card
    larger = build(card.model, len(card.classes) + 1, card.layout, card.options).state_dict()
    axes: dict[str, int | None] = {}
    for key, tensor in run.network.state_dict().items():
        growth = [more - fewer for more, fewer in zip(larger[key].shape, tensor.shape, strict=True)]
        if any(growth):
            axis = growth.index(max(growth))
            one_each = sum(growth) == 1 and tensor.shape[axis] == len(card.classes)
            axes[key] = axis if one_each else None
    return axes
