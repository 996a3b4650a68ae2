"""Arrays that are slow to derive from a cube, kept inside it."""

import io
import zlib
from collections.abc import Callable
from contextlib import suppress
from zipfile import BadZipFile

import numpy as np

from ..common.errors import CubeError
from ..common.files import fingerprint
from ..store.metadata import PROVENANCE
from ..store.store import Store

type Arrays = dict[str, np.ndarray]


def cached_arrays(store: Store, name: str, inputs: object, derive: Callable[[], Arrays]) -> Arrays:
    """The result of `derive`, which depends on `inputs` alone. A damaged copy is derived again."""
    key = f"{PROVENANCE}/cache/{name}-{fingerprint(inputs)}.npz"
    content = store.storage.get(key)
    if content:
        with suppress(BadZipFile, ValueError, EOFError, OSError, RuntimeError, zlib.error):
            return dict(np.load(io.BytesIO(content)))
    arrays = derive()
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **arrays)
    with suppress(CubeError):  # A read-only cube can still be trained on.
        store.storage.put(key, file.getvalue())
    return arrays
