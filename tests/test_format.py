"""Cubes and dense runs of format 1 must keep their meaning. format-1.zip is never remade."""

import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from archive import CRS, NORTH, WEST, Archive, stored, write_raster
from faults import contents
from runs import read

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store
from cropcube.cube.store.verify import verify_cube

PINNED = Path(__file__).parent / "format-1.zip"
ROWS, COLUMNS = np.indices((32, 32))
CLASSES = (ROWS // 4 + COLUMNS // 4) % 2


def pinned_scenes(folder):
    """What the pinned cube was built from."""
    archive = Archive(folder)
    for day, brighter in (("07-05", 0), ("08-05", 100)):
        archive.optical(day, 1000 + 2000 * CLASSES + ROWS + brighter)
        archive.radar(day, 10.0 ** (-1 - CLASSES))
    return archive


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(PINNED, tmp_path / "old")
    return tmp_path / "old"


def test_a_saved_cube_opens_whole(old):
    dataset = cube.open(old / "cube.zarr")
    assert dataset.rio.crs == CRS and dataset.rio.bounds()[::3] == (WEST, NORTH)
    assert dataset.time.dt.month.values.tolist() == [7, 8]
    red = 0.11 + 0.2 * CLASSES + ROWS / 1e4
    np.testing.assert_allclose(dataset.features.sel(channel="B04")[1], red, 1e-6)
    np.testing.assert_allclose(dataset.sar[0, 0], -10 - 10 * CLASSES, 1e-6)
    assert (dataset.optical_count == 1).all() and (dataset.sar_count == 1).all()
    assert dataset.labels_survey.classes == ["rice", "other"]
    np.testing.assert_array_equal(dataset.labels_survey, CLASSES)
    assert set(np.unique(dataset.split_default)) == {0, 1, 2, 255}
    overview = xr.open_zarr(old / "cube.zarr" / "overviews" / "8")
    np.testing.assert_allclose(overview.optical.sel(band="B04")[1], red[::8, ::8])
    assert cube.info(old / "cube.zarr").complete


def test_a_saved_run_maps_and_scores_as_it_did(old):
    evaluation.predict(old / "run", old / "cube.zarr", out=old / "now.tif", runtime="torch")
    for layer, tolerance in ((".tif", 0), (".confidence.tif", 1)):
        now, then = (read(old / f"{name}{layer}").astype(int) for name in ("now", "map"))
        np.testing.assert_allclose(now, then, atol=tolerance)
    test = cube.open(old / "cube.zarr").split_default.values == 2
    scores = evaluation.evaluate(old / "map.tif", old / "cube.zarr")
    assert scores.oa == pytest.approx((read(old / "map.tif") == CLASSES)[test].mean())


def test_a_saved_cube_is_left_alone_until_something_changes(old):
    path = old / "cube.zarr"
    before = contents(path)
    pinned_scenes(old).build(months="7,8")
    check = verify_cube(path)
    assert check.sound and check.shards == check.shards_without_checksums == 30
    assert cube.info(path).last_day == date(2019, 8, 5)
    assert contents(path) == before


def test_a_saved_cube_is_updated_and_labelled(old):
    path = old / "cube.zarr"
    before = stored(path)
    reader = Store.open(path)
    summer = reader.periods()
    revision = reader.revision()
    archive = pinned_scenes(old)
    archive.optical("09-05", 700)
    archive.build(months="9")
    cube.labels(path, "more", write_raster(old / "more.tif", np.uint8(1 - CLASSES)))

    after = stored(path)
    for name, values in before.items():
        np.testing.assert_array_equal(after[name][: len(values)], values)
    assert (after["optical"][2] == 700).all() and (after["labels_more"] == 1 - CLASSES).all()
    assert Store.open(path).revision(summer) == revision != Store.open(path).revision()
    assert verify_cube(path).sound
    # What is written now is checked, although this array's codecs cannot say so.
    shard = path / "optical/c/2/0/0/0"
    shard.write_bytes(shard.read_bytes()[:30] + b"?" + shard.read_bytes()[31:])
    with pytest.raises(CubeError, match="is damaged"):
        cube.open(path).optical.load()


@pytest.mark.parametrize("has_read", [False, True])
def test_a_saved_cube_that_changes_under_a_reader_stops_it(old, has_read):
    dataset = cube.open(old / "cube.zarr")
    if has_read:
        dataset.optical.compute()
    archive = pinned_scenes(old)
    archive.optical("07-25", 1010 + 2000 * CLASSES + ROWS)
    archive.build(months="7,8")
    with pytest.raises(CubeError, match="changed while"):
        dataset.optical.compute()


@pytest.mark.parametrize("key", ["optical/c/1/0/0/0", "sar_count/c/0/0/0"])
@pytest.mark.parametrize("kept_bytes", [None, 40])
def test_a_saved_cube_s_lost_shards_are_noticed_and_rebuilt(old, key, kept_bytes):
    path = old / "cube.zarr"
    before = stored(path)
    content = (path / key).read_bytes()
    (path / key).unlink()
    if kept_bytes:
        (path / key).write_bytes(content[:kept_bytes])
    with pytest.raises(CubeError, match=f"{key} is (missing|damaged)"):
        cube.open(path).load()
    assert [each.file for each in verify_cube(path).damage] == [key]
    pinned_scenes(old).build(months="7,8")
    np.testing.assert_equal(stored(path), before)


def test_a_saved_cube_s_lost_labels_are_noticed(old):
    (old / "cube.zarr/labels_survey/c/0/0").unlink()
    assert [each.file for each in verify_cube(old / "cube.zarr").damage] == ["labels_survey"]
    with pytest.raises(CubeError, match="labels_survey"):
        cube.open(old / "cube.zarr").labels_survey.load()


def test_a_saved_cube_that_lost_its_description_is_not_erased(old):
    path = old / "cube.zarr"
    xr.Dataset({"mine": (("y", "x"), CLASSES)}).to_zarr(path, mode="a", consolidated=False)
    before = contents(path)
    with pytest.raises(CubeError, match="description was lost"):
        pinned_scenes(old).build(months="7,8", overwrite=True)
    assert contents(path) == before
