"""How much memory a network needs, measured on a small input."""

import copy

import torch
from torch import Tensor

from .network import DenseNetwork

_SIDE = 32
_BATCH = 2


def training_bytes_per_pixel(network: DenseNetwork, side: int = _SIDE) -> float:
    """What one training step keeps for its backward pass, in float32, for each pixel of a batch."""
    probe = copy.deepcopy(network).cpu().train()
    layout = probe.layout
    features = torch.zeros(_BATCH, len(layout.periods), len(layout.channels), side, side)
    kept: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    with (
        torch.random.fork_rng(devices=[]),
        torch.enable_grad(),
        torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor),
    ):
        probe.outputs(features)
    for parameter in probe.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    return (sum(kept.values()) + features.nbytes) / (_BATCH * side**2)
