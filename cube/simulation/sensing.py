"""What the satellites would record over a landscape: clouds, noise and speckle."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import ndimage

from .landscape import Landscape, smooth_noise

_LOOKS = 4.4
_SHADOW = 3
_VEGETATION = 4
_BARE = 5
_MEDIUM_CLOUD = 8
_HIGH_CLOUD = 9


def optical(
    landscape: Landscape,
    fields: np.ndarray,
    texture: np.ndarray,
    day: int,
    cloud_share: float,
    bands: Sequence[str],
    random: np.random.Generator,
) -> Iterator[tuple[str, np.ndarray]]:
    """The cloud mask, then each band's reflectance x 10,000, all on the landscape's 10 m grid."""
    height = smooth_noise(fields.shape, max(16, min(fields.shape[0] // 16 * 4, 400)), random)
    height += 0.25 * smooth_noise(fields.shape, 16, random)
    height -= np.quantile(height[::8, ::8], 1 - cloud_share) if cloud_share else 99
    reflectance = landscape.reflectance(day)
    green = reflectance["B08"] > 2.5 * reflectance["B04"]
    classes = np.where(green, _VEGETATION, _BARE).astype(np.uint8)[fields]
    shadow = np.roll(height > 0, (-12, -8), (0, 1))
    classes[shadow] = _SHADOW
    classes[height > 0] = _MEDIUM_CLOUD
    classes[height > 0.3] = _HIGH_CLOUD
    yield "SCL", classes
    # Thin haze reaches beyond what the cloud mask flags.
    opacity = ((height + 0.1) * 1.5).clip(0, 1)
    light = texture * np.where(shadow, np.float32(0.5), np.float32(1)) * (1 - opacity)
    for band in bands:
        values = (1e4 * random.normal(1, 0.03) * reflectance[band]).astype(np.float32)[fields]
        values = np.asarray(ndimage.uniform_filter(values, 3)) * 0.5 + values * 0.5
        noise = random.standard_normal(fields.shape, np.float32) * (25 + 0.02 * values)
        yield band, (values * light + 5500 * opacity + noise).clip(1, 20000).astype(np.uint16)


def radar(
    landscape: Landscape, fields: np.ndarray, day: int, random: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """Each polarisation's linear power, with speckle."""
    moisture = 10 ** (random.normal(0, 0.6) / 10)
    for band, power in landscape.backscatter(day).items():
        speckle = random.standard_gamma(_LOOKS, fields.shape, np.float32)
        yield band, (power * moisture / _LOOKS).astype(np.float32)[fields] * speckle
