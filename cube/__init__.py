"""Data: catalogs, composites, the store, labels, splits and patches. Never imports torch."""

from .building.build import build
from .building.importing import import_files
from .common.errors import CubeError
from .features import CHANNELS
from .indices import Index, register_index
from .labelling.labels import labels
from .plotting.opening import open
from .plotting.raw import raw_scenes
from .sampling.patches import patches
from .sampling.split import split
from .sources.providers import Provider, S3Access
from .sources.providers import register as register_provider
from .store.info import info
from .store.verify import verify_cube as verify

__all__ = [
    "CHANNELS",
    "CubeError",
    "Index",
    "Provider",
    "S3Access",
    "build",
    "import_files",
    "info",
    "labels",
    "open",
    "patches",
    "raw_scenes",
    "register_index",
    "register_provider",
    "split",
    "verify",
]
