"""A cube as training reads it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..features import FeatureSet
from ..geo.window import Window
from ..labelling.stack import LabelStack
from ..legend import NO_LABEL, Legend
from ..periods import Period
from ..sensors import NODATA, SENSORS
from ..store.store import Store
from .overlap import OtherSplit


@dataclass(frozen=True)
class LabelledCube:
    """Chosen periods and bands of a cube, its labels in a run's legend, and its split."""

    stack: LabelStack
    split: str | None
    """With none, every pixel is in `only_subset`."""
    periods: tuple[Period, ...]
    feature_set: FeatureSet
    legend: Legend
    sensors: tuple[str, ...]
    """The others are read as unobserved."""
    overlapping: tuple[OtherSplit, ...] = ()
    """The splits of the run's other cubes that cover some of the same ground."""
    only_subset: int = NO_LABEL

    @classmethod
    def of(
        cls, stack: LabelStack, split: str | None, periods: Sequence[Period] | None = None
    ) -> LabelledCube:
        """A cube on its own, with all its bands."""
        store = stack.store
        periods = tuple(periods or store.periods())
        return cls(stack, split, periods, store.feature_set(), stack.legend, store.manifest.sensors)

    @property
    def store(self) -> Store:
        return self.stack.store

    @property
    def split_fingerprint(self) -> str:
        return self.store.manifest.splits[self.split].fingerprint if self.split else ""

    @property
    def labels_identity(self) -> list[object]:
        """Everything that `sources` and `subsets` depend on."""
        others = [each.split.fingerprint for each in self.overlapping]
        own = self.split_fingerprint or self.only_subset
        return [self.stack.fingerprint, self.legend.names, own, others]

    def read_bands(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Optical and radar counts, shaped (time, band, y, x)."""
        optical, sar = self.store.read_bands(window, self.periods, self.feature_set.bands)
        for name, counts in zip(SENSORS, (optical, sar), strict=True):
            if name in self.store.manifest.sensors and name not in self.sensors:
                counts.fill(NODATA)
        return optical, sar

    def sources(self, window: Window) -> np.ndarray:
        """Each label source, shaped (source, y, x)."""
        return self.stack.legend.translate(self.stack.sources(window), self.legend)

    def subsets(self, window: Window) -> np.ndarray:
        """Each pixel's subset, or NO_LABEL. No place trains here that another cube holds out."""
        if self.split is None:
            subsets = np.full(window.shape, self.only_subset, np.uint8)
        else:
            subsets = self.store.split(self.split).read(window)
        for other in self.overlapping:
            subsets = other.hold_out(subsets, self.store, window)
        return subsets
