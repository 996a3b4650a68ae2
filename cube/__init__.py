"""Data: catalogs, composites, the store, labels, splits and patches. Never imports torch."""

from .building.build import build
from .building.importing import import_files
from .common.errors import CubeError
from .features import CHANNELS
from .labelling.labels import labels
from .plotting.opening import open
from .plotting.raw import raw_scenes
from .sampling.patches import patches
from .sampling.split import split
from .store.info import info

__all__ = [
    "CHANNELS",
    "CubeError",
    "build",
    "import_files",
    "info",
    "labels",
    "open",
    "patches",
    "raw_scenes",
    "split",
]
