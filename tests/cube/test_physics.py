"""Values against physics: what must be noticed, and what must be left alone."""

import numpy as np
import pandas as pd
import pytest
import rasterio

from cropcube.cube import CubeError, physics
from cropcube.cube.band_names import band_name, statistic_name
from cropcube.cube.physics import OffsetEvidence, Radiometry

# Red, near infrared, blue and short-wave infrared, and the SCL class.
LEAVES = (400, 4500, 300, 900, 4)
RAPE_IN_FLOWER = (1250, 5200, 450, 800, 4)
HAZY_LEAVES = (1200, 4600, 1600, 1000, 4)
SAND = (3500, 4200, 1900, 4800, 5)
TURBID_LAKE = (1200, 800, 1000, 100, 6)


def ground(*covers, plus=0):
    """Counts and classes of 400 pixels of each cover."""
    values = np.repeat(np.array(covers, float), 400, axis=0)
    noise = np.random.default_rng(0).normal(1, 0.03, values[:, :4].shape)
    counts = values[:, :4] * noise + plus
    return dict(zip(physics.OFFSET_BANDS, counts.T, strict=True)), values[:, 4]


@pytest.mark.parametrize("plus", [0, 1000])
@pytest.mark.parametrize("stated", [0, 1000, None])
@pytest.mark.parametrize("beside", [SAND, TURBID_LAKE, HAZY_LEAVES])
def test_leaves_settle_the_offset_whatever_is_stated(beside, stated, plus):
    counts, classes = ground(LEAVES, beside, beside, beside, plus=plus)
    for known_classes in (classes, None):
        evidence = physics.offset_evidence(counts, known_classes)
        assert physics.settle_offset(evidence, stated)[0] == plus


@pytest.mark.parametrize("plus", [0, 1000])
@pytest.mark.parametrize("cover", [RAPE_IN_FLOWER, HAZY_LEAVES, SAND, TURBID_LAKE])
def test_bright_ground_leaves_true_metadata_alone_and_is_never_guessed_wrong(cover, plus):
    evidence = physics.offset_evidence(*ground(cover, plus=plus))
    assert physics.settle_offset(evidence, plus) == (plus, "metadata")
    assert physics.settle_offset(evidence, None)[0] in (plus, None)


def test_a_few_overcorrected_leaves_do_not_overrule_the_offset():
    counts, classes = ground(*[LEAVES] * 9, (-300, 3000, -500, 500, 4), plus=1000)
    assert physics.settle_offset(physics.offset_evidence(counts, classes), 1000)[0] == 1000


def test_similar_scenes_speak_for_one_that_shows_nothing_only_if_they_agree():
    nothing, present, absent = OffsetEvidence.NONE, OffsetEvidence.PRESENT, OffsetEvidence.ABSENT
    assert physics.settle_offset(nothing, 0, [present, present]) == (1000, "similar scenes")
    assert physics.settle_offset(nothing, 0, [present, present, absent])[0] is None
    assert physics.settle_offset(nothing, 0, [present, absent, absent]) == (0, "metadata")
    assert physics.settle_offset(nothing, None, [present, absent])[0] is None


@pytest.mark.parametrize(
    ("value", "stated", "scale"),
    [(0.2, None, 1), (2000.0, None, 1e-4), (0.2, 1e-4, 1), (2000.0, 1, 1e-4), (50.0, 0.004, 0.004)],
)
def test_the_scale_of_reflectance_ignores_fill(value, stated, scale):
    values = np.array([value, -9999, -9999, 0, np.nan])
    assert physics.reflectance_scale(values, "a file", stated) == scale


@pytest.mark.parametrize("values", [np.full(9, 25.0), np.full(9, 120, "u1"), np.full(9, 3e4)])
def test_other_scales_are_refused(values):
    with pytest.raises(CubeError, match=r"a file.*scale"):
        physics.reflectance_scale(values, "a file")


@pytest.mark.parametrize("stated", [False, True])
def test_decibels_and_power_are_told_apart(stated):
    power = np.random.default_rng(0).gamma(4, 0.02, 99)
    assert not physics.is_in_decibels(power, "a file", stated)
    assert physics.is_in_decibels(10 * np.log10(power), "a file", stated)
    with pytest.raises(CubeError, match="raw GRD"):
        physics.is_in_decibels((power * 4000).astype("u2"), "a file", stated)


@pytest.mark.parametrize(
    ("land", "cloud", "is_scl"),
    [(4, 9, True), (0, 7, False), (0, 1, False), (0, 4, False), (1, 2, False), (5, 90, False)],
)
def test_other_cloud_masks_are_not_taken_for_scl(land, cloud, is_scl):
    cloudy = np.arange(1000) < 250
    classes = np.where(cloudy, cloud, land)
    assert physics.is_scene_classification(classes, np.where(cloudy, 6000.0, 400)) == is_scl


def test_real_scenes_are_never_shifted_wrongly(real_data):
    def read(path):
        with rasterio.open(path) as file:
            return file.read(1, out_shape=(64, 64)).astype(float)

    for folder in real_data.glob("flanders-*/sentinel-2-l2a/S2_*"):
        classes = read(folder / "SCL.tif")
        bands = {band: read(folder / f"{band}.tif") for band in physics.OFFSET_BANDS}
        assert physics.is_scene_classification(classes, bands["B04"])
        clear = np.isin(classes, (2, 4, 5, 6, 7))
        for plus in (0, 1000):
            counts = {band: values[clear] + plus for band, values in bands.items()}
            assert physics.offset_evidence(counts, classes[clear]).offset in (plus, None)
            assert physics.settle_offset(physics.offset_evidence(counts), plus)[0] == plus


def test_real_tables_match_each_other_until_one_is_shifted_or_scaled(real_data):
    tables = [pd.read_parquet(path) for path in real_data.glob("*.parquet")]
    samples = [{b: t[b].to_numpy() for b in ("B04", "B08", "VV", "VH") if b in t} for t in tables]
    summaries = [Radiometry.of(sample) for sample in samples]
    for sample, summary in zip(samples, summaries, strict=True):
        for training in summaries:
            assert summary.mismatch(training) is None
            for shift in (0.1, -0.1):
                shifted = Radiometry.of({band: values + shift for band, values in sample.items()})
                assert "offset" in shifted.mismatch(training)
        assert "scale" in Radiometry.of({"B08": sample["B08"] * 1e4}).mismatch(summary)


@pytest.mark.parametrize(
    ("band", "spellings"),
    [
        ("B02", ["B2", "b02", "blue", "B02_10m", "b2_mean", "0_B2", "m06_B2_median", "Band 2"]),
        ("B05", ["rededge1", "Red Edge 1", "RE1", "S2_B5"]),
        ("B8A", ["B8A", "b08a", "nir08", "B8A_20m"]),
        ("B12", ["B12", "swir22", "SWIR_2", "swir2"]),
        ("VV", ["vv", "0_VV", "VV_dB", "Sigma0_VV", "S1-VV"]),
        (None, ["NDVI", "VV_minus_VH", "VV/VH", "B2_std", "B13", "red-jp2", "id", "", 2, "B4_max"]),
    ],
)
def test_the_usual_spellings_of_bands(band, spellings):
    assert {band_name(spelling) for spelling in spellings} == {band}


def test_standard_deviations_keep_their_own_names():
    names = [statistic_name(name) for name in ("B2_stdDev", "vh_std", "red_mean", "std")]
    assert names == ["B02_std", "VH_std", "B04", None]
