"""Whole builds: their values, and how they resume, update and refuse."""

import errno
import random
import time
from datetime import date
from pathlib import Path
from threading import Thread

import numpy as np
import pytest
import rioxarray  # noqa: F401
import shapely
import xarray as xr
from archive import (
    Archive,
    assert_same_cube,
    items_of,
    pixel_box,
    share_equal_to_numpy,
    stored,
    write_shapes,
)
from processes import dask_cluster, free_port, running, wait_until

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.building import composite
from cropcube.cube.building.plan import search_area
from cropcube.cube.common.storage import LocalStorage
from cropcube.cube.periods import Period
from cropcube.cube.simulation import simulate
from cropcube.cube.store.store import claim_cube


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """Nine tiles of 256 px in two zones: the options to build them, and a clean build."""
    folder = tmp_path_factory.mktemp("wide")
    files = simulate(folder, side=600, months=(7, 8), block=128)
    options = {"region": files.region, "year": 2019, "months": "7,8", "catalog": files.catalog}
    cube.build(out=folder / "clean.zarr", **options)
    return options, folder / "clean.zarr"


def records(path):
    return {each.name: each.stat().st_mtime_ns for each in path.glob("provenance/tiles/*.json")}


def test_two_zones_equal_numpy(simulation, labelled_cube):
    assert share_equal_to_numpy(simulation.catalog, labelled_cube) > 0.999


@pytest.mark.parametrize("crs", ["EPSG:32652", "EPSG:4326"])
def test_other_grids_equal_numpy(tmp_path, crs):
    files = simulate(tmp_path, side=96, months=(7,), two_zones=False, block=32)
    options = {"year": 2019, "months": "7", "catalog": files.catalog, "crs": crs}
    region = shapely.from_geojson(files.region.read_text()).buffer(900)
    path = write_shapes(tmp_path / "around.gpkg", [region])
    cube.build(region=path, out=tmp_path / "cube.zarr", **options)
    assert share_equal_to_numpy(files.catalog, tmp_path / "cube.zarr") > 0.998


def test_plain_xarray_and_rioxarray_read_units_and_position(archive):
    archive.optical("07-05", 1234)
    archive.radar("07-05", 0.1)
    plain = xr.open_zarr(archive.build(), decode_coords="all")
    assert plain.optical.values == pytest.approx(0.1234) and plain.sar.values == pytest.approx(-10)
    assert (plain.sar.units, str(plain.time.values[0])[:10]) == ("dB", "2019-07-01")
    assert plain.optical.rio.crs == "EPSG:32651"
    assert plain.optical.rio.bounds() == pixel_box(0, 0, 32, 32).bounds


def test_a_cube_of_one_sensor_has_all_features_lazily(archive):
    archive.optical("07-05", 1234)
    features = cube.open(archive.build()).features
    assert features.chunks and features.dtype == np.float32 and features.shape == (1, 16, 32, 32)
    assert np.isnan(features.values[0, :, 0, 0]).tolist() == [False] * 12 + [True] * 4


@pytest.mark.parametrize(("tile", "workers"), [(256, 3), (512, 1)])
def test_tiles_strips_and_workers_change_nothing(wide, tmp_path, monkeypatch, tile, workers):
    monkeypatch.setattr(composite, "LAYER_BYTES", 1e6)
    cube.build(out=tmp_path / "cube.zarr", tile=tile, workers=workers, **wide[0])
    assert_same_cube(tmp_path / "cube.zarr", wide[1])


def test_land_outside_the_region_costs_nothing(tmp_path):
    archive = Archive(tmp_path, side=512)
    archive.optical("07-05", 500)
    corners = [pixel_box(0, 0, 10, 10), pixel_box(502, 502, 512, 512)]
    path = archive.build(region=write_shapes(tmp_path / "corners.gpkg", corners), tile=256)
    assert stored(path)["optical_count"].sum() == 200
    assert len(records(path)) == len(list(path.glob("optical/c/*/*/*/*"))) == 2


def test_neighbouring_tiles_do_not_fetch_a_block_twice(wide, stand_in, tmp_path):
    stand_in.offer(items_of(wide[0]["catalog"]))
    sent = []
    for tile in (None, 256):
        cube.build(out=tmp_path / str(tile), tile=tile, **wide[0] | {"catalog": stand_in.url})
        sent.append(stand_in.bytes_sent - sum(sent))
    assert sent[1] < 1.1 * sent[0]


