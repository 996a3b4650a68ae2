"""Updates and overwrites: what they notice, what they keep, and how they fail."""

import shutil
from itertools import count

import numpy as np
import pytest
from archive import Archive, stored, write_raster
from faults import contents, failing

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common.storage import LocalStorage
from cropcube.cube.geo.window import Window
from cropcube.cube.store.store import Store
from cropcube.cube.store.verify import verify_cube


def red(path):
    return np.rint(cube.open(path).optical.sel(band="B04").values * 1e4)


def labelled(path):
    labels = write_raster(path.with_name("labels.tif"), np.eye(32, dtype="u1"))
    cube.labels(path, "survey", labels, codes="0=rice,1=other")
    return path


def test_the_revision_follows_the_contents(archive):
    archive.optical("07-05", 500, id="a")
    archive.optical("06-05", 400)
    first = Store.open(archive.build())
    july = first.periods()
    revision = first.revision()
    assert Store.open(labelled(archive.build("twin.zarr"))).revision() == revision

    longer = Store.open(archive.build(months="6"))
    assert longer.revision(july) == revision != longer.revision() == longer.manifest.revision
    assert Store.open(archive.build("both.zarr", months="6,7")).revision() == longer.revision()

    archive.items.pop(0)
    archive.optical("07-05", 501, id="a")
    assert Store.open(archive.build()).revision(july) != revision
    assert (red(first.location)[1] == 501).all()


def test_a_project_that_moved_is_up_to_date_and_can_be_updated(archive, tmp_path, capsys):
    archive.optical("07-05", 500)
    revision = Store.open(archive.build()).revision()
    moved = Archive(shutil.copytree(archive.folder, tmp_path / "moved"))
    shutil.rmtree(archive.folder)
    moved.items = archive.items
    assert Store.open(moved.build()).revision() == revision
    assert "up to date" in capsys.readouterr().err
    moved.optical("08-05", 600)
    assert red(moved.build(months="8"))[:, 0, 0].tolist() == [500, 600]


@pytest.mark.parametrize("has_read", [False, True])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_reader_sees_one_revision_or_stops(archive, overwrite, has_read):
    archive.optical("07-05", 500, id="a")
    reader = Store.open(labelled(archive.build()))
    window = Window.whole(reader.manifest.shape)
    if has_read:
        reader.read_bands(window, reader.periods())
    archive.items.clear()
    archive.optical("07-05", 756, id="a")  # It compresses to much the same size.
    archive.build(overwrite=overwrite)
    with pytest.raises(CubeError, match="changed while it was being read"):
        reader.read_bands(window, reader.periods())


def test_new_labels_do_not_disturb_a_reader(archive):
    archive.optical("07-05", 500)
    dataset = cube.open(path := archive.build())
    labelled(path)
    assert dataset.optical.values == pytest.approx(0.05)


def test_a_scene_that_the_catalog_lost_stays_in_the_cube(archive, capsys):
    archive.optical("07-05", 500, left=-16)
    archive.optical("07-06", 700, left=16)
    before = red(archive.build())
    archive.items.pop()
    archive.optical("08-05", 600)
    for _ in range(2):
        path = archive.build(months="7,8")
        assert "no longer lists scene1" in capsys.readouterr().err
        assert (red(path)[0] == before).all() and (red(path)[1] == 600).all()
    archive.build(months="7,8", drop_missing=True)
    assert np.isnan(red(path)[0]).mean() == 0.5


def test_a_month_that_the_catalog_lost_stops_a_build_that_asks_for_it(archive):
    archive.optical("07-05", 500)
    archive.optical("08-05", 600)
    path = archive.build(months="7,8")
    archive.items.pop(0)
    with pytest.raises(CubeError, match="no longer lists any"):
        archive.build(months="7,8")
    archive.optical("09-05", 700, id="september")
    assert red(archive.build(months="9"))[:, 0, 0].tolist() == [500, 600, 700]
    (path / "optical/c/0/0/0/0").unlink()
    with pytest.raises(CubeError, match="is damaged, and the catalog no longer lists scene0"):
        archive.build(months="9")


