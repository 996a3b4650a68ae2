"""What `compact` and `attention` share: they whiten the measured values themselves."""

import math

from torch import Tensor

from .blocks import ParcelNetwork
from .inputs import Batch, Inputs, SensorSteps

SMALLEST_VARIANCE = 0.001
"""Of the combinations of standardised bands that whitening brings out in full."""


class WhitenedNetwork(ParcelNetwork):
    """Adds its own noise in training, after whitening, which would amplify any added before."""

    shift_days = 8.0
    drop = 0.35
    smallest_batch = 32

    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.streams = inputs.streams

    def adapt(self, batch: Batch) -> None:
        """Take the normalisation from training parcels. Call it before training."""
        raise NotImplementedError

    def measured(self, sensor: str, steps: SensorSteps) -> Tensor:
        """The values in reflectance and decibels again, with NaN for what is missing."""
        stream = self.streams[sensor]
        values = steps.values
        measured = values * values.new_tensor(stream.scale) + values.new_tensor(stream.centre)
        return measured.masked_fill(values == 0, math.nan)
