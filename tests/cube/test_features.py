import numpy as np
import pytest
import torch

from cropcube.cube.features import CHANNELS, features


def one_pixel(optical, sar=(-1000, -1700), **options):
    counts = [np.int16(values)[:, None, None] for values in (optical, sar)]
    return dict(zip(CHANNELS, features(*counts, **options).ravel(), strict=True))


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
