import numpy as np
import pytest
import torch

from cropcube.cube import CubeError
from cropcube.cube.features import CHANNELS, FeatureSet
from cropcube.cube.sensors import parse_bands

features = FeatureSet.of()


def one_pixel(optical, sar=(-1000, -1700), **options):
    counts = [np.int16(values)[:, None, None] for values in (optical, sar)]
    return dict(zip(CHANNELS, FeatureSet.of(**options)(*counts).ravel(), strict=True))


def test_a_worked_pixel():
    found = one_pixel([400, 800, 500, 1200, 4000, 2000, 1000])
    expected = {"B08": 0.4, "NDVI": 0.35 / 0.45, "EVI": 0.875 / 1.4, "LSWI": 0.2 / 0.6, "GCVI": 4}
    expected |= {"NDRE": 0.28 / 0.52, "VV": -10, "VV_minus_VH": 7, "VV_over_VH": 10**0.7}
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert one_pixel([1] * 7, sar_ratio="db-quotient")["VV_over_VH"] == pytest.approx(10 / 17)


def test_indices_are_guarded_and_clipped():
    assert one_pixel([3330, 500, 2000, 1, 3000, 1, 1])["EVI"] == 2.5
    assert np.isnan(one_pixel([400, 0, 500, 1, 4000, 1, 1])["GCVI"])
    assert np.isnan(list(one_pixel([-32768] * 7, [-32768] * 2).values())).all()


def test_numpy_and_torch_agree():
    random = np.random.default_rng(0)
    counts = [random.integers(-300, 6000, (2, n, 9, 9), np.int16) for n in (7, 2)]
    counts[0][0, :, 0] = -32768
    in_torch = features(*map(torch.from_numpy, counts))
    np.testing.assert_allclose(in_torch, features(*counts), rtol=1e-4, atol=1e-5)


def test_a_cube_offers_the_indices_that_its_bands_allow():
    assert len(CHANNELS) == 16
    assert len(FeatureSet.of(parse_bands("all")).channels) == 19
    few = FeatureSet.of(parse_bands("b8,B04"))
    assert few.channels == ("B04", "B08", "NDVI", "VV", "VH", "VV_minus_VH", "VV_over_VH")
    assert few.positions("s1") == [3, 4, 5, 6]
    with pytest.raises(CubeError, match="LSWI needs the band B11"):
        FeatureSet.of(few.bands, ["lswi"])


def test_an_index_needs_no_band_among_the_channels():
    counts = [np.int16(values)[:, None, None] for values in ([1, 1, 1, 1, 1, 3000, 1000], [0, 0])]
    assert FeatureSet.of(None, ["ndti"])(*counts).ravel() == pytest.approx([0.5], rel=1e-4)
