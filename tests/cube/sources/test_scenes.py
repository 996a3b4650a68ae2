"""What scenes and their metadata can get wrong, and the value that the cube must hold."""

import json

import numpy as np
import pytest
import rasterio
from archive import EARTH_SEARCH_NAMES, NORTH, SIDE, WEST, stored, write_raster

from cropcube import cube
from cropcube.cube import CubeError

NODATA = -32768
BASELINE, DATATAKE, APPLIED = (
    "s2:processing_baseline",
    "s2:datatake_id",
    "earthsearch:boa_offset_applied",
)
DECLARED = {"raster:bands": [{"nodata": 0, "scale": 0.0001, "offset": -0.1}]}
LEFT_HALF = np.arange(SIDE) < SIDE // 2


def only_value(values):
    (value,) = np.unique(values)
    return value


@pytest.mark.parametrize(
    ("counts", "asset", "properties"),
    [
        pytest.param(600, None, {BASELINE: "02.12"}, id="before the offset"),
        pytest.param(1600, None, {BASELINE: "05.00"}, id="2019 reprocessed, undeclared"),
        pytest.param(600, DECLARED, {BASELINE: "05.00", APPLIED: True}, id="already applied"),
        pytest.param(600, DECLARED, {BASELINE: "04.00", APPLIED: False}, id="flag wrongly false"),
        pytest.param(1600, DECLARED, {BASELINE: "04.00", APPLIED: False}, id="flag rightly false"),
        pytest.param(1600, DECLARED, {"collection": "sentinel-2-c1-l2a"}, id="as declared"),
    ],
)
def test_the_same_ground_has_the_same_reflectance(archive, counts, asset, properties):
    archive.optical("07-05", counts, names=EARTH_SEARCH_NAMES, asset=asset, **properties)
    path = archive.build()
    assert only_value(stored(path)["optical"]) == 600
    (scene,) = json.loads((path / "provenance/scenes/s2_2019-07.json").read_text())
    assert scene["offset"] == counts - 600
    assert (scene["offset_from"] == "dark pixels") == (properties.get(APPLIED) is False)


def test_an_offset_that_pixels_cannot_settle_is_refused(archive):
    archive.optical("07-05", 2600, scl=5, asset=DECLARED, **{BASELINE: "04.00", APPLIED: False})
    with pytest.raises(CubeError, match="--offset 1000"):
        archive.build()
    assert only_value(stored(archive.build(offset=1000))["optical"]) == 1600


def test_zero_is_missing_before_the_offset_and_dark_ground_may_be_negative(archive):
    archive.optical("07-05", 950 * LEFT_HALF, **{BASELINE: "05.00"})
    found = stored(archive.build())
    assert only_value(found["optical"][..., LEFT_HALF]) == -50
    assert only_value(found["optical"][..., ~LEFT_HALF]) == NODATA
    assert (found["optical_count"] == LEFT_HALF).all()


