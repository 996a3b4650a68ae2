"""Scenes whose metadata misleads, scenes that cannot be read, and what makes a scene the same."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from archive import BANDS, NORTH, SIDE, WEST, Archive, stored, write_raster

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common.object_stores import object_store
from cropcube.cube.periods import season_periods
from cropcube.cube.sensors import S2, SENSORS, Band, CloudMask
from cropcube.cube.sources import finding
from cropcube.cube.sources.scenes.acquisitions import Acquisitions
from cropcube.cube.sources.scenes.reader import Reader

# Counts of B02, B03, B04, B05, B08, B11 and B12, and the SCL class.
LEAVES = (300, 600, 400, 900, 4500, 1800, 900, 4)
HAZY_LEAVES = (1600, 1500, 1200, 1600, 4600, 1900, 1000, 4)
VEILED_LEAVES = (1300, 1500, 1300, 1600, 3700, 2200, 1500, 4)
SAND = (1900, 2700, 3500, 3800, 4200, 5200, 4800, 5)
TURBID_LAKE = (1000, 1300, 1200, 1100, 800, 150, 100, 6)
SNOW = (9000, 9000, 8800, 8600, 8000, 900, 700, 11)
CLOUD = (6000, 6000, 6000, 6000, 6200, 5000, 4000, 9)
OLD = {"s2:processing_baseline": "02.12"}
NEW = {"s2:processing_baseline": "05.09"}
DOUBTFUL = NEW | {"earthsearch:boa_offset_applied": False}
GLOBE = shapely.box(-180, -90, 180, 90)


def first_red(path):
    return stored(path)["optical"][0, 2, 0, 0]


def checked(catalog, outline=GLOBE, known=None, **options):
    found = finding.find_scenes(catalog, outline, season_periods(2019, 7), **options)
    with Reader() as reader:
        return found.checked(reader, known)


@pytest.mark.parametrize(
    ("covers", "options"),
    [
        pytest.param([LEAVES], {"plus": 1000}, id="an old scene that names no baseline"),
        pytest.param([LEAVES], {"plus": 1000} | OLD, id="an old baseline, with the offset"),
        pytest.param([LEAVES], NEW, id="a new baseline, already corrected"),
        pytest.param([LEAVES], {"dtype": "float32", "scale": 1e-4} | NEW, id="corrected floats"),
        pytest.param([LEAVES], {"dtype": "float32", "plus": 1000} | NEW, id="counts as floats"),
        pytest.param([LEAVES, *[TURBID_LAKE] * 7], DOUBTFUL, id="farmland by a turbid lake"),
        pytest.param([TURBID_LAKE], DOUBTFUL, id="a turbid lake alone"),
        pytest.param([TURBID_LAKE], {"plus": 1000} | DOUBTFUL, id="the same with the offset"),
        pytest.param([(1, 1, 1, 1, 1, 1, 1, 6)], OLD, id="black water"),
        pytest.param([HAZY_LEAVES], OLD, id="haze"),
        pytest.param([SAND, SNOW], OLD, id="sand and snow"),
        pytest.param([SAND, CLOUD], {"plus": 1000} | NEW, id="sand with the offset"),
        pytest.param(
            [SAND, TURBID_LAKE],
            {"sentinel:processing_baseline": "05.09", "sentinel:boa_offset_applied": True},
            id="Digital Earth Africa's flag",
        ),
    ],
)
def test_red_is_stored_as_it_is_on_the_ground(archive, covers, options):
    archive.covers("07-05", *covers, **options)
    assert first_red(archive.build()) == covers[0][2]


@pytest.mark.parametrize(("offset", "red"), [(0, 1400), (1000, 400)])
def test_the_option_beats_metadata_and_pixels(archive, offset, red):
    archive.covers("07-05", LEAVES, plus=1000, **NEW)
    assert first_red(archive.build(offset=offset)) == red


def test_scenes_of_leaves_settle_those_of_sand_beside_them(archive):
    for day, cover in (("07-01", LEAVES), ("07-06", SAND), ("07-11", LEAVES)):
        archive.covers(day, cover, plus=1000)
    scenes = checked(archive.catalog).scenes
    assert [scene.offset for scene in scenes] == [1000] * 3
    assert scenes[1].offset_from == "similar scenes"


def test_a_doubtful_scene_is_refused_only_if_it_shows_ground(archive):
    archive.covers("07-01", LEAVES, **OLD)
    archive.covers("07-06", CLOUD, **DOUBTFUL)
    assert len(checked(archive.catalog).scenes) == 1
    archive.covers("07-11", SAND, **DOUBTFUL)
    with pytest.raises(CubeError, match=r"scene2.*--offset 0 or --offset 1000"):
        checked(archive.catalog)


def test_evidence_comes_from_all_over_a_large_scene(tmp_path):
    archive = Archive(tmp_path, side=768)
    archive.covers("07-05", SAND, TURBID_LAKE, SAND, SAND, SAND, LEAVES, plus=1000, **OLD)
    assert checked(archive.catalog).scenes[0].offset == 1000


@pytest.mark.parametrize(("plus", "metadata"), [(1000, OLD), (0, NEW), (1000, DOUBTFUL)])
def test_the_one_gap_in_a_cloudy_scene_shows_its_offset(tmp_path, plus, metadata):
    archive = Archive(tmp_path, side=32)
    archive.covers("07-05", CLOUD, **metadata)
    for number, band in enumerate((*BANDS, "SCL")):
        added = 0 if band == "SCL" else plus
        pixels = np.full((32, 4096), CLOUD[number] + added, "uint16")
        pixels[:, :40] = LEAVES[number] + added
        write_raster(tmp_path / f"scene0/{band}.tif", pixels, compress="deflate")
    assert first_red(archive.build()) == LEAVES[2]


@pytest.mark.parametrize("cover", [HAZY_LEAVES, VEILED_LEAVES])
def test_haze_does_not_confirm_an_offset_that_clear_scenes_disprove(archive, cover):
    for day, each in (("07-01", LEAVES), ("07-06", cover), ("07-11", LEAVES), ("07-16", cover)):
        archive.covers(day, each, **NEW)
    if cover is VEILED_LEAVES:
        del archive.items[-1]
    first = checked(archive.catalog)
    assert {scene.offset for scene in first.scenes} == {0}
    assert checked(archive.catalog, known=first.checks) == first


def test_metadata_that_is_right_by_turns_settles_nothing(archive):
    archive.covers("07-01", LEAVES, plus=1000, **NEW)
    archive.covers("07-06", LEAVES, **NEW)
    assert [scene.offset for scene in checked(archive.catalog).scenes] == [1000, 0]
    archive.covers("07-11", SAND, **NEW)
    with pytest.raises(CubeError, match="Cannot tell whether scene2"):
        checked(archive.catalog)


@pytest.mark.parametrize(("land", "cloud"), [(0, 7), (0, 4), (1, 2), (3, 95)])
def test_another_kind_of_mask_is_refused(archive, land, cloud):
    archive.covers("07-05", *[(*LEAVES[:-1], land)] * 3, (*CLOUD[:-1], cloud), **OLD)
    with pytest.raises(CubeError, match=r"cloud mask.*SCL"):
        archive.build()


def test_a_scale_that_is_neither_counts_nor_reflectance_is_refused(archive):
    archive.covers("07-05", LEAVES, scale=6.5535, **OLD)
    with pytest.raises(CubeError, match="scale is unknown"):
        checked(archive.catalog)


@pytest.mark.parametrize(("dtype", "fill"), [("uint16", 65535), ("int16", -9999), ("f4", -9999)])
def test_an_untagged_fill_is_not_observed(archive, dtype, fill):
    archive.covers("07-05", LEAVES, (*[fill] * 7, 4), dtype=dtype, **OLD)
    found = stored(archive.build())
    assert found["optical"][0, 2, 0, [0, -1]].tolist() == [400, -32768]


def lose_a_band(archive):
    del archive.items[1]["assets"]["B02"]


def lose_a_file(archive):
    (archive.folder / "scene1/B04.tif").unlink()


def spoil_the_mask(archive):
    (archive.folder / "scene1/SCL.tif").write_bytes(b"<html>Gone</html>")


@pytest.mark.parametrize("damage", [lose_a_band, lose_a_file, spoil_the_mask])
def test_there_is_a_way_past_a_faulty_scene(archive, damage):
    archive.covers("07-01", LEAVES, **OLD)
    archive.covers("07-06", SAND, **DOUBTFUL)
    damage(archive)
    with pytest.raises(CubeError, match=r"scene1.*--skip-unreadable"):
        archive.build()
    path = archive.build(skip_unreadable=True)
    assert first_red(path) == 400 and "scene1" in str(cube.info(path))
    del archive.items[0]
    with pytest.raises(CubeError, match="No Sentinel-2 scene is readable"):
        archive.build("empty.zarr", skip_unreadable=True)


def test_scenes_in_an_object_store(archive, s3):
    for day in ("07-01", "07-06"):
        for asset in archive.covers(day, LEAVES, **OLD)["assets"].values():
            if asset["href"] != "scene1/B03.tif":
                object_store(s3).put(asset["href"], archive.folder / asset["href"])
            asset["href"] = f"{s3}/{asset['href']}"
    with pytest.raises(CubeError, match=r"scene1/B03.tif: not found.*--skip-unreadable"):
        archive.build()
    assert first_red(archive.build(skip_unreadable=True)) == 400


def test_a_sensor_is_masked_and_read_as_its_description_says(archive, monkeypatch):
    bands = (Band("PAN", 10, "pan"),)
    mask = CloudMask("QA", clear_classes=(1,))
    ours = replace(S2, name="ours", known_bands=bands, bands=("PAN",), cloud_mask=mask)
    monkeypatch.setitem(SENSORS, "ours", ours)
    quality = np.arange(SIDE // 2) % 4
    item = archive.optical("07-05", 700, quality, collection="ours")
    item["assets"] = {"pan": item["assets"]["B02"], "qa": item["assets"]["SCL"]}
    scenes = checked(archive.catalog, sensors="ours").scenes
    with Reader() as reader:
        (raster,) = reader.open([scenes[0].assets["PAN"].href])
        (layer,) = Acquisitions(reader, scenes, raster.lattice, raster.window).read("PAN")
    assert (layer.pixels == np.where(quality.repeat(2) == 1, 700, 0)).all()


def test_known_scenes_are_not_read_again(archive, monkeypatch):
    archive.covers("07-05", LEAVES, plus=1000)
    first = checked(archive.catalog)
    monkeypatch.delattr(Reader, "samples")
    assert checked(archive.catalog, known=first.checks) == first


@pytest.mark.parametrize(
    ("side", "profile"), [(32, {}), (400, {}), (400, {"compress": "deflate", "tiled": True})]
)
def test_identity_follows_contents_and_not_place(archive, tmp_path, side, profile):
    archive.radar("07-05", 0.1)
    power = np.random.default_rng(0).uniform(0.01, 1, (side, side)).astype("float32")
    write_raster(archive.folder / "scene0/vh.tif", power, **profile)
    before = checked(archive.catalog).scenes[0].identity
    moved = shutil.copytree(archive.folder, tmp_path / "moved")
    assert checked(moved / "items.json").scenes[0].identity == before
    power[side // 3 : side // 3 + 2, 5:25] = 0.5
    os.utime(write_raster(moved / "scene0/vh.tif", power, **profile), (1e9, 1e9))
    assert checked(moved / "items.json").scenes[0].identity != before


def test_a_footprint_around_the_globe_gives_way_to_the_files_own(archive):
    archive.radar("07-05", 0.1, **{"sat:orbit_state": "ascending"})
    far = archive.radar("07-06", 0.01)
    far["geometry"] = shapely.box(-179.9, 43, 179.9, 45).__geo_interface__
    for band in ("vv", "vh"):
        at_the_line = Affine(10, 0, 260_200, 0, -10, NORTH)
        power = np.full((SIDE, SIDE), 0.01, "float32")
        write_raster(archive.folder / f"scene1/{band}.tif", power, at_the_line, "EPSG:32601")
    assert (stored(archive.build())["sar"] == -1000).all()
    (scene,) = checked(archive.catalog, shapely.box(179, 43, 180, 45)).scenes
    assert scene.id == "scene1" and scene.footprint.area < 1e-4


def test_a_geotiffs_internal_mask_hides_pixels(archive):
    archive.radar("07-05", 0.1)
    visible = np.broadcast_to(np.arange(SIDE) < 8, (SIDE, SIDE))
    path = archive.folder / "scene0/vv.tif"
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True), rasterio.open(path, "r+") as file:
        file.write_mask(visible)
    assert (stored(archive.build())["sar"][0, 0] == np.where(visible, -1000, -32768)).all()


def test_other_formats_are_read_through_gdal(archive):
    item = archive.radar("07-05", 0.1)
    place = {"crs": "EPSG:32651", "transform": Affine(10, 0, WEST, 0, -10, NORTH)}
    with rasterio.open(
        archive.folder / "vv.img", "w", "HFA", SIDE, SIDE, 1, dtype="float32", **place
    ) as file:
        file.write(np.full((1, SIDE, SIDE), 0.01, "float32"))
    item["assets"]["vv"]["href"] = "vv.img"
    assert stored(archive.build())["sar"][0, :, 0, 0].tolist() == [-2000, -1000]


@pytest.mark.parametrize("stated", [1000, None])
def test_real_scenes_under_false_or_doubtful_metadata(real_data, stated):
    periods = season_periods(2019, "4-10")
    found = finding.find_scenes(
        real_data / "flanders-2019", GLOBE, periods, sensors="s2", max_cloud=101
    )
    misled = replace(found, scenes=[replace(scene, offset=stated) for scene in found.scenes])
    with Reader() as reader:
        assert [scene.offset for scene in misled.checked(reader).scenes] == [0] * 32


def test_no_real_scene_is_shifted_or_left_out(real_data):
    for year, count in ((2018, 138), (2019, 67)):
        catalog = real_data / f"flanders-{year}"
        periods = season_periods(year, "4-10")
        with Reader() as reader:
            found = finding.find_scenes(catalog, GLOBE, periods, max_cloud=101).checked(reader)
        assert len(found.scenes) == count
        assert {(scene.offset, scene.offset_from) for scene in found.scenes} == {(0, "metadata")}
