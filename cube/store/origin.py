"""Which cube an xarray Dataset was opened from."""

from typing import Any, NamedTuple, Protocol, runtime_checkable

from ..common.errors import CubeError

ORIGIN = "cropcube"
"""The key of its `Origin` in each variable's encoding."""


@runtime_checkable
class OpenedCube(Protocol):
    """An xarray Dataset, named without importing xarray."""

    @property
    def data_vars(self) -> Any: ...


class Origin(NamedTuple):
    """A variable as it was opened. `array` is its Dask name."""

    cube: str
    name: str
    array: str


def location_of(dataset: Any) -> str:
    """The cube that `cube.open` made this dataset from, provided that it is still all of it."""
    origin = dataset.encoding.get(ORIGIN, {})
    arrays = {name: getattr(own.data, "name", None) for name, own in dataset.data_vars.items()}
    if not origin or not origin["arrays"].items() <= arrays.items():
        raise CubeError(
            "This dataset is a selection from a cube, or was loaded or computed. Give the cube's "
            "path, or what `cube.open` returned, and choose months with --months."
        )
    return origin["cube"]