def test_masked_classes_and_cloudy_scenes(archive):
    classes = np.arange(SIDE // 2) % 12
    archive.optical("07-05", 500, classes)
    archive.optical("07-10", 900, **{"eo:cloud_cover": 80})
    seen = stored(archive.build())["optical_count"][0, 0, ::2]
    np.testing.assert_array_equal(seen, ~np.isin(classes, (0, 1, 3, 8, 9, 10, 11)))


def test_radar_takes_its_median_in_decibels_without_zeros(archive):
    archive.radar("07-05", 0.1)
    archive.radar("07-17", np.resize([0.001, 0, -32768, np.nan], SIDE))
    archive.radar("07-29", 5, **{"sar:polarizations": ["HH", "HV"]})
    found = stored(archive.build())
    assert found["sar"][0, 0, 0, :4].tolist() == [-2000, -1000, -1000, -1000]
    assert found["sar_count"][0, 0, :4].tolist() == [2, 1, 1, 1]
    assert "optical" not in found


@pytest.mark.parametrize("order", [1, -1])
def test_a_reprocessed_pass_counts_once_as_its_newest_version(archive, order):
    archive.optical("2019-07-05T02:30:00.563Z", 500, **{BASELINE: "02.14", DATATAKE: "G_N02.14"})
    archive.optical("2019-07-05T02:30:00.564Z", 1700, **{BASELINE: "05.00", DATATAKE: "G_N05.00"})
    archive.items[:] = archive.items[::order]
    found = stored(archive.build())
    assert (only_value(found["optical"]), only_value(found["optical_count"])) == (700, 1)


def test_both_halves_of_a_datastrip_are_kept(archive):
    for pixels in (500 * LEFT_HALF, 800 * ~LEFT_HALF):
        archive.optical("07-05", pixels, **{DATATAKE: "G_N02.12"})
    found = stored(archive.build())
    assert (found["optical"] == np.where(LEFT_HALF, 500, 800)).all()
    assert only_value(found["optical_count"]) == 1


def test_overlapping_tiles_are_masked_by_their_own_classes(archive):
    archive.optical("07-05", 9000, scl=9, id="b")
    archive.optical("2019-07-05T02:30:04Z", 500, left=SIDE // 2, id="a")
    found = stored(archive.build())
    assert (found["optical"] == np.where(LEFT_HALF, NODATA, 500)).all()


def test_overlapping_radar_slices_count_once(archive):
    for time, platform, left in (("21:30:00", "SENTINEL-1B", -8), ("21:30:25", "sentinel-1b", 8)):
        orbit = {"sat:absolute_orbit": 17000, "platform": platform}
        archive.radar(f"2019-07-05T{time}Z", 0.1, left=left, **orbit)
    assert only_value(stored(archive.build())["sar_count"]) == 1


def test_one_orbit_direction_is_kept_where_it_covers_the_region(archive):
    archive.radar("07-05", 0.1)
    archive.radar("07-06", 0.01, left=SIDE // 2, **{"sat:orbit_state": "ascending"})
    assert only_value(stored(path := archive.build())["sar"]) == -1000
    assert cube.info(path).settings["orbit"] == "descending"
    assert stored(archive.build("both.zarr", orbit="both"))["sar_count"].max() == 2
    archive.radar("08-06", 0.01, **{"sat:orbit_state": "ascending"})
    assert cube.info(archive.build("two.zarr", months="7,8")).settings["orbit"] == "both"


def test_gaps_are_reported_before_and_after(archive, capsys):
    archive.optical("07-05", 500)
    archive.radar("08-05", 0.1, left=SIDE // 2)
    report = cube.info(archive.build(months="7,8"))
    assert "Warning: there is no Sentinel-2 scene for 2019-08" in capsys.readouterr().err
    observed = {(row.sensor, row.month[5:]): row.observed for row in report.coverage}
    assert observed == {("s2", "07"): 1, ("s2", "08"): 0, ("s1", "07"): 0, ("s1", "08"): 0.5}
    assert "Warning: Sentinel-2 in 2019-08 saw 0%" in str(report)


@pytest.mark.parametrize(
    ("properties", "asset"),
    [
        ({"proj:code": "EPSG:32651"}, None),
        ({}, {"proj:epsg": 32651}),
        ({"proj:epsg": 32652}, {"proj:shape": [7, 9], "proj:transform": [10, 0, 0, 0, -10, 0]}),
    ],
)
def test_a_marker_keeps_its_place_whatever_the_item_claims(archive, properties, asset):
    power = np.full((SIDE, SIDE), 0.01)
    power[5, 9] = 1
    archive.radar("07-05", power, asset=asset, **properties)
    vv = cube.open(archive.build()).sar[0, 0].load()
    marker = vv.where(vv == 0, drop=True)
    assert (marker.x.item(), marker.y.item()) == (WEST + 95, NORTH - 55)


@pytest.mark.parametrize(
    "profile",
    [
        {"compress": "lzw"},
        {"compress": "deflate", "predictor": 3, "tiled": True, "blockxsize": 48, "blockysize": 16},
        {"compress": "zstd", "predictor": 3, "tiled": True, "blockxsize": 16, "blockysize": 16},
        {"compress": "deflate", "predictor": 2, "blockysize": 5, "bigtiff": "yes"},
        {"compress": "deflate", "endianness": "big"},
        {},
    ],
)
def test_any_geotiff_layout_reads_the_same(archive, profile):
    item = archive.radar("07-05", 1)
    power = np.random.default_rng(0).uniform(0.01, 1, (SIDE, SIDE)).astype("float32")
    path = write_raster(archive.folder / item["assets"]["vv"]["href"], power, **profile)
    with rasterio.open(path, "r+") as file:
        file.update_tags(AREA_OR_POINT="Point")
    found = stored(archive.build())["sar"][0, 0]
    np.testing.assert_allclose(found, 1000 * np.log10(power), atol=0.505)


def test_raw_grd_is_refused_by_its_item_or_its_pixels(archive):
    archive.radar("07-05", 200, dtype="uint16", collection="sentinel-1-grd")
    with pytest.raises(CubeError, match=r"raw GRD.*sentinel-1-rtc"):
        archive.build()
    archive.items[0]["collection"] = "home-made"
    with pytest.raises(CubeError, match=r"raw GRD.*sentinel-1-rtc"):
        archive.build()


@pytest.mark.parametrize(
    ("value", "dtype", "declared"),
    [
        pytest.param(-10, "float32", {}, id="undeclared decibels"),
        pytest.param(-10, "float32", {"unit": "dB"}, id="decibels"),
        pytest.param(0.1, "float32", {"unit": "dB"}, id="power called decibels"),
        pytest.param(4000, "uint16", {"scale": 0.01, "offset": -50, "unit": "dB"}, id="packed"),
        pytest.param(1000, "uint16", {"scale": 1e-4}, id="packed power"),
    ],
)
def test_the_same_ground_has_the_same_backscatter(archive, value, dtype, declared):
    fill = 65535 if dtype == "uint16" else -9999
    pixels = np.where(LEFT_HALF, value, fill)
    archive.radar("07-05", pixels, dtype=dtype, asset={"raster:bands": [declared]})
    assert (stored(archive.build())["sar"] == np.where(LEFT_HALF, -1000, NODATA)).all()


def test_radar_assets_may_be_numbered(archive):
    item = archive.radar("07-05", 0.1, collection="ours")
    item["assets"] = {f"0_{key.upper()}": asset for key, asset in item["assets"].items()}
    del item["properties"]["sar:instrument_mode"]
    assert only_value(stored(archive.build())["sar"]) == -1000


def test_other_collection_and_asset_names(archive):
    archive.optical("07-05", 500, names={"B02": "first"}, collection="ours")
    with pytest.raises(CubeError, match=r"no B02 band.*--assets B02=NAME"):
        archive.build()
    path = archive.build(assets="b02=first", collections="s2=ours")
    assert only_value(stored(path)["optical"]) == 500