def test_only_what_changed_is_built_again(archive, capsys):
    archive.optical("07-05", 500)
    archive.radar("07-05", 0.1)
    archive.optical("06-05", 300)
    first = records(path := archive.build())
    archive.build()
    assert "up to date" in capsys.readouterr().err and records(path) == first

    archive.optical("07-20", 700)
    archive.build(months="6")
    unchanged = {name for name, time in records(path).items() if first.get(name) == time}
    assert unchanged == {"s1_2019-07_0_0.json"}
    assert cube.open(path).optical[:, 0, 0, 0].values == pytest.approx([0.03, 0.06])


def test_other_settings_and_a_second_writer_are_refused(archive):
    archive.optical("07-05", 500)
    path = archive.build()
    for options in (
        {"crs": "EPSG:32652"},
        {"region": "124.25,44.24,124.26,44.25"},
        {"year": 2020},
        {"period": "10d"},
        {"bands": "B04,B08"},
        {"resolution": 20},
    ):
        with pytest.raises(CubeError, match="was made with"):
            archive.build(**options)
    with claim_cube(path), pytest.raises(CubeError, match="Another process"):
        archive.build()
    assert cube.info(archive.build(crs="EPSG:32652", overwrite=True)).crs == "EPSG:32652"


@pytest.mark.parametrize("kills", [3, pytest.param(20, marks=pytest.mark.acceptance)])
@pytest.mark.slow
def test_killed_builds_finish_with_the_same_values(wide, tmp_path, kills):
    luck = random.Random(0)
    for attempt in range(kills):
        out = tmp_path / f"{attempt}.zarr"
        options = wide[0] | {"out": out, "tile": 256}
        with running("cube", "build", *(f"--{k}={v}" for k, v in options.items())):
            wait_until(out.exists)
            done = luck.randrange(30) if attempt else 0
            wait_until(lambda: len(list(out.glob("provenance/tiles/*.json"))) >= done)  # noqa: B023
            time.sleep(luck.random() / 100)
        before = records(out)
        cube.build(**options)
        assert before.items() <= records(out).items()
        assert_same_cube(out, wide[1])


def test_a_full_disk_leaves_a_cube_that_resumes(wide, tmp_path, monkeypatch):
    out, opened = tmp_path / "cube.zarr", Path.open

    def full(path, mode="r", *others, **options):
        if "w" in mode and len(records(out)) > 10:
            raise OSError(errno.ENOSPC, "No space left on device")
        return opened(path, mode, *others, **options)

    with monkeypatch.context() as patch, pytest.raises(CubeError, match="No space left"):
        patch.setattr(Path, "open", full)
        cube.build(out=out, tile=256, **wide[0])
    assert not cube.info(out).complete
    cube.build(out=out, **wide[0])
    assert_same_cube(out, wide[1])


def test_free_space_is_checked_first(wide, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalStorage, "free_bytes", lambda storage: 1e6)
    with pytest.raises(CubeError, match="Free some space"):
        cube.build(out=tmp_path / "cube.zarr", **wide[0])
    assert not (tmp_path / "cube.zarr").exists()


@pytest.mark.slow
def test_a_cluster_that_loses_a_worker_builds_on_s3(wide, stand_in, s3, tmp_path):
    stand_in.offer(items_of(wide[0]["catalog"]))
    options = wide[0] | {"catalog": stand_in.url, "tile": 256}
    with dask_cluster(tmp_path) as (address, workers):

        def kill_midway():
            wait_until(lambda: len(stand_in.reads()) > 200)
            workers[0].kill()

        Thread(target=kill_midway, daemon=True).start()
        cube.build(out=s3, scheduler=address, **options)
        assert workers[0].poll() is not None
    assert_same_cube(s3, wide[1])
    with claim_cube(s3), pytest.raises(CubeError, match="Another process"):
        cube.build(out=s3, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"region": "jillin"}, "Did you mean 'jilin'"),
        ({"region": "44,125,45,126"}, "not W,S,E,N"),
        ({"region": "-3,50,-2,51"}, "no usable scene"),
        ({"year": 2018}, "no usable scene"),
        ({"year": 1999}, "They start in 2014"),
        ({"sensors": "s1"}, "no usable scene"),
        ({"sensors": "landsat"}, "Unknown sensor"),
        ({"assets": "B11=swir"}, "no B11 band"),
        ({"catalog": "planetary"}, "Did you mean 'planetary-computer'"),
        ({"catalog": "http://127.0.0.1:{port}/?token=secret"}, "Check --catalog"),
        ({"scheduler": "tcp://127.0.0.1:{port}"}, "No Dask scheduler answers"),
        ({"crs": "utm"}, "Unknown CRS"),
        ({"out": "{folder}"}, "not a cube"),
        ({"out": "{folder}/items.json"}, "not a cube"),
    ],
)
def test_bad_input_gets_one_clear_line(archive, stand_in, run, monkeypatch, options, message):
    monkeypatch.setattr("cropcube.cube.common.executors.CONNECT_SECONDS", 0.2)
    archive.optical("07-05", 500)
    usual = {"region": archive.region, "year": 2019, "months": 7, "catalog": archive.catalog}
    options = usual | {"out": archive.folder / "cube.zarr"} | options
    before, fields = set(archive.folder.rglob("*")), {"port": free_port(), "folder": archive.folder}
    code, out, err = run("build", *(f"--{k}={v}".format(**fields) for k, v in options.items()))
    assert (code, out) == (1, "")
    assert message in err.splitlines()[-1] and "secret" not in err
    assert set(archive.folder.rglob("*")) == before


