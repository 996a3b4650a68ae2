"""Whether a dataset still holds what its cube stores, which is all that `.crop` can show."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..common.errors import CubeError
from ..store import schema
from ..store.dataset import open_dataset
from ..store.origin import ORIGIN, Origin
from ..store.store import Store

if TYPE_CHECKING:
    import xarray as xr

# The Dask layers that pick or rearrange values and compute none.
_SELECTIONS = ("getitem-", "transpose-", "rechunk-")
_SAMPLE_SIDE = 4


def store_of(dataset: xr.Dataset) -> Store:
    """The cube that `dataset` is a selection of. Variables that the user added do not count.

    A lazy variable is judged by its graph, and one in memory is compared in full.
    """
    origins: dict[str, Origin] = {}
    for name, variable in dataset.data_vars.items():
        origin = variable.encoding.get(ORIGIN)
        if origin and origin.name == name:
            origins[origin.name] = origin
    cubes = {origin.cube for origin in origins.values()}
    if len(cubes) != 1:
        raise not_stored("This dataset")
    store = Store.open(cubes.pop())
    stored = open_dataset(store.location)
    lazy = []
    for name in filter(dataset.__contains__, variables(store)):
        if name not in origins or not _is_located(dataset[name], stored[name], dataset):
            raise not_stored(f"`{name}`")
        source = _selected_from(dataset[name], origins[name])
        if source == origins[name].array:
            lazy.append(dataset[name])
        elif source or not _equal(dataset[name], stored[name]):
            raise not_stored(f"`{name}`")
    if lazy and not _is_in_place(lazy[0], stored[lazy[0].name]):
        raise not_stored(f"`{lazy[0].name}`")
    return store


def variables(store: Store) -> list[str]:
    """The names of the variables that `cube.open` gives."""
    return [*schema.variables(store.manifest), "features"]


def not_stored(what: str) -> CubeError:
    """The error for values that the user has computed."""
    return CubeError(
        f"{what} is not what the cube stores. `.crop` needs `cube.open(...)`, or a `.sel` or "
        "`.isel` of it that keeps its coordinates. Draw computed values with xarray's `.plot`, "
        "and export them with `.rio.to_raster`. If the cube was rebuilt, open it again."
    )


def _is_located(own: xr.DataArray, stored: xr.DataArray, dataset: xr.Dataset) -> bool:
    kept = {name for name in stored.dims if name in dataset.dims}
    return set(own.dims) == kept and all(name in own.coords for name in stored.dims)


def _selected_from(own: xr.DataArray, origin: Origin) -> str | None:
    """The Dask array that `own` only selects from; None if its values are in memory."""
    layer = own.data.name if own.chunks else None
    while layer and layer != origin.array and layer.startswith(_SELECTIONS):
        inputs = own.data.dask.dependencies[layer]
        if len(inputs) > 1:
            break
        layer = next(iter(inputs), None)
    return layer


def _is_in_place(own: xr.DataArray, stored: xr.DataArray) -> bool:
    """New coordinates, as from `.reindex`, move values and leave no sign in the graph."""
    if own.data.name == own.encoding[ORIGIN].array:
        return all(own.indexes[name].equals(stored.indexes[name]) for name in stored.dims)
    return all(_equal(_sample(own, share), stored) for share in (0, 0.5, 1))


def _sample(own: xr.DataArray, share: float) -> xr.DataArray:
    """A few pixels, this far along the diagonal."""
    for name in {"x", "y"}.intersection(own.dims):
        first = round(share * max(own.sizes[name] - _SAMPLE_SIDE, 0))
        own = own.isel({name: slice(first, first + _SAMPLE_SIDE)})
    return own


def _equal(own: xr.DataArray, stored: xr.DataArray) -> bool:
    try:
        there = stored.sel({name: own[name].values for name in stored.dims})
    except KeyError:
        return False
    return own.variable.equals(there.variable.transpose(*own.dims))
