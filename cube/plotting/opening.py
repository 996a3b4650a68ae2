"""`cube.open`: a cube's dataset, with the accessor that draws it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..store.dataset import open_dataset

if TYPE_CHECKING:
    import xarray as xr


def open(cube: str | Path, /) -> xr.Dataset:
    """Open a cube lazily, in physical units, with `features` derived from what is stored.

    Its `.crop` accessor draws, explores and exports it.
    """
    from . import accessor  # noqa: F401 - importing it registers `.crop`

    return open_dataset(cube)