def test_an_update_keeps_an_offset_that_was_given(archive):
    archive.optical("07-05", 1500)
    archive.build(offset=1000)
    archive.optical("08-05", 600)
    assert red(archive.build(months="8"))[:, 0, 0].tolist() == [500, 600]
    assert red(archive.build(offset=0))[:, 0, 0].tolist() == [1500, 600]


def test_a_reprocessed_scene_replaces_its_earlier_version(archive):
    archive.optical("07-05", 500)
    archive.build()
    archive.items.pop()
    archive.optical("07-05", 520, id="reprocessed")
    assert (red(archive.build()) == 520).all()


def test_a_scene_that_became_unreadable_stays_in_the_cube(archive):
    archive.optical("07-05", 500)
    scene = archive.optical("07-06", 700)
    archive.build()
    (archive.folder / scene["assets"]["B04"]["href"]).unlink()
    assert (red(archive.build(skip_unreadable=True)) == 600).all()
    assert (red(archive.build(skip_unreadable=True, drop_missing=True)) == 500).all()


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_failed_build_leaves_the_old_cube_and_resumes(archive, capsys, overwrite):
    archive.optical("07-05", 500)
    before = contents(path := labelled(archive.build()))
    archive.optical("07-20", 700)
    band = archive.folder / archive.optical("08-05", 800)["assets"]["B11"]["href"]
    whole = band.read_bytes()
    band.write_bytes(whole[:-12] + bytes(12))
    with pytest.raises(CubeError, match="B11"):
        archive.build(months="7,8", overwrite=overwrite)
    assert contents(path) == before
    band.write_bytes(whole)
    archive.build(months="7,8", overwrite=overwrite)
    assert "Building 1 of 2" in capsys.readouterr().err
    assert red(path)[:, 0, 0].tolist() == [600, 800]
    assert ("labels_survey" in stored(path)) == (path / "labels_survey").exists() != overwrite


@pytest.mark.parametrize("step", [23, pytest.param(1, marks=pytest.mark.acceptance)])
@pytest.mark.parametrize(
    ("how", "options"),
    [("killed", {}), ("killed", {"overwrite": True, "resolution": 20}), ("full", {})],
)
def test_a_failure_at_any_moment_leaves_one_whole_cube(archive, tmp_path, how, options, step):
    archive.optical("07-05", 500)
    original = labelled(archive.build())
    archive.optical("07-20", 700)
    archive.optical("06-05", 300)
    options = options | {"months": "6,7"}
    finished = archive.build(shutil.copytree(original, tmp_path / "finished.zarr"), **options)
    states = [cube.open(each).load() for each in (original, finished)]
    for after in count(0, step):
        path = shutil.copytree(original, tmp_path / f"{after}.zarr")
        with failing(after, how) as failures:
            archive.build(path, **options)
        found = cube.open(path).load()
        assert found.equals(states[0]) or found.equals(states[1])
        archive.build(path, **options)
        assert contents(path).keys() == contents(finished).keys()
        assert Store.open(path).revision() == Store.open(finished).revision()
        if not failures:
            assert after and verify_cube(path).sound
            break


def test_an_overwrite_needs_room_beside_the_old_cube(archive, monkeypatch):
    archive.optical("07-05", 500)
    before = contents(path := archive.build())
    monkeypatch.setattr(LocalStorage, "free_bytes", lambda storage: 1000)
    with pytest.raises(CubeError, match="Free some space"):
        archive.build(overwrite=True)
    assert contents(path) == before


def test_an_update_and_an_overwrite_in_an_object_store(archive, s3):
    archive.optical("07-05", 500)
    options = {"region": archive.region, "year": 2019, "months": "7", "out": s3}
    cube.build(catalog=archive.catalog, **options)
    reader = cube.open(s3)
    archive.optical("07-20", 700)
    cube.build(catalog=archive.catalog, **options)
    assert (red(s3) == 600).all()
    with pytest.raises(CubeError, match="changed while"):
        reader.optical.load()
    cube.build(catalog=archive.catalog, overwrite=True, bands="B04", **options)
    assert cube.open(s3).optical.shape == (1, 1, 32, 32) and verify_cube(s3).sound
