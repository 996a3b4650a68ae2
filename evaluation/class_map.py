"""A class map's file: one band of classes, with names, provenance and the files beside it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from typing import Any, cast

import numpy as np
import pandas as pd
import rasterio
import rasterio.windows
from odc.geo.geobox import GeoBox
from pydantic import AliasChoices, BaseModel, Field, ValidationError
from rasterio.enums import ColorInterp, MaskFlags

from ..cube.common.errors import CubeError
from ..cube.common.stored_files import StoredFile, file_at
from ..cube.geo.cog import GDAL_CACHE_BYTES
from ..cube.geo.grid import box, in_lon_lat
from ..cube.geo.projection import LON_LAT, apply, transformer
from ..cube.geo.rasters import (
    PROVENANCE_TAG,
    class_names,
    name_of,
    open_raster,
    place_of,
    read_window,
)
from ..cube.geo.warp import Lattice, Warp
from ..cube.geo.window import Window
from ..cube.labelling.codes import REST, Codes
from ..cube.labelling.values import spelled
from ..cube.legend import NO_LABEL, Legend

TILE = 2048
_BLOCK = 512
_LARGEST_READ = 16 * TILE**2
_SIDE_FILES = {
    "confidence": ".confidence.tif",
    "quality": ".quality.tif",
    "probabilities": ".probabilities.tif",
    "training": ".training.parquet",
    "item": ".stac.json",
}

CodesOption = str | Mapping[Any, str]
"""`--codes`, as the command line or Python gives it."""


class Quality(IntEnum):
    """The values of MAP.quality.tif."""

    GOOD = 0
    FEW_OBSERVATIONS = 1
    UNLIKE_TRAINING = 2
    OUTSIDE = NO_LABEL


def side_files[AnyFile: StoredFile](map: AnyFile) -> dict[str, AnyFile]:
    """Where the files that go with a class map are, whether or not they exist."""
    return {name: cast(AnyFile, map.with_suffix(suffix)) for name, suffix in _SIDE_FILES.items()}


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
    """Where the cube was: a URL, a path from a local map's folder, or a whole path."""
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
    training_years: tuple[int, ...] = ()
    """The seasons of the cubes that the run was trained on."""
    trained_periods: int | None = None
    """How many periods the run was trained on. A map may be made from fewer."""

    @property
    def held_out(self) -> tuple[str, ...]:
        """The fingerprints of the splits on whose test blocks the map may be scored."""
        return (self.split_fingerprint,) if self.test_splits is None else self.test_splits


