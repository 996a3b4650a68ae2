"""A class map on disk: one band of classes, with names, provenance and the files beside it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from pathlib import Path

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox
from pydantic import AliasChoices, BaseModel, Field, ValidationError

from ..cube.common.errors import CubeError
from ..cube.geo.cog import GDAL_CACHE_BYTES
from ..cube.geo.rasters import class_names, open_raster, place_of, read_window
from ..cube.geo.warp import Lattice, Warp
from ..cube.geo.window import Window
from ..cube.legend import NO_LABEL, Legend

PROVENANCE_TAG = "CROPCUBE"
TILE = 2048


class Quality(IntEnum):
    """The values of MAP.quality.tif."""

    GOOD = 0
    FEW_OBSERVATIONS = 1
    UNLIKE_TRAINING = 2
    OUTSIDE = NO_LABEL


def side_files(map: Path) -> dict[str, Path]:
    """Where the files that go with a class map are, whether or not they exist."""
    layers = ("confidence", "quality", "probabilities")
    paths = {layer: map.with_suffix(f".{layer}.tif") for layer in layers}
    return paths | {
        "training": map.with_suffix(".training.parquet"),
        "item": map.with_suffix(".stac.json"),
    }


class Provenance(BaseModel):
    """How a map was made. The defaults stand for what format 1 did not record."""

    fingerprint: str
    """Of everything that the map's values depend on."""
    model: str
    precision: str

    periods: tuple[str, ...] = Field(validation_alias=AliasChoices("periods", "months"))
    year: int | None = None
    """The year in which the season ends."""
    last_day: date | None = None
    """The last day from which the map has data."""
    cube: str = ""
    """Where the cube was: a URL, or a path from the map's folder."""
    cube_revision: str = ""
    """Of the cube's imagery. Adding labels does not change it."""

    labels: tuple[str, ...]
    """The names of the label sources that the run was trained on."""
    label_fingerprints: tuple[str, ...] = ()
    """Of every label source that trained the run, or a run that it was fine-tuned from."""
    split: str = ""
    split_fingerprint: str = ""
    test_splits: tuple[str, ...] | None = None
    """The fingerprints of the splits whose test blocks no training has seen. There are none if
    every label trained the run."""
    cross_validated: bool = False
    """Every label trained the run, and its scores come from spatial cross-validation."""
    trained_periods: int | None = None
    """How many periods the run was trained on. A map may be made from fewer."""

    @property
    def months(self) -> tuple[str, ...]:
        return self.periods

    @property
    def held_out(self) -> tuple[str, ...]:
        """The fingerprints of the splits on whose test blocks the map may be scored."""
        return (self.split_fingerprint,) if self.test_splits is None else self.test_splits


@dataclass
class ClassMap:
    path: Path
    raster: rasterio.DatasetReader
    legend: Legend
    codes: dict[int, int]
    """The position in the legend of each pixel value. Other values are unmapped."""
    provenance: Provenance | None
    lattice: Lattice
    """The map's own pixels start at its origin."""

    @classmethod
    @contextmanager
    def open(cls, path: str | Path, names: Mapping[int, str] | None = None) -> Iterator["ClassMap"]:
        """Any GeoTIFF of whole numbers. `names` replaces those that the file gives its values."""
        path = Path(path).expanduser()
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), open_raster(path) as raster:
            lattice = Lattice(place_of(raster)[0].crs, raster.transform)
            if raster.count != 1 or "LAYER" in raster.tags():
                raise CubeError(
                    f"{path} is not a class map. Give a raster with one band of classes."
                )
            names = names or class_names(raster.tags(1)) or _numbers_as_names(raster)
            names = dict(sorted(names.items()))
            legend = Legend.of(names.values())
            codes = {code: legend.position(name) for code, name in names.items()}
            yield cls(path, raster, legend, codes, _provenance(raster), lattice)

    @property
    def grid(self) -> GeoBox:
        return GeoBox(self.raster.shape, self.lattice.transform, self.lattice.crs)

    @property
    def whole(self) -> Window:
        return Window.whole(self.raster.shape)

    def tiles(self) -> list[Window]:
        return self.whole.tiles(TILE)

    def read(self, window: Window) -> np.ndarray:
        """Positions in the legend; NO_LABEL where unmapped or beyond the edge."""
        inside = window & self.whole
        pixels = np.full(window.shape, NO_LABEL, np.uint8)
        if inside.pixels:
            pixels[inside.within(window)] = self._positions(read_window(self.raster, inside.slices))
        return pixels

    def read_on(self, target: Lattice, window: Window) -> np.ndarray:
        """The class under the centre of each pixel in a window of another grid."""
        warp = Warp(self.lattice, target, window)
        return np.ascontiguousarray(warp(self.read(warp.source_window)))

    def _positions(self, values: np.ndarray) -> np.ndarray:
        if values.dtype == np.uint8:
            is_position = all(code == position for code, position in self.codes.items())
            if is_position and self.provenance:
                return values
            return self._look_up(np.arange(256))[values]
        return self._look_up(values)

    def _look_up(self, values: np.ndarray) -> np.ndarray:
        codes = np.array(list(self.codes))
        positions = np.array(list(self.codes.values()), np.uint8)
        nearest = np.searchsorted(codes, values).clip(max=len(codes) - 1)
        return np.where(codes[nearest] == values, positions[nearest], np.uint8(NO_LABEL))


def _provenance(raster: rasterio.DatasetReader) -> Provenance | None:
    tag = raster.tags().get(PROVENANCE_TAG)
    try:
        return Provenance.model_validate_json(tag) if tag else None
    except ValidationError:
        raise CubeError(
            f"The record of how {raster.name} was made is damaged. Predict the map again."
        ) from None


def _numbers_as_names(raster: rasterio.DatasetReader) -> dict[int, str]:
    """A map made elsewhere may have only numbers for names."""
    present: set[float] = set()
    for tile in Window.whole(raster.shape).tiles(TILE):
        values = read_window(raster, tile.slices)
        if values.dtype == np.uint8:
            values = np.flatnonzero(np.bincount(values.ravel()))
        present.update(np.unique(values[np.isfinite(values)]).tolist())
        present.discard(raster.nodata)
        if len(present) >= NO_LABEL or any(value % 1 for value in present):
            raise CubeError(
                f"{raster.name} is not a class map, whose pixels are up to {NO_LABEL - 1} "
                "different whole numbers."
            )
    if not present:
        raise CubeError(f"{raster.name} has no mapped pixel: all of it is nodata.")
    return {int(value): str(int(value)) for value in present}
