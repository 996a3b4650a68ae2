"""The rasters of a map: classes, confidence, quality and probabilities, from predicted tiles."""

from dataclasses import dataclass

import numpy as np
from rasterio.features import sieve

from ...cube.common.outputs import Draft
from ...cube.common.runner import Runner
from ...cube.common.stored_files import StoredFile, file_in
from ...cube.geo.cog import CogWriter, TileImages
from ...cube.geo.cog_blocks import TILE
from ...cube.geo.cog_file import Contents
from ...cube.geo.rasters import PROVENANCE_TAG
from ...cube.geo.warp import Lattice
from ...cube.geo.window import Window
from ...cube.labelling.mask import CroplandMask
from ...cube.legend import NO_LABEL, Legend
from ...cube.store.store import Store
from ..areas.ground import measure_tile
from ..class_map import Provenance, Quality, side_files
from ..quality import DoubtfulLand
from ..row_spans import paired
from .scratch import Scratch
from .tiles import CLASS, CONFIDENCE, FIRST_PROBABILITY, QUALITY

LARGEST_MAPPING_UNIT = 500
_QUALITY_KEY = {
    Quality.GOOD: ("good", "#f2f2f2"),
    Quality.FEW_OBSERVATIONS: ("few observations", "#4d7ea8"),
    Quality.UNLIKE_TRAINING: ("unlike anything in training", "#d1495b"),
}


@dataclass(frozen=True)
class _PackedMask:
    """One window of a mask whose file a worker may not have."""

    bits: np.ndarray

    def read(self, window: Window) -> np.ndarray:
        return np.unpackbits(self.bits, count=window.pixels).reshape(window.shape).view(bool)


@dataclass(frozen=True)
class FinishedLayers:
    """Predicted tiles, masked and with their small patches removed."""

    scratch: Scratch
    lattice: Lattice
    min_pixels: int

    @property
    def has_probabilities(self) -> bool:
        return self.scratch.layers > FIRST_PROBABILITY

    def around(self, tile: Window) -> Window:
        """The pixels that a tile depends on."""
        margin = 2 * self.min_pixels if self.min_pixels > 1 else 0
        return tile.padded(margin) & Window.whole(self.scratch.shape)

    def __call__(self, tile: Window, cropland: CroplandMask | _PackedMask | None) -> TileImages:
        """The pixels of each raster, in the order of `_contents`, and the land in doubt."""
        around = self.around(tile)
        layers = self.scratch.read(around)
        if cropland:
            np.copyto(layers, NO_LABEL, where=~cropland.read(around))
        if 1 < self.min_pixels < around.pixels:
            sieved = sieve(layers[CLASS], self.min_pixels, mask=layers[CLASS] != NO_LABEL)
            # The confidence was in another class.
            layers[CONFIDENCE][sieved != layers[CLASS]] = NO_LABEL
            layers[CLASS] = sieved
        layers = layers[:, *tile.within(around)]
        rasters = [layers[layer, None] for layer in (CLASS, CONFIDENCE, QUALITY)]
        if self.has_probabilities:
            rasters.append(layers[FIRST_PROBABILITY:])
        sums, _ = measure_tile(self.lattice, (tile, paired(layers[QUALITY], layers[CLASS]), None))
        return TileImages(rasters, DoubtfulLand.of(sums))


@dataclass(frozen=True)
class Rasters:
    files: dict[str, StoredFile]
    """By the name of the layer."""
    doubtful: DoubtfulLand


def write_rasters(
    name: str,
    draft: Draft,
    layers: FinishedLayers,
    cropland: CroplandMask | None,
    store: Store,
    legend: Legend,
    provenance: Provenance,
    runner: Runner,
) -> Rasters:
    """Write the class map of this name into the draft, with the rasters beside it."""

    def cropland_of(tile: Window) -> CroplandMask | _PackedMask | None:
        if cropland is None or runner.is_local:
            return cropland
        return _PackedMask(np.packbits(cropland.read(layers.around(tile))))

    classes = file_in(draft.storage, name)
    every_file = side_files(classes) | {"classes": classes}
    contents = _contents(legend, provenance, layers.has_probabilities)
    by_name = {every_file[layer].name: contents[layer] for layer in contents}
    writer = CogWriter(by_name, store.grid, draft.storage, draft.scratch.child("blocks"))
    doubtful = writer.write(store.tiles(TILE), layers, runner, cropland_of)
    return Rasters({layer: every_file[layer] for layer in contents}, DoubtfulLand.total(doubtful))


def _contents(legend: Legend, provenance: Provenance, probabilities: bool) -> dict[str, Contents]:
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
    if probabilities:
        contents["probabilities"] = percentages("probabilities", legend.names)
    return contents
