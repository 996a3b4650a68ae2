import math

import numpy as np
import pytest
import torch

from cropcube import models
from cropcube.cube.features import CHANNELS
from cropcube.models.pixel_encoder import PixelEncoder, fill_gaps
from cropcube.training.compact.augmentation import Augmentation

RADAR = ("VV", "VH")


def series(count, periods, channels=CHANNELS, gaps=0.3):
    torch.manual_seed(0)
    values = 0.05 + 0.4 * torch.rand(count, periods, len(channels))
    return values.masked_fill(torch.rand(count, periods, 1) < gaps, math.nan)


@pytest.mark.parametrize(
    ("periods", "channels", "embedding"),
    [(1, CHANNELS, 0), (4, RADAR, 0), (13, CHANNELS[:12], 8), (72, CHANNELS, 0)],
)
def test_images_are_encoded_as_their_pixels_are(periods, channels, embedding):
    pixels = series(12, periods, channels)
    encoder = PixelEncoder(channels, periods, embedding=embedding).eval()
    encoder.adapt(pixels)
    images = pixels.permute(1, 2, 0).reshape(1, periods, -1, 3, 4)
    features = encoder(pixels)
    assert features.isfinite().all()
    assert features.std(0).max() > 1e-3
    torch.testing.assert_close(encoder.encode_images(images)[0].flatten(1).T, features)


def test_whitening_decorrelates_bands_that_move_together():
    torch.manual_seed(0)
    pixels = 3 * torch.randn(4000, 2, 1) + 2 * torch.randn(4000, 2, 2) - 12
    encoder = PixelEncoder(RADAR, 2)
    encoder.adapt(pixels, smallest_variance=0)
    whitened = encoder.normaliser(pixels)[0].flatten(0, 1) @ encoder.normaliser.whitening
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(2), atol=0.01)


def test_periods_that_have_not_come_cannot_change_the_features():
    pixels = series(5, 6)
    encoder = PixelEncoder(CHANNELS, 6).eval()
    visible = (torch.arange(6) < 3).expand(5, 6)
    changed = torch.cat([pixels[:, :3], pixels[:, 3:] * 2], 1)
    assert torch.equal(encoder(pixels, visible), encoder(changed, visible))


def test_gaps_are_filled_from_the_nearest_periods():
    gappy = torch.tensor([[1, math.nan, 3], [math.nan, math.nan, 5], [math.nan] * 3])
    expected = [[1, 2, 3], [5, 5, 5], [0, 0, 0]]
    np.testing.assert_allclose(fill_gaps(gappy[..., None])[..., 0], expected, atol=0.01)


def test_a_varied_series_keeps_its_gaps_and_its_indices_follow_its_bands():
    pixels = series(50, 5)
    varied = Augmentation().vary(pixels, CHANNELS, 30)
    assert torch.equal(varied.isnan(), pixels.isnan())
    red, nir, ndvi = (varied[..., CHANNELS.index(name)] for name in ("B04", "B08", "NDVI"))
    np.testing.assert_allclose(ndvi, (nir - red) / (nir + red), atol=1e-4)
    assert (red - pixels[..., CHANNELS.index("B04")]).abs().nanmean() > 0.01


@pytest.mark.parametrize("periods", [1, 6])
def test_hiding_takes_whole_sensors_and_leaves_something(periods):
    pixels = series(400, periods, gaps=0)
    hidden = Augmentation(lost=0.5, lost_sensor=0.5).hide(pixels, CHANNELS)
    gaps = hidden.isnan()
    assert not gaps.flatten(1).all(1).any()
    assert gaps[..., 0].float().mean() > gaps[..., -1].float().mean() > 0.1
    assert torch.equal(gaps[..., :12].all(2), gaps[..., :12].any(2))
    assert torch.equal(hidden[~gaps], pixels[~gaps])


def test_compact_sees_no_further_than_its_halo():
    torch.manual_seed(0)
    network = models.create("compact", classes=3).eval()
    torch.nn.init.normal_(network.context.correction.weight)
    images = torch.rand(1, 4, 16, 8, 40)
    whole = network(images)[..., 16:24]
    torch.testing.assert_close(network(images[..., 8:32])[..., 8:16], whole)
    assert not torch.allclose(network(images[..., 16:24]), whole, atol=1e-3)
