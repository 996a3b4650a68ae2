"""Opening the file that `cube labels` is given, and checking that it fits the cube."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import shapely

from ..common.console import note
from ..common.errors import CubeError
from ..common.file_options import FileOptions
from ..common.http import redacted
from ..common.object_stores import is_object_url
from ..common.stored_files import StoredFile, file_at
from ..geo.grid import in_lon_lat
from ..geo.rasters import is_raster
from ..geo.vectors import read_stored, usable_features
from ..store.store import Store
from .code_runs import UNKNOWN
from .codes import Codes
from .dates import LabelSeason, year_in_name, year_of_map
from .presets import PRESETS, Preset, download
from .rasters import RasterLabels
from .shapes import ShapeLabels, class_column
from .values import class_values

if TYPE_CHECKING:
    from ..geo.stored_features import StoredFeatures

_SAMPLE_ROWS = 1000


def source_file(
    name: str, source: str | Path | None, year: int, season: LabelSeason | None
) -> StoredFile:
    """SOURCE, or else the download of the preset `name`. A preset's map must be of the season."""
    preset = PRESETS.get(name, Preset())
    if source is None and preset.downloads:
        return download(name, _preset_year(name, year, season))
    if source is None:
        raise CubeError(f"Give the file that holds '{name}' as SOURCE, or a --collection.")
    if "://" in str(source) and not is_object_url(str(source)):
        raise CubeError(f"Cannot read labels at {redacted(str(source))}. Download the file first.")
    path = file_at(source)
    if isinstance(path, Path):
        path = path.resolve()
    elif path.suffix.lower() not in (".tif", ".tiff"):
        raise CubeError(f"Only a GeoTIFF is read from an object store. Download {path} first.")
    if not path.exists():
        raise CubeError(f"There is no file {source}. Give a raster or vector file.")
    if season and name in PRESETS:
        season.require_year(year_in_name(path), f"By its name, {path.name}")
    if preset.downloads:
        _preset_year(name, year, season)
    return path


def _preset_year(name: str, year: int, season: LabelSeason | None) -> int:
    """The product's year that is nearest to the cube's."""
    years = PRESETS[name].downloads
    nearest = min(years, key=lambda each: abs(each - year))
    if season and not season.has_year(nearest):
        raise season.mismatch(f"{name} covers {min(years)} to {max(years)}")
    return nearest


def open_file(
    path: StoredFile,
    store: Store,
    column: str | None,
    codes: Codes,
    options: FileOptions,
    season: LabelSeason | None,
) -> RasterLabels | ShapeLabels:
    """A raster, or shapes with a class column. Without a `season`, labels of any year will do."""
    # A GeoPackage may hold a raster beside the layer that is asked for.
    is_layer = options.layer and path.suffix.lower() == ".gpkg"
    if isinstance(path, Path) and (is_layer or not is_raster(path)):
        return _open_shapes(path, store, column, codes, options, season)
    if options.where:
        raise CubeError(f"--where chooses rows, and {path} is a raster. Choose with --codes.")
    if season:
        season.require_year(year_of_map(path), path)
    return RasterLabels.open(path)


def _open_shapes(
    path: Path,
    store: Store,
    column: str | None,
    codes: Codes,
    options: FileOptions,
    season: LabelSeason | None,
) -> ShapeLabels:
    register = read_stored(path, options, with_key=False)
    _refuse_swapped(register, store)
    features = usable_features(register, store.manifest.crs)
    column = class_column(features, column, path)
    values = class_values(features[column], codes.classes)
    if not any(values):
        raise CubeError(f"The column {column} of {path} is empty. Name another with --column.")
    if None in values:
        note(f"{values.count(None):,} rows of {path} have no {column}, so they stay unlabelled.")
    source = ShapeLabels.of(features, values, store.grid)
    if season:
        source.codes[~season.rows_in_season(features, path)] = UNKNOWN
    return source


def _refuse_swapped(register: StoredFeatures, store: Store) -> None:
    """West of 90 degrees east, swapped coordinates are valid ones of another place."""
    if not register.crs.is_geographic:
        return
    step = max(len(register) // _SAMPLE_ROWS, 1)
    lon, lat = shapely.get_coordinates(register.shapes(slice(None, None, step))).T
    ground = in_lon_lat(store.outline.convex_hull, store.grid)
    if shapely.contains_xy(ground, lon, lat).any():
        return
    if shapely.contains_xy(ground, lat, lon).any():
        raise CubeError(
            f"The labels in {register.path} lie outside the cube, but would lie inside it with "
            "longitude and latitude swapped. Exchange the two."
        )
