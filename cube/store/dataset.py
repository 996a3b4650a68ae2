"""A cube as a lazy xarray Dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.object_stores import is_s3, s3_store
from ..features import CHANNELS, features, physical
from ..sensors import NODATA, S1, S2
from .store import Store

if TYPE_CHECKING:
    import xarray as xr

ORIGIN = "cropcube"
"""The key of its `Origin` in each variable's encoding."""
_DASK_CHUNK = 1024
_GEOREFERENCED = {"grid_mapping": "spatial_ref"}


class Origin(NamedTuple):
    """A variable as it was opened. `array` is its Dask name."""

    cube: str
    name: str
    array: str


def open_dataset(cube: str | Path, /) -> "xr.Dataset":
    """Open a cube lazily, in physical units, with `features` derived from what is stored."""
    import dask.array as da
    import rioxarray  # noqa: F401 - gives the result its `.rio` accessor
    import xarray as xr
    from zarr.storage import ObjectStore

    store = Store.open(cube)
    source: Any = store.location
    if is_s3(source):
        source = ObjectStore(s3_store(source), read_only=True)
    side = _DASK_CHUNK if store.manifest.tile % _DASK_CHUNK == 0 else store.manifest.tile
    stored = xr.open_zarr(
        source, chunks={"time": 1, "y": side, "x": side}, mask_and_scale=False, decode_coords="all"
    )
    if not stored.indexes["time"].is_monotonic_increasing:
        stored = stored.sortby("time")
    dataset, counts = stored.copy(), []
    for sensor in (S2, S1):
        if sensor.variable in stored:
            packed = stored[sensor.variable]
            counts.append(packed.data)
            values = packed.data.map_blocks(physical, sensor.scale, dtype=np.float32)
            attributes = {"long_name": sensor.long_name, "units": sensor.units}
            dataset[sensor.variable] = xr.Variable(packed.dims, values, attributes, _GEOREFERENCED)
        else:
            shape = (stored.sizes["time"], len(sensor.bands), *store.manifest.shape)
            chunks = (stored.chunks["time"], -1, side, side)
            counts.append(da.full(shape, NODATA, dtype=np.int16, chunks=chunks))
    time, _, y, x = counts[0].chunks
    derived = da.map_blocks(
        features, *counts, chunks=(time, (len(CHANNELS),), y, x), meta=np.empty((0,) * 4, "f4")
    )
    dataset["features"] = xr.Variable(
        ("time", "channel", "y", "x"), derived, encoding=_GEOREFERENCED
    )
    for name, variable in dataset.data_vars.items():
        variable.encoding[ORIGIN] = Origin(store.location, str(name), variable.data.name)
    return dataset.assign_coords(channel=list(CHANNELS))
