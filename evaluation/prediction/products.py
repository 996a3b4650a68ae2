"""The rasters of a map: classes, confidence, quality and probabilities, from predicted tiles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.features import sieve

from ...cube.common.runner import Runner
from ...cube.geo.cog import Contents, write_cogs
from ...cube.geo.cog_blocks import TILE
from ...cube.geo.rasters import PROVENANCE_TAG
from ...cube.geo.window import Window
from ...cube.labelling.mask import CroplandMask
from ...cube.legend import NO_LABEL, Legend
from ...cube.store.store import Store
from ..class_map import Provenance, Quality, side_files
from .scratch import Scratch
from .tiles import CLASS, CONFIDENCE, FIRST_PROBABILITY, QUALITY

LARGEST_MAPPING_UNIT = 500
_QUALITY_KEY = {
    Quality.GOOD: ("good", "#f2f2f2"),
    Quality.FEW_OBSERVATIONS: ("few observations", "#4d7ea8"),
    Quality.UNLIKE_TRAINING: ("unlike anything in training", "#d1495b"),
}


@dataclass(frozen=True)
class FinishedLayers:
    """Predicted tiles, masked and with their small patches removed."""

    scratch: Scratch
    cropland: CroplandMask | None
    min_pixels: int

    @property
    def has_probabilities(self) -> bool:
        return self.scratch.layers > FIRST_PROBABILITY

    def __call__(self, window: Window) -> list[np.ndarray]:
        """The pixels of each raster, in the order of `write_rasters`."""
        margin = 2 * self.min_pixels if self.min_pixels > 1 else 0
        around = window.padded(margin) & Window.whole(self.scratch.shape)
        layers = self.scratch.read(around)
        if self.cropland:
            np.copyto(layers, NO_LABEL, where=~self.cropland.read(around))
        if 1 < self.min_pixels < around.pixels:
            sieved = sieve(layers[CLASS], self.min_pixels, mask=layers[CLASS] != NO_LABEL)
            # The confidence was in another class.
            layers[CONFIDENCE][sieved != layers[CLASS]] = NO_LABEL
            layers[CLASS] = sieved
        layers = layers[:, *window.within(around)]
        rasters = [layers[[layer]] for layer in (CLASS, CONFIDENCE, QUALITY)]
        if self.has_probabilities:
            rasters.append(layers[FIRST_PROBABILITY:])
        return rasters


def write_rasters(
    out: Path,
    layers: FinishedLayers,
    store: Store,
    legend: Legend,
    provenance: Provenance,
    runner: Runner,
) -> dict[str, Path]:
    """Write the class map and the rasters beside it, and return their paths by name."""
    tags = {PROVENANCE_TAG: provenance.model_dump_json()}

    def percentages(layer: str, bands: tuple[str, ...]) -> Contents:
        return Contents(bands, units=["percent"] * len(bands), tags=tags | {"LAYER": layer})

    classes = list(zip(legend.names, legend.colours, strict=True))
    marks = list(_QUALITY_KEY.values())
    contents = {
        "classes": Contents(["class"], classes=classes, tags=tags),
        "confidence": percentages("confidence", ("confidence",)),
        "quality": Contents(["quality"], classes=marks, tags=tags | {"LAYER": "quality"}),
    }
    if layers.has_probabilities:
        contents["probabilities"] = percentages("probabilities", legend.names)
    every_path = side_files(out) | {"classes": out}
    paths = {name: every_path[name] for name in contents}
    files = {paths[name]: contents[name] for name in contents}
    write_cogs(files, store.grid, store.tiles(TILE), layers, runner)
    return paths