@dataclass
class ClassMap:
    path: StoredFile
    raster: rasterio.DatasetReader
    legend: Legend
    positions: dict[int, int]
    """The position in the legend of each pixel value. Other values are unmapped."""
    provenance: Provenance | None
    lattice: Lattice
    """The map's own pixels start at its origin."""

    @classmethod
    @contextmanager
    def open(cls, path: str | StoredFile, codes: CodesOption | None = None) -> Iterator[ClassMap]:
        """Any GeoTIFF of whole numbers. `codes` names its values, or renames its classes."""
        path = file_at(path)
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), open_raster(path) as raster:
            lattice = Lattice(place_of(raster)[0].crs, raster.transform)
            if raster.count != 1 or "LAYER" in raster.tags():
                raise CubeError(
                    f"{path} is not a class map. Give a raster with one band of classes."
                )
            names = dict(sorted((class_names(raster.tags(1)) or _numbers_as_names(raster)).items()))
            if codes:
                names = _renamed(path, names, Codes.parse(codes))
            legend = Legend.of(names.values())
            positions = {value: legend.position(name) for value, name in names.items()}
            yield cls(path, raster, legend, positions, read_provenance(raster), lattice)

    @property
    def colours(self) -> tuple[str, ...]:
        """The file's own, as a GIS shows them, if they tell its classes apart."""
        if self.raster.colorinterp[0] != ColorInterp.palette:
            return self.legend.colours
        palette = self.raster.colormap(1)
        colours: dict[int, str] = {}
        for value, position in self.positions.items():
            colours.setdefault(position, "#" + bytes(palette.get(value, (0, 0, 0))[:3]).hex())
        is_distinct = len(set(colours.values())) == len(self.legend)
        return tuple(colours.values()) if is_distinct else self.legend.colours

    @property
    def grid(self) -> GeoBox:
        return GeoBox(self.raster.shape, self.lattice.transform, self.lattice.crs)

    @property
    def whole(self) -> Window:
        return Window.whole(self.raster.shape)

    def tiles(self) -> list[Window]:
        return self.whole.tiles(TILE)

    def overlaps(self, grid: GeoBox) -> bool:
        """Compared in degrees, since one grid's projection may not reach the other's place."""
        ours = in_lon_lat(box(self.whole), self.grid)
        return ours.intersection(in_lon_lat(box(Window.whole(grid.shape.yx)), grid)).area > 0

    def read(self, window: Window) -> np.ndarray:
        """Positions in the legend; NO_LABEL where unmapped or beyond the edge."""
        inside = window & self.whole
        pixels = np.full(window.shape, NO_LABEL, np.uint8)
        if inside.pixels:
            classes = self._as_positions(read_window(self.raster, inside.slices))
            np.copyto(pixels[inside.within(window)], classes, where=_unmasked(self.raster, inside))
        return pixels

    def read_on(self, target: Lattice, window: Window) -> np.ndarray:
        """The class under the centre of each pixel in a window of another grid."""
        warp = Warp(self.lattice, target, window)
        source = warp.source_window
        if not (source & self.whole).pixels:
            return np.full(window.shape, NO_LABEL, np.uint8)
        if source.pixels <= _LARGEST_READ or window.pixels == 1:
            return np.ascontiguousarray(warp(self.read(source)))
        # The map's pixels are much the finer, and would not fit in memory at once.
        pixels = np.empty(window.shape, np.uint8)
        for part in window.tiles(max(window.shape) // 2):
            pixels[part.within(window)] = self.read_on(target, part)
        return pixels

    def read_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The classes of single pixels."""
        classes = np.empty(rows.shape, np.uint8)
        blocks = (rows // _BLOCK << 32) + columns // _BLOCK
        order = np.argsort(blocks, axis=None)
        firsts = np.unique(blocks.flat[order], return_index=True)[1]
        for chosen in np.split(order, firsts)[1:]:
            y = rows.flat[chosen]
            x = columns.flat[chosen]
            window = Window(int(y.min()), int(x.min()), int(y.max()) + 1, int(x.max()) + 1)
            classes.flat[chosen] = self.read(window)[y - window.top, x - window.left]
        return classes

    def _as_positions(self, values: np.ndarray) -> np.ndarray:
        as_written = {value: value for value in class_names(self.raster.tags(1))}
        if self.provenance and self.positions == as_written:
            return values
        if values.dtype.kind == "u" and values.dtype.itemsize <= 2:
            return self._look_up(np.arange(256**values.dtype.itemsize))[values]
        return self._look_up(values)

    def _look_up(self, values: np.ndarray) -> np.ndarray:
        known = np.array(list(self.positions))
        positions = np.array(list(self.positions.values()), np.uint8)
        nearest = np.searchsorted(known, values).clip(max=len(known) - 1)
        return np.where(known[nearest] == values, positions[nearest], np.uint8(NO_LABEL))


def pixels_at(lattice: Lattice, places: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The row and column of each `lon` and `lat`; -1 where the CRS does not reach."""
    lon_lat = places[["lon", "lat"]].to_numpy().T
    ground = transformer(LON_LAT, lattice.crs).transform(*lon_lat)
    with np.errstate(invalid="ignore"):
        found = np.floor(apply(~lattice.transform, *ground))
    columns, rows = np.where(np.abs(found) < 2**31, found, -1).astype(np.int64)
    return rows, columns


def pixel_centres(
    lattice: Lattice, rows: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In longitude and latitude."""
    ground = apply(lattice.transform, columns + 0.5, rows + 0.5)
    return transformer(lattice.crs, LON_LAT).transform(*ground)


def read_provenance(raster: rasterio.DatasetReader) -> Provenance | None:
    tag = raster.tags().get(PROVENANCE_TAG)
    try:
        return Provenance.model_validate_json(tag) if tag else None
    except ValidationError:
        raise CubeError(
            f"The record of how {name_of(raster)} was made is damaged. Predict the map again."
        ) from None


def _numbers_as_names(raster: rasterio.DatasetReader) -> dict[int, str]:
    """A map made elsewhere may have only numbers for names."""
    present: set[float] = set()
    for tile in Window.whole(raster.shape).tiles(TILE):
        pixels = read_window(raster, tile.slices)[_unmasked(raster, tile)]
        values = np.asarray(pd.unique(pixels.ravel()))
        present.update(values[np.isfinite(values)].tolist())
        present.discard(raster.nodata)
        if len(present) >= NO_LABEL or any(value % 1 for value in present):
            raise CubeError(
                f"{name_of(raster)} is not a class map, whose pixels are up to {NO_LABEL - 1} "
                "different whole numbers."
            )
    if not present:
        raise CubeError(f"{name_of(raster)} has no mapped pixel: all of it is nodata.")
    return {int(value): str(int(value)) for value in present}


def _unmasked(raster: rasterio.DatasetReader, window: Window) -> np.ndarray | bool:
    """Some files mark their empty pixels with a mask, in place of a nodata value."""
    if MaskFlags.per_dataset not in raster.mask_flag_enums[0]:
        return True
    return raster.read_masks(1, window=rasterio.windows.Window.from_slices(*window.slices)) > 0


def _renamed(path: StoredFile, names: dict[int, str], codes: Codes) -> dict[int, str]:
    """A class that has a name keeps it, unless a code or `*` gives another."""
    spellings = {value: (str(value), spelled(name)) for value, name in names.items()}
    if REST not in codes.classes:
        named = {name: name for number, name in spellings.values() if name != number}
        codes = Codes(named | codes.classes)
    try:
        classes = codes.classify(spellings)
    except CubeError as error:
        raise CubeError(f"In {path}: {error}") from None
    if not any(classes.values()):
        raise CubeError(f"--codes drops every class of {path}. Name some of them.")
    return {value: name for value, name in classes.items() if name}