def test_a_mask_leaves_out_the_chunks_without_cropland(tmp_path, capsys):
    archive = Archive(tmp_path, side=512)
    archive.optical("07-05", 500)
    mask = write_shapes(tmp_path / "cropland.gpkg", [pixel_box(300, 20, 310, 30)])
    path = archive.build(mask=mask, tile=256)
    expected = np.zeros((512, 512))
    expected[256:, :256] = 1
    np.testing.assert_array_equal(stored(path)["optical_count"][0], expected)
    assert len(records(path)) == 1 and cube.info(path).coverage[0].observed == 1
    archive.build(mask=mask)
    assert "up to date" in capsys.readouterr().err
    with pytest.raises(CubeError, match="another region or --mask"):
        archive.build()
    elsewhere = write_shapes(tmp_path / "far.gpkg", [pixel_box(900, 900, 910, 910)])
    with pytest.raises(CubeError, match="no cropland"):
        archive.build("other.zarr", mask=elsewhere)


def test_a_detailed_outline_is_searched_by_cells_that_cover_it():
    ring = shapely.Point(125, 44).buffer(1, quad_segs=15_000) - shapely.Point(125, 44).buffer(0.5)
    cells = search_area(ring)
    assert cells.covers(ring) and cells.area < 1.03 * ring.area
    assert shapely.get_num_coordinates(cells) < 3000


def test_a_region_is_chosen_from_a_file(archive):
    archive.optical("07-05", 500)
    halves = [pixel_box(0, 0, 32, 16), pixel_box(0, 16, 32, 32)]
    districts = write_shapes(archive.folder / "districts.gpkg", halves, name=["west", "east"])
    dataset = cube.open(archive.build(region=districts, where="name = 'east'"))
    assert dataset.rio.bounds() == halves[1].bounds


def test_a_season_may_skip_a_winter_or_last_two_years(archive):
    for month in ("2018-03", "2018-10", "2019-03", "2019-10"):
        archive.optical(f"{month}-15T02:30:00Z", int(month[5:]) * 50 + int(month[3]))
    dataset = cube.open(archive.build(months="10-11,2-4"))
    assert list(dataset.time.dt.strftime("%y%m")) == ["1810", "1811", "1902", "1903", "1904"]
    path = archive.build("long.zarr", year=2018, months="3")
    archive.build("long.zarr", months="2018-03..2019-10")
    red = stored(path)["optical"][:, 2, 0, 0]
    assert len(red) == 20 and red[red > 0].tolist() == [158, 508, 159, 509]
    with pytest.raises(CubeError, match="24"):
        archive.build("long.zarr", year=2020, months="2018-03..2020-04")


def test_a_cube_says_up_to_which_day_it_has_data(archive):
    archive.optical("07-05", 500)
    archive.radar("07-16", 0.1)
    report = cube.info(archive.build(months="7,8"))
    assert (report.last_day, report.open_periods) == (date(2019, 7, 16), ())

    today = date.today()
    archive.optical(f"{today}T00:00:00Z", 500)
    now = {"year": today.year, "months": today.month, "period": "10d", "offset": 0}
    report = cube.info(archive.build("now.zarr", **now))
    assert report.last_day == today and "Still open" in str(report)
    assert Period.containing(today, "10d").name in report.open_periods


def test_nothing_readable_is_no_cube(archive):
    scene = archive.optical("07-05", 500)
    band = archive.folder / scene["assets"]["B11"]["href"]
    band.write_bytes(band.read_bytes()[:-12] + bytes(12))
    with pytest.raises(CubeError, match="read"):
        archive.build(skip_unreadable=True)
    with pytest.raises(CubeError, match=r"no cube|unfinished"):
        cube.open(archive.folder / "cube.zarr")
