"""Writing a Cloud-Optimized GeoTIFF tile by tile, in bounded memory."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from odc.geo.geobox import GeoBox
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from ..common.console import progress_bar
from ..common.errors import CubeError
from ..common.files import staged
from ..legend import NO_LABEL
from .window import Window

GDAL_CACHE_BYTES = 256 * 1024**2  # GDAL's own default grows with the machine.
_BLOCK = 512


@dataclass(frozen=True)
class Contents:
    """What a file's bands hold."""

    bands: Sequence[str]
    dtype: str = "uint8"
    nodata: float = NO_LABEL
    units: Sequence[str] = ()
    classes: Sequence[tuple[str, str]] = ()
    """The name and colour of each value, if the one band holds classes."""
    rgb: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)


def write_cog(
    path: Path,
    grid: GeoBox,
    contents: Contents,
    tiles: Sequence[Window],
    read: Callable[[Window], np.ndarray],
) -> None:
    """`read(tile)` is shaped (band, y, x). Pixels in no tile are nodata."""
    # GDAL makes a COG only by copying, so tiles go to a plain GeoTIFF first.
    plain = path.with_name(f".{path.stem}.plain.tif")
    try:
        with rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES), staged(path) as draft:
            plain.unlink(missing_ok=True)
            with (
                rasterio.open(plain, "w", **_profile(grid, contents)) as file,
                progress_bar(f"Writing {path.name}", len(tiles)) as advance,
            ):
                _describe(file, contents)
                for tile in tiles:
                    window = (tile.top, tile.bottom), (tile.left, tile.right)
                    file.write(read(tile), window=window)
                    advance(1)
            rasterio.shutil.copy(
                plain,
                draft,
                driver="COG",
                compress="deflate",
                level=3,
                predictor="yes" if contents.dtype == "float32" else "no",
                overview_resampling="mode" if contents.classes else "average",
                bigtiff="if_safer",
                num_threads="all_cpus",
            )
    except (RasterioError, CPLE_BaseError, OSError) as error:
        raise CubeError(
            f"Cannot write {path} ({error}). Check the folder and its free space, and run the same "
            "command again."
        ) from None
    finally:
        with suppress(OSError):
            plain.unlink()


def _profile(grid: GeoBox, contents: Contents) -> dict[str, Any]:
    return {
        "driver": "GTiff",
        "height": grid.height,
        "width": grid.width,
        "crs": str(grid.crs),
        "transform": grid.transform,
        "count": len(contents.bands),
        "dtype": contents.dtype,
        "nodata": contents.nodata,
        "photometric": "rgb" if contents.rgb else "minisblack",
        "tiled": True,
        "blockxsize": _BLOCK,
        "blockysize": _BLOCK,
        "sparse_ok": True,
        "compress": "zstd",
        "zstd_level": 1,
        "bigtiff": "yes",
    }


def _describe(file: Any, contents: Contents) -> None:
    file.descriptions = contents.bands
    file.update_tags(**contents.tags)
    if contents.units:
        file.units = contents.units
    if classes := dict(enumerate(contents.classes)):
        file.update_tags(1, **{f"CLASS_{k}": name for k, (name, _) in classes.items()})
        colours = {k: (*bytes.fromhex(colour[1:]), 255) for k, (_, colour) in classes.items()}
        file.write_colormap(1, colours | {NO_LABEL: (0, 0, 0, 0)})
