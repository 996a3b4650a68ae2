"""The Brandenburg data of ESA's AI4Food fusion competition (DENETHOR; Kondmann et al., 2021)."""

import pickle
from collections.abc import Iterator
from datetime import date, tzinfo
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely

from ...common.errors import CubeError
from ...geo.parcel_pixels import ParcelPixels, window_around
from ...geo.projection import LON_LAT
from ...sensors import S2
from ..columns import OPTICAL, OPTICAL_BANDS
from ..extraction.fields import Fields
from ..extraction.sampling import radar_statistics
from ..writer import observations

LABELS = "labels.geojson"
CLASSES = (
    *("wheat", "rye", "barley", "oats", "corn"),
    *("oil seeds", "root crops", "meadows", "forage crops"),
)
_SUBSETS = {2018: "train", 2019: "test"}
_STORED_BANDS = ("B01", *OPTICAL_BANDS[:8], "B09", *OPTICAL_BANDS[8:])
_CRS = "EPSG:32633"
_BLOCK_METRES = 2000


def read_brandenburg(folder: Path, year: int | None) -> tuple[pd.DataFrame, list[pa.Table]]:
    """A year's parcels, in the paper's 2 km blocks, and their observations."""
    years = [y for y, subset in _SUBSETS.items() if _find(folder, f"{subset}_labels", LABELS)]
    if year not in years and (year or len(years) != 1):
        raise CubeError(f"{folder} has labels for {years or 'no year'}. Choose one with --year.")
    subset = _SUBSETS[year or years[0]]
    labels = _find(folder, f"{subset}_labels", LABELS)[0] / LABELS
    fields = Fields.read(labels, id_column="fid", label_column="crop_id").parcels
    shapes = gpd.GeoSeries(fields["geometry"].to_numpy(), crs=LON_LAT).to_crs(_CRS).to_numpy()
    cells = (shapely.get_coordinates(shapely.centroid(shapes)) // _BLOCK_METRES).astype(int)
    fields["block"] = [f"{x}_{y}" for x, y in cells]
    names = {str(code): name for code, name in enumerate(CLASSES, 1)}
    fields["label"] = fields["label"].astype("string").replace(names)
    optical = _find(folder, f"{subset}_source_sentinel_2", "bands.npy")
    if not optical:
        raise CubeError(f"{folder} has no Sentinel-2 folder with bands.npy for that year.")
    rows = list(_optical(optical[0], shapes))
    for sensor, word in (("s1a", "a"), ("s1d", "d")):
        for source in _find(folder, f"{subset}_source_sentinel_1_{word}", "vv.npy")[:1]:
            rows += _radar(source, sensor, shapes)
    return fields, rows


def _find(folder: Path, words: str, file: str) -> list[Path]:
    return sorted(path.parent for path in folder.rglob(file) if words in path.parent.name)


class _Stack:
    """One folder's dates, and its parcels' pixels. Those beyond the images count as missing."""

    def __init__(self, folder: Path, shapes: np.ndarray, images: np.ndarray) -> None:
        box = _unpickle(folder / "bbox.pkl")
        count, height, width, _ = images.shape
        size = ((box.max_x - box.min_x) / width, (box.min_y - box.max_y) / height)
        shapes = shapely.transform(shapes, lambda xy: (xy - (box.min_x, box.max_y)) / size)
        window = window_around(shapes)
        self.parcels = ParcelPixels.of_shapes(shapes, window)
        rows, columns = np.divmod(self.parcels.pixels, window.shape[1])
        rows += window.top
        columns += window.left
        self._at = rows.clip(0, height - 1), columns.clip(0, width - 1)
        self._inside = (self._at[0] == rows) & (self._at[1] == columns)
        if not self._inside.any():
            raise CubeError(f"No parcel lies in the box of {folder}, read as {_CRS}.")
        times = zip(_unpickle(folder / "timestamp.pkl"), range(count), strict=True)
        self.days: dict[date, int] = {time.date(): index for time, index in times}

    def gather(self, image: np.ndarray) -> np.ndarray:
        """(channel, pixel), with zero for what is missing."""
        return (image[self._at] * self._inside[:, None]).T


def _optical(folder: Path, shapes: np.ndarray) -> Iterator[pa.Table]:
    images = np.load(folder / "bands.npy", mmap_mode="r")
    clouds = np.load(folder / "clp.npy", mmap_mode="r")
    stack = _Stack(folder, shapes, images)
    for day, index in stack.days.items():
        counts = dict(zip(_STORED_BANDS, stack.gather(images[index]), strict=True))
        statistics = {
            band: stack.parcels.statistics(counts[band] * S2.scale, counts[band] > 0)
            for band in OPTICAL_BANDS
        }
        probability = stack.gather(np.atleast_3d(clouds[index]))[0] / 255
        cloud, _ = stack.parcels.statistics(probability, counts["B02"] > 0)
        yield observations(OPTICAL, day, statistics, cloud)


def _radar(folder: Path, sensor: str, shapes: np.ndarray) -> Iterator[pa.Table]:
    vv = np.load(folder / "vv.npy", mmap_mode="r")
    vh = np.load(folder / "vh.npy", mmap_mode="r")
    stack = _Stack(folder, shapes, vv)
    for day, index in stack.days.items():
        powers = [stack.gather(images[index])[0] for images in (vv, vh)]
        yield observations(sensor, day, radar_statistics(*powers, parcels=stack.parcels))


class _Inert:
    """Stands in for sentinelhub's box and CRS: it only holds attributes."""

    def __init__(self, *arguments: object) -> None:
        pass


class _InertZone(tzinfo):
    """Only the calendar date of a timestamp is used, as it was written."""


class _Unpickler(pickle.Unpickler):
    """A pickle can run any code that it names, so nothing but dates is ever looked up."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "datetime" and name in ("datetime", "timedelta", "timezone", "tzinfo"):
            return super().find_class(module, name)
        if module.startswith("dateutil.tz") and name in ("tzutc", "tzlocal"):
            return _InertZone
        if module in ("copyreg", "copy_reg") and name == "_reconstructor":
            return lambda *_: _InertZone()  # That is how dateutil's parcels pickle.
        if module.startswith("sentinelhub.") and name in ("BBox", "CRS"):
            return _Inert
        raise pickle.UnpicklingError(f"it names {module}.{name}, which is not loaded")


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _Unpickler(file).load()
