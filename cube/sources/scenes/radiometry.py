"""From a file's numbers to comparable ones: positive where measured, and zero where not."""

import numpy as np

from ... import physics
from ...physics import COUNT
from .raster import Raster
from .scene import Asset

_LARGEST_COUNT = 32_000
_LARGEST_POWER = 9_000


def is_clear(classes: np.ndarray, clear_classes: tuple[int, ...]) -> np.ndarray:
    """A few comparisons are several times faster than `np.isin` or a look-up table."""
    clear = classes == clear_classes[0]
    for each in clear_classes[1:]:
        clear |= classes == each
    return clear


def is_plain(raster: Raster, asset: Asset) -> bool:
    """Whether the file holds reflectance x 10,000 as ESA writes it."""
    nodata = {raster.nodata, asset.nodata} - {None, 0}
    return raster.dtype == np.uint16 and asset.scale in (None, COUNT) and not nodata


def reflectance_counts(pixels: np.ndarray, raster: Raster, asset: Asset, shift: int) -> np.ndarray:
    """Reflectance x 10,000 as stored, plus `shift`, in uint16."""
    if is_plain(raster, asset) and shift >= 0 and pixels.max() < _LARGEST_COUNT:
        if not shift:
            return pixels
        shifted = pixels + np.uint16(shift)
        return shifted if pixels.min() else np.multiply(shifted, pixels > 0, out=shifted)
    measured = is_measured(pixels, raster, asset)
    scale = asset.scale or (1 if pixels.dtype.kind == "f" else COUNT)
    counts = np.where(measured, pixels, 0).astype(np.float32) * np.float32(scale / COUNT)
    measured &= physics.is_possible_reflectance(counts * np.float32(COUNT))
    return np.rint(counts + shift).clip(1, 65535).astype(np.uint16) * measured


def power(pixels: np.ndarray, raster: Raster, asset: Asset) -> np.ndarray:
    """Backscatter as linear power, in float32."""
    values = scaled(pixels, asset)
    if not asset.in_db and values.min() > 0 and values.max() < _LARGEST_POWER:
        tags = {raster.nodata, asset.nodata} - {None}
        if values is pixels and not any(tag and tag > 0 for tag in tags):
            return values
    measured = is_measured(pixels, raster, asset)
    if asset.in_db:
        measured &= physics.is_possible_backscatter(values)
        values = np.float32(10) ** (np.where(measured, values, 0) / 10)
    return np.where(measured & (values > 0) & (values < _LARGEST_POWER), values, np.float32(0))


def scaled(pixels: np.ndarray, asset: Asset) -> np.ndarray:
    """In float32, with the asset's scale and offset."""
    values = pixels.astype(np.float32, copy=False)
    if asset.scale or asset.offset:
        return values * np.float32(asset.scale or 1) + np.float32(asset.offset)
    return values


def is_measured(pixels: np.ndarray, raster: Raster, asset: Asset) -> np.ndarray:
    """Zero is missing with or without a nodata tag."""
    return physics.is_measured(pixels, 0, raster.nodata, asset.nodata)
