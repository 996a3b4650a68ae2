"""What `compact` and `attention` share: they whiten the measured values themselves."""

import math

from torch import Tensor

from .blocks import ParcelNetwork
from .inputs import Batch, Inputs, Steps


class WhitenedNetwork(ParcelNetwork):
    """Adds its own noise in training, after whitening, which would amplify any added before."""

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.streams = inputs.streams

    def adapt(self, batch: Batch) -> None:
        """Take the normalisation from training parcels. Call it before training."""
        raise NotImplementedError

    def measured(self, sensor: str, steps: Steps) -> Tensor:
        """The values in reflectance and decibels again, with NaN for what is missing."""
        stream = self.streams[sensor]
        values = steps.values
        measured = values * values.new_tensor(stream.scale) + values.new_tensor(stream.centre)
        return measured.masked_fill(values == 0, math.nan)
