"""Several of a cube's label sources, read together in one legend."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain

import numpy as np

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..common.options import parse_names
from ..geo.window import Window
from ..legend import Legend
from ..store.store import Store
from .fusion import FusionWeights, hard_labels


@dataclass
class LabelStack:
    store: Store
    names: tuple[str, ...]
    """In order of priority."""
    weights: FusionWeights = field(default_factory=FusionWeights)

    @classmethod
    def chosen(
        cls,
        store: Store,
        names: str | Sequence[str] | None,
        option: str = "--labels",
        weights: FusionWeights | None = None,
    ) -> LabelStack:
        """The named sources. With several in the cube there is no default: one may be a check."""
        names = parse_names(names)
        store.require_labels(names)
        if not names and len(store.manifest.labels) > 1:
            raise CubeError(
                f"The cube has several label sources: {', '.join(store.manifest.labels)}. "
                f"Say which to use with {option}, in order of priority."
            )
        return cls(store, names or tuple(store.manifest.labels), weights or FusionWeights())

    @cached_property
    def legend(self) -> Legend:
        """Every source's classes, in order of priority."""
        sources = self.store.manifest.labels
        return Legend.of(chain.from_iterable(sources[name].classes for name in self.names))

    @property
    def fingerprint(self) -> str:
        sources = [self.store.manifest.labels[name].fingerprint for name in self.names]
        return fingerprint(sources, self.weights.model_dump())

    @property
    def features(self) -> int | None:
        """How many points and fields the sources hold; None if one of them is a whole map."""
        counts = [self.store.manifest.labels[name].features for name in self.names]
        return None if None in counts else sum(filter(None, counts))

    @property
    def is_points(self) -> bool:
        """Whether every label is a single point."""
        sources = self.store.manifest.labels
        return all(sources[name].geometry == "points" for name in self.names)

    def sources(self, window: Window) -> np.ndarray:
        """Shaped (sources, y, x)."""
        stack = np.empty((len(self.names), *window.shape), np.uint8)
        for name, out in zip(self.names, stack, strict=True):
            self.store.labels(name).read(window, out=out)
            out[:] = self.store.manifest.labels[name].legend.translate(out, self.legend)
        return stack

    def labels(self, window: Window) -> np.ndarray:
        """One class for each pixel, from all the sources."""
        sources = self.sources(window)
        return sources[0] if len(sources) == 1 else hard_labels(sources, self.weights)[0]
