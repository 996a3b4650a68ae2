"""A damaged cube gives the right values or an error, and is repaired."""

import json
import random
import shutil

import numpy as np
import pytest
import xarray as xr
from archive import Archive, stored, write_raster
from faults import contents, damage

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.building import holdings
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.cube.store.verify import verify_cube

SHARD = "optical/c/0/0/0/0"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    archive = Archive(tmp_path_factory.mktemp("original"))
    noise = np.random.default_rng(0).integers(300, 900, (32, 32))
    archive.optical("07-05", noise)
    archive.radar("07-05", noise / 5000)
    labels = write_raster(archive.folder / "labels.tif", np.uint8(noise % 2))
    cube.labels(archive.build(), "survey", labels, codes="0=rice,1=other")
    return archive


@pytest.fixture
def path(original, tmp_path):
    return shutil.copytree(original.folder / "cube.zarr", tmp_path / "cube.zarr")


def read_optical(path):
    store = Store.open(path)
    return store.read_bands(Window.whole(store.manifest.shape), store.periods())[0]


def read_all(path):
    return Store.open(path).outline, cube.open(path).load()


def test_no_flipped_bit_changes_a_value(path):
    right = read_optical(path)
    content = (path / SHARD).read_bytes()
    luck = random.Random(0)
    for place in [*luck.sample(range(len(content)), 60), 0, *range(-30, 0, 3)]:
        flipped = bytearray(content)
        flipped[place] ^= 1 << luck.randrange(8)
        (path / SHARD).write_bytes(flipped)
        try:
            np.testing.assert_array_equal(read_optical(path), right)
        except CubeError as error:
            assert f"{SHARD} is damaged. To repair it: cube build" in str(error)
        else:
            assert not verify_cube(path).sound


def test_plain_xarray_notices_a_flipped_bit(path):
    content = bytearray((path / SHARD).read_bytes())
    content[len(content) // 3] ^= 4
    (path / SHARD).write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        xr.open_zarr(path, chunks=None).optical.load()


@pytest.mark.parametrize(
    ("key", "how", "stops_readers"),
    [
        (SHARD, "missing", True),
        (SHARD, "cut", True),
        ("sar_count/c/0/0/0", "flipped", True),
        ("overviews/8/sar/c/0/0/0/0", "missing", False),
        ("provenance/shards/optical.json", "cut", True),
        ("provenance/outline.wkb", "cut", True),
        ("provenance/tiles/s2_2019-07_0_0.json", "cut", False),
        ("provenance/scenes/s2_2019-07.json", "cut", False),
        ("provenance/manifest.json", "flipped", False),
        ("zarr.json", "cut", False),
        ("optical/zarr.json", "missing", False),
        ("x/c/0", "flipped", False),
    ],
)
def test_damage_is_named_and_repaired(original, path, key, how, stops_readers):
    right = cube.open(path).load()
    before = contents(path)
    damage(path / key, how, random.Random(1))
    if stops_readers:
        with pytest.raises(CubeError, match=f"{key} is (missing|damaged)"):
            read_all(path)
    else:
        xr.testing.assert_equal(cube.open(path).load(), right)
    check = verify_cube(path)
    assert [each.file for each in check.damage] == [key] and key in str(check)

    original.build(path)
    assert verify_cube(path).sound
    described = ("zarr.json", "provenance/manifest.json")  # They name the cube's new place.
    changed = {key for key, content in contents(path).items() if before.get(key) != content}
    assert changed <= set(described) and contents(path).keys() == before.keys()


def test_a_large_cube_s_chunks_are_read_on_request(original, path, monkeypatch):
    monkeypatch.setattr(holdings, "ALWAYS_CHECKED_BYTES", 0)
    content = bytearray((path / SHARD).read_bytes())
    content[100] ^= 1
    (path / SHARD).write_bytes(content)
    (path / "sar/c/0/0/0/0").unlink()
    original.build(path)
    assert [each.file for each in verify_cube(path).damage] == [SHARD]
    original.build(path, repair=True)
    assert verify_cube(path).sound


def test_info_does_not_call_a_lost_shard_observed(path):
    (path / SHARD).unlink()
    with pytest.raises(CubeError, match=f"{SHARD} is missing"):
        cube.info(path)


def test_a_shard_of_another_place_or_time_is_noticed(path):
    shutil.copy(path / "optical_count/c/0/0/0", path / "labels_survey/c/0/0")
    with pytest.raises(CubeError, match="add the labels 'survey' again"):
        cube.open(path).labels_survey.load()


def test_lost_labels_are_noticed_and_added_again(original, path):
    right = stored(path)["labels_survey"]
    (path / "labels_survey/c/0/0").unlink()
    assert [each.file for each in verify_cube(path).damage] == ["labels_survey/c/0/0"]
    cube.labels(path, "survey", original.folder / "labels.tif", codes="0=rice,1=other")
    np.testing.assert_array_equal(cube.open(path).labels_survey, right)


def test_an_edit_to_the_description_is_not_believed(path):
    root = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(root.replace("600000.0", "600010.0"))
    assert Store.open(path).grid.transform.c == 600_000
    assert [each.file for each in verify_cube(path).damage] == ["zarr.json"]


@pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore:Object at", "ignore:The data type"
)
def test_a_variable_that_xarray_appended_costs_nothing(original, path):
    before = stored(path)
    xr.Dataset({"mine": (("y", "x"), np.ones((32, 32), "u1"))}).to_zarr(path, mode="a")
    assert "survey" in cube.info(path).labels
    original.build(path)
    np.testing.assert_equal(stored(path), before | {"mine": np.ones((32, 32))})
    assert verify_cube(path).sound


def test_a_newer_format_is_named(path):
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["cropcube"]["format_version"] += 1
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(CubeError, match="newer cropcube"):
        cube.open(path)


def test_an_opened_cube_stands_for_its_path_unless_it_was_cut(path):
    dataset = cube.open(path)
    assert cube.info(dataset) == cube.info(path)
    for changed in (dataset.isel(x=slice(8)), dataset[["optical"]], dataset * 2):
        with pytest.raises(CubeError, match="selection"):
            cube.info(changed)
