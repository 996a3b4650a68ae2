"""Where a simulation's files lie, and how its rasters are stored."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import rasterio
from odc.geo.geobox import GeoBox

from ..geo.grid import DEGREES, METRES
from ..geo.projection import LON_LAT
from .landscape import CLASSES

WEST_ZONE = "EPSG:32651"
EAST_ZONE = "EPSG:32652"

FileLayout = Literal["earth-search", "planetary-computer"]


class LabelMap(NamedTuple):
    crs: str
    pixel_size: float
    share_wrong: float
    first_code: int
    nodata: int


LABEL_MAPS = {
    "truth": LabelMap(WEST_ZONE, 10, 0.0, 1, 0),
    "primary": LabelMap(WEST_ZONE, 10, 0.03, 1, 0),
    "secondary": LabelMap(LON_LAT, DEGREES, 0.10, 0, 15),
    "coarse": LabelMap(EAST_ZONE, 30, 0.15, 1, 0),
}
_ENCODINGS: dict[FileLayout, dict[str, dict[str, Any]]] = {
    "earth-search": {"uint16": {"predictor": 2}},
    "planetary-computer": {"uint16": {"nbits": 15}, "float32": {"predictor": "floating_point"}},
}


@dataclass(frozen=True)
class Simulation:
    folder: Path
    year: int = 2019

    @property
    def catalog(self) -> Path:
        return self.folder / "catalog.json"

    @property
    def region(self) -> Path:
        return self.folder / "region.geojson"

    @property
    def fields(self) -> Path:
        """Polygons with an `id` and their true `crop`."""
        return self.folder / "fields.geojson"

    def labels(self, name: str) -> Path:
        """One of `LABEL_MAPS`."""
        return self.folder / f"{name}.tif"

    def codes(self, name: str) -> str:
        """That label map's `--codes`."""
        numbered = enumerate(CLASSES, LABEL_MAPS[name].first_code)
        return ",".join(f"{code}={crop}" for code, crop in numbered)


def write_geotiff(
    path: Path,
    pixels: np.ndarray,
    grid: GeoBox,
    nodata: float,
    layout: FileLayout,
    block: int | None = None,
) -> None:
    """Tiled and deflated, as that provider's files are."""
    if block is None:
        is_fine_band = pixels.dtype == np.uint16 and grid.transform.a == METRES
        block = 1024 if layout == "earth-search" and is_fine_band else 512
    path.parent.mkdir(exist_ok=True)
    profile: dict[str, Any] = {
        "height": grid.height,
        "width": grid.width,
        "count": 1,
        "dtype": pixels.dtype,
        "crs": str(grid.crs),
        "transform": grid.transform,
        "nodata": nodata,
        "compress": "deflate",
    }
    if layout == "planetary-computer":
        # Only the first overview, which a build may read, and by GDAL's default, cubic kernel.
        profile |= {"driver": "COG", "blocksize": block, "level": 3, "overview_count": 1}
    else:
        profile |= {"driver": "GTiff", "tiled": True, "zlevel": 3}
        profile |= {"blockxsize": block, "blockysize": block}
    profile |= _ENCODINGS[layout].get(pixels.dtype.name, {})
    with rasterio.open(path, "w", **profile) as file:
        file.write(pixels, 1)
