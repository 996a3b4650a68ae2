"""How much of a map is in doubt, from the quality layer beside it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..cube.common.errors import CubeError
from ..cube.geo.rasters import open_raster, read_window
from ..cube.geo.window import Window
from ..cube.legend import NO_LABEL
from .class_map import ClassMap, Quality, read_provenance, side_files

DOUBTFUL = (Quality.FEW_OBSERVATIONS, Quality.UNLIKE_TRAINING)


class DoubtfulLand(BaseModel):
    """The hectares that MAP.quality.tif marks."""

    few_observations_hectares: float
    unlike_training_hectares: float
    unmapped_hectares: float
    """The part of those two that has no class."""

    @classmethod
    def of(cls, sums: pd.DataFrame) -> DoubtfulLand:
        """From a census whose values pair each pixel's quality with its class."""
        quality, classes = np.divmod(sums["value"].to_numpy(), 256)
        hectares = sums["hectares"].to_numpy()
        return cls(
            few_observations_hectares=hectares[quality == Quality.FEW_OBSERVATIONS].sum(),
            unlike_training_hectares=hectares[quality == Quality.UNLIKE_TRAINING].sum(),
            unmapped_hectares=hectares[np.isin(quality, DOUBTFUL) & (classes == NO_LABEL)].sum(),
        )

    @classmethod
    def total(cls, parts: Sequence[DoubtfulLand]) -> DoubtfulLand:
        return cls(
            **{name: sum(getattr(part, name) for part in parts) for name in cls.model_fields}
        )

    @property
    def hectares(self) -> float:
        return self.few_observations_hectares + self.unlike_training_hectares

    @property
    def sentence(self) -> str:
        if not self.hectares:
            return "No land is marked as seen too seldom, or as unlike anything in training."
        sentence = (
            f"In doubt: {self.few_observations_hectares:,.1f} ha with few observations, and "
            f"{self.unlike_training_hectares:,.1f} ha unlike anything in training."
        )
        if self.unmapped_hectares:
            sentence += f" Of these, {self.unmapped_hectares:,.1f} ha are left unmapped."
        return sentence


@contextmanager
def open_quality(map: ClassMap) -> Iterator[Callable[[Window], np.ndarray] | None]:
    """Yields a reader of windows inside the map, or None if the map has no quality layer."""
    path = side_files(map.path)["quality"]
    if not path.exists():
        yield None
        return
    with open_raster(path) as raster:
        own = read_provenance(raster)
        same_grid = (raster.shape, raster.transform) == (map.raster.shape, map.raster.transform)
        is_stray = own and map.provenance and own.fingerprint != map.provenance.fingerprint
        if is_stray or not same_grid:
            raise CubeError(
                f"{path} is the quality layer of another map than {map.path}. Predict the map "
                "again, or move that file away."
            )
        yield lambda window: read_window(raster, window.slices).astype(np.uint8, copy=False)
