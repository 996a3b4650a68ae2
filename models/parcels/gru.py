"""The recurrent baselines: one modality's GRU, or both side by side (feature fusion)."""

import torch
from torch import Tensor

from .blocks import Architecture, ParcelNetwork, Recurrent, Shape, classifier, modalities
from .inputs import Batch


class GRUClassifier(ParcelNetwork):
    encoder: type = Recurrent

    def __init__(self, shape: Shape, architecture: Architecture) -> None:
        super().__init__()
        self.optical = self.encoder(shape.optical, architecture) if shape.optical else None
        self.radar = self.encoder(shape.radar, architecture) if shape.radar else None
        width = architecture.width * (bool(shape.optical) + bool(shape.radar))
        self.classify = classifier(width, shape.classes, architecture)

    def forward(self, batch: Batch, cutoffs: Tensor) -> Tensor:
        pairs = zip((self.optical, self.radar), modalities(batch), strict=True)
        summaries = [encode(streams, cutoffs).summary for encode, streams in pairs if encode]
        return self.classify(torch.cat(summaries, -1))
