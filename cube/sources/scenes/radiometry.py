"""From a file's numbers to comparable ones: positive where measured, and zero where not."""

from dataclasses import replace

import numpy as np

from ...common.errors import CubeError
from ...common.http import redacted
from ...geo.warp import Warp
from ...sensors import S2
from .geotiff import GeoTiff
from .reader import Reader
from .scene import ESA_OFFSET, SCL, Asset, Scene

# No data, defective, shadow, medium and high cloud, cirrus, snow.
MASKED_CLASSES = (0, 1, 3, 8, 9, 10, 11)
_VEGETATION, _WATER = 4, 6
_FEWEST_DARK_PIXELS = 50


def is_clear(classes: np.ndarray) -> np.ndarray:
    return (classes == 2) | ((classes >= 4) & (classes <= 7))


def is_plain(raster: GeoTiff, asset: Asset) -> bool:
    """Whether the file holds reflectance x 10,000 as ESA writes it."""
    nodata = {raster.nodata, asset.nodata} - {None, 0}
    return raster.dtype == np.uint16 and asset.scale in (None, S2.scale) and not nodata


def reflectance_counts(pixels: np.ndarray, raster: GeoTiff, asset: Asset, shift: int) -> np.ndarray:
    """Reflectance x 10,000 as stored, plus `shift`, in uint16."""
    if is_plain(raster, asset) and shift >= 0:
        if not shift:
            return pixels
        shifted = (
            np.minimum(pixels, np.uint16(65535 - shift)) if pixels.max() > 65535 - shift else pixels
        )
        shifted = shifted + np.uint16(shift)
        return shifted if pixels.min() else np.multiply(shifted, pixels > 0, out=shifted)
    measured = _measured(pixels, raster, asset)
    scale = asset.scale or (1 if pixels.dtype.kind == "f" else S2.scale)
    counts = np.where(measured, pixels, 0).astype(np.float32) * np.float32(scale / S2.scale)
    if not asset.scale and np.count_nonzero(counts > 1e5) > np.count_nonzero(measured) / 2:
        raise CubeError(
            f"{redacted(raster.href)} holds floats far above 1, so they are not reflectance. "
            "Declare their scale (0.0001) in the item's raster:bands."
        )
    return np.rint(counts + shift).clip(1, 65535).astype(np.uint16) * measured


def power(pixels: np.ndarray, raster: GeoTiff, asset: Asset) -> np.ndarray:
    """Backscatter as linear power, in float32."""
    if pixels.dtype.kind != "f" and not asset.scale:
        raise CubeError(
            f"{redacted(raster.href)} holds uncalibrated integers, as raw GRD does. Use a "
            "terrain-corrected collection, such as Planetary Computer's sentinel-1-rtc."
        )
    values = pixels.astype(np.float32, copy=False)
    if asset.scale:
        values = values * np.float32(asset.scale)
    if not asset.in_db and values.min() > 0 and values.max() < 9999:
        return values
    measured = _measured(pixels, raster, asset)
    if asset.in_db:
        values = np.float32(10) ** (np.where(measured, values, 0) / 10)
    elif np.count_nonzero(measured & (values < -3) & (values > -60)) > measured.sum() / 2:
        raise CubeError(
            f'{redacted(raster.href)} holds decibels, not linear power. Declare "unit": "dB" in '
            "the item's raster:bands."
        )
    return np.where(measured & (values > 0), values, np.float32(0))


def _measured(pixels: np.ndarray, raster: GeoTiff, asset: Asset) -> np.ndarray:
    """Zero is missing with or without a nodata tag."""
    measured = (pixels != 0) & np.isfinite(pixels)
    for nodata in {raster.nodata, asset.nodata} - {None, 0}:
        measured &= pixels != nodata
    return measured


def settle_offset(reader: Reader, scene: Scene) -> Scene:
    """Decide from dark pixels whether a scene still carries ESA's offset.

    Leaves and water reflect well under 10% of red light, so their values fall below 1000 unless
    1000 was added. The sample depends on the scene alone, so every tile gets the same answer.
    """
    red, classes = reader.open([scene.assets["B04"].href, scene.assets[SCL].href])
    (scl,) = reader.windows([(classes, classes.window)])
    dark = (scl == _VEGETATION) | (scl == _WATER)
    has_dark = np.count_nonzero(dark) >= _FEWEST_DARK_PIXELS
    telling = dark if has_dark else is_clear(scl)
    if not telling.any():
        return replace(scene, offset=0, offset_from="unused: no clear pixels")
    tile = max(
        classes.window.tiles(256), key=lambda t: np.count_nonzero(telling[t.within(classes.window)])
    )
    warp = Warp(red.lattice, classes.lattice, tile)
    (pixels,) = reader.windows([(red, warp.source_window)])
    counts = reflectance_counts(warp(pixels), red, scene.assets["B04"], 0)
    sample = counts[telling[tile.within(classes.window)] & (counts > 0)]
    if sample.size and np.percentile(sample, 10) < 0.9 * ESA_OFFSET:
        return replace(scene, offset=0, offset_from="dark pixels")
    if sample.size and has_dark:
        return replace(scene, offset=ESA_OFFSET, offset_from="dark pixels")
    raise CubeError(
        f"Cannot tell whether {scene.id} carries the reflectance offset: its metadata is ambiguous "
        "and it shows no vegetation or water. Use --catalog planetary-computer, or settle such "
        "scenes with --offset 0 or --offset 1000."
    )
