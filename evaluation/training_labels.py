"""The points or fields that trained a map, kept beside it so that they cannot later judge it.

The table has a row for each labelled pixel, with its centre's `lon` and `lat`. If every label
trained the run, it also has the results of cross-validation: `block`, `reference` and `predicted`.
"""

from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from pyarrow import ArrowException

from ..cube.common.errors import CubeError
from ..cube.common.stored_files import StoredFile
from ..cube.legend import NO_LABEL
from ..cube.store.schema import SUBSETS
from ..cube.store.store import Store
from .class_map import ClassMap, Provenance, pixel_centres, side_files

# More than this is a label map. Reference points may lie on one without having trained anything.
_MOST_PIXELS = 250_000


def training_labels(run: Path | None, store: Store, provenance: Provenance) -> pd.DataFrame | None:
    """The table for a new map of this cube; None unless the labels are points or a few fields."""
    if provenance.cross_validated:
        if run is None:
            raise CubeError(
                "Every label trained this run, and its scores are in its folder. Give that folder, "
                "or the run that `models.load` read from it."
            )
        return _read(run / "cross_validation.parquet", "Train the run again.")
    names = training_sources(store, provenance)
    labelled = sum(sum(store.manifest.labels[name].pixels) for name in names)
    if not 0 < labelled <= _MOST_PIXELS:
        return None
    splits = store.manifest.splits
    held_out = [name for name in splits if splits[name].fingerprint in provenance.held_out]
    found = []
    for tile in store.tiles():
        trained = np.any([store.labels(name).read(tile) != NO_LABEL for name in names], axis=0)
        if held_out and trained.any():
            trained &= store.split(held_out[0]).read(tile) != SUBSETS.index("test")
        found.append(np.argwhere(trained) + np.array([tile.top, tile.left]))
    rows, columns = np.concatenate(found).T
    lon, lat = pixel_centres(store.lattice, rows, columns)
    return pd.DataFrame({"lon": lon, "lat": lat})


def read_training_labels(map: ClassMap) -> pd.DataFrame | None:
    """The table beside a map, if it has one."""
    path = side_files(map.path)["training"]
    if not (map.provenance and path.exists()):
        return None
    return _read(path, "Predict the map again.")


def training_sources(store: Store, provenance: Provenance) -> list[str]:
    """The cube's label sources that trained the map's run, under whatever name."""
    sources = store.manifest.labels
    if not provenance.label_fingerprints:
        return [name for name in sources if name in provenance.labels]
    return [name for name in sources if sources[name].fingerprint in provenance.label_fingerprints]


def _read(path: StoredFile, remedy: str) -> pd.DataFrame:
    try:
        return pd.read_parquet(BytesIO(path.read_bytes()))
    except OSError, ArrowException:
        raise CubeError(f"{path} is missing or damaged. {remedy}") from None
