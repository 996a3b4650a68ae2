"""A cube as a lazy xarray Dataset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import numpy as np

from ..common.files import fingerprint
from ..features import physical
from ..geo.window import Window
from ..sensors import NODATA, SENSORS
from . import schema
from .layout import OVERVIEWS, Layout
from .metadata import PROVENANCE, metadata_files
from .origin import ORIGIN, Origin
from .store import CubeLike, Store

if TYPE_CHECKING:
    import xarray as xr

_DASK_CHUNK = 1024
_GEOREFERENCED = {"grid_mapping": "spatial_ref"}


@dataclass
class _StoredArray:
    """An array for Dask, in order of time. `_read_block` reads it, and so notices damage."""

    store: Store
    layout: Layout

    @property
    def shape(self) -> tuple[int, ...]:
        time_axis = (self.layout.times,) if self.layout.times else ()
        return (*time_axis, *self.layout.band_axis, *self.layout.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.layout.dtype)


def _read_block(source: _StoredArray, place: tuple[slice, ...]) -> np.ndarray:
    rows, columns = place[-2:]
    window = Window(rows.start, columns.start, rows.stop, columns.stop)
    array = source.store.array(source.layout)
    if not source.layout.times:
        return array.read(window)
    period = source.store.periods()[place[0].start]
    return array.read(window, source.store.time_index(period))[None]


def open_dataset(cube: CubeLike, /) -> xr.Dataset:
    """Open a cube lazily, in physical units, with `features` derived from what is stored."""
    import dask.array as da
    import rioxarray  # noqa: F401 - gives the result its `.rio` accessor
    import xarray as xr

    store = Store.open(cube)
    manifest = store.manifest
    side = _DASK_CHUNK if manifest.tile % _DASK_CHUNK == 0 else manifest.tile
    dataset = _described(store)
    for layout in schema.arrays(manifest):
        dataset[layout.name].variable.data = _lazy(store, layout, side)

    feature_set = store.feature_set()
    stored = []
    for name, sensor in SENSORS.items():
        if name in manifest.sensors:
            packed: Any = dataset[sensor.variable].variable
            stored.append(packed.data)
            values = packed.data.map_blocks(physical, sensor.scale, meta=_meta("f4"))
            attributes = {"long_name": sensor.long_name, "units": sensor.units}
            dataset[sensor.variable] = xr.Variable(packed.dims, values, attributes, _GEOREFERENCED)
        else:
            shape = (len(manifest.periods), len(feature_set.bands[name]), *manifest.shape)
            stored.append(da.full(shape, NODATA, dtype=np.int16, chunks=(1, -1, side, side)))
    time, _, y, x = stored[0].chunks
    chunks = (time, (len(feature_set.channels),), y, x)
    derived = da.map_blocks(feature_set, *stored, chunks=chunks, meta=_meta("f4"), token="features")
    dimensions = ("time", "channel", "y", "x")
    dataset["features"] = xr.Variable(dimensions, derived, encoding=_GEOREFERENCED)
    dataset = dataset.assign_coords(channel=list(feature_set.channels))

    arrays = {str(name): variable.data.name for name, variable in dataset.data_vars.items()}
    for name, array in arrays.items():
        dataset[name].encoding[ORIGIN] = Origin(store.location, name, array)
    dataset.encoding[ORIGIN] = {"cube": store.location, "arrays": arrays}
    return dataset


def _described(store: Store) -> xr.Dataset:
    """What xarray makes of the cube's metadata: coordinates and attributes, but no pixels."""
    import xarray as xr
    from zarr.core.buffer.cpu import Buffer
    from zarr.storage import MemoryStore

    in_order = store.manifest.changed(periods=tuple(period.name for period in store.periods()))
    files: Any = {
        key: Buffer.from_bytes(content)
        for key, content in metadata_files(in_order).items()
        if not key.startswith((OVERVIEWS, PROVENANCE))
    }
    source = MemoryStore(files, read_only=True)
    return xr.open_zarr(source, chunks=None, mask_and_scale=False, decode_coords="all")


def _lazy(store: Store, layout: Layout, side: int) -> Any:
    import dask.array as da

    source = _StoredArray(store, layout)
    leading = (1, *layout.band_axis) if layout.times else ()
    contents = store.manifest.inventories.get(layout.name) or uuid4().hex
    name = fingerprint(store.location, contents, store.manifest.periods, source.shape)
    return da.from_array(
        source,
        chunks=(*leading, side, side),  # pyright: ignore[reportArgumentType]
        name=f"{layout.name}-{name}",
        getitem=_read_block,
        meta=_meta(layout.dtype, source.ndim),
    )


def _meta(dtype: str, ndim: int = 4) -> np.ndarray:
    return np.empty((0,) * ndim, dtype)
