"""Where a map's training labels lay, kept in the map so that they cannot later judge it."""

import base64
import zlib

import numpy as np

from ..cube.legend import NO_LABEL
from ..cube.store.schema import SUBSETS
from ..cube.store.store import Store
from .class_map import ClassMap, Provenance

_TAG = "CROPCUBE_TRAINING_PIXELS"
# More than this is a label map. Reference points may lie on one without having trained anything.
_MOST_PIXELS = 1_000_000


def training_pixels_tag(store: Store, provenance: Provenance) -> dict[str, str]:
    """The tag for a class map of this cube. It is empty unless the labels are points or fields."""
    names = training_sources(store, provenance)
    labelled = sum(sum(store.manifest.labels[name].pixels) for name in names)
    if not 0 < labelled <= _MOST_PIXELS:
        return {}
    splits = store.manifest.splits
    held_out = [name for name in splits if splits[name].fingerprint in provenance.held_out]
    found = []
    for tile in store.tiles():
        trained = np.any([store.labels(name).read(tile) != NO_LABEL for name in names], axis=0)
        if held_out and trained.any():
            trained &= store.split(held_out[0]).read(tile) != SUBSETS.index("test")
        rows, columns = np.nonzero(trained)
        found.append((rows + tile.top) * store.manifest.shape[1] + columns + tile.left)
    steps = np.diff(np.sort(np.concatenate(found)), prepend=0).astype("<i8")
    return {_TAG: base64.b64encode(zlib.compress(steps.tobytes())).decode()}


def training_pixels(map: ClassMap) -> np.ndarray:
    """Each pixel's row times the map's width, plus its column, in order."""
    tag = map.raster.tags().get(_TAG)
    steps = zlib.decompress(base64.b64decode(tag)) if tag else b""
    return np.cumsum(np.frombuffer(steps, "<i8"))


def training_sources(store: Store, provenance: Provenance) -> list[str]:
    """The cube's label sources that trained the map's run, under whatever name."""
    sources = store.manifest.labels
    if not provenance.label_fingerprints:
        return [name for name in sources if name in provenance.labels]
    return [name for name in sources if sources[name].fingerprint in provenance.label_fingerprints]
