import hashlib
import tracemalloc
from dataclasses import replace
from datetime import date
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from archive import CRS, NORTH, SIDE, WEST, pixel_box, stored, write_raster, write_shapes
from odc.geo.geobox import GeoBox
from pyproj import Transformer
from stand_in import BLOBS

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.common.file_options import FileOptions
from cropcube.cube.geo.grid import grid_for
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.window import Window
from cropcube.cube.labelling import presets
from cropcube.cube.labelling.code_runs import CodeRuns
from cropcube.cube.labelling.codes import Codes
from cropcube.cube.labelling.dates import LabelSeason
from cropcube.cube.labelling.mask import open_mask
from cropcube.cube.labelling.opening import open_file
from cropcube.cube.labelling.presets import PRESETS
from cropcube.cube.labelling.stack import LabelStack
from cropcube.cube.labelling.values import class_values
from cropcube.cube.periods import season_periods
from cropcube.cube.store.store import Store

TO_DEGREES = Transformer.from_crs(CRS, 4326, always_xy=True).transform


@pytest.fixture
def path(archive):
    archive.radar("07-05", 0.1)
    return archive.build()


@pytest.fixture
def crop10m(tmp_path):
    """In degrees, over the cube's west only; and the classes that the cube must get."""
    codes = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 3, 15]), (60, 30))
    west, north = TO_DEGREES(WEST - 50, NORTH + 50)
    transform = Affine(8.983e-5, 0, west, 0, -8.983e-5, north)
    rows, columns = np.indices((SIDE, SIDE)) + 0.5
    x, y = np.int_(~transform @ TO_DEGREES(WEST + 10 * columns, NORTH - 10 * rows))
    expected = np.pad(codes, (0, 99), constant_values=15)[y, x]
    file = write_raster(tmp_path / "CDL2019_clip.tif", codes, transform, "EPSG:4326")
    return file, np.where(expected == 15, 255, expected)


def test_class_zero_survives_and_uncovered_land_is_not_it(path, crop10m):
    report = cube.labels(path, "crop10m", crop10m[0])
    np.testing.assert_array_equal(stored(path)["labels_crop10m"], crop10m[1])
    assert report.pixels["rice"] == (crop10m[1] == 0).sum() > 0
    assert cube.open(path).labels_crop10m.classes == ["rice", "maize", "soybean", "other"]


def test_crop10m_is_downloaded_once_and_checked(path, crop10m, stand_in, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    stand_in.downloads["/v2/file/download/25070540"] = content = crop10m[0].read_bytes()
    with pytest.raises(CubeError, match="checksum"):
        cube.labels(path, "crop10m")
    preset = PRESETS["crop10m"]
    downloads = {2019: (preset.downloads[2019][0], hashlib.md5(content).hexdigest())}
    monkeypatch.setitem(PRESETS, "crop10m", replace(preset, downloads=downloads))
    cube.labels(path, "crop10m")
    cube.labels(path, "crop10m")
    assert len(stand_in.requests) == 2
    np.testing.assert_array_equal(stored(path)["labels_crop10m"], crop10m[1])


def test_a_stac_collection_as_labels(path, archive, stand_in):
    for year, codes in ((2018, [3, 3]), (2019, [0, 5])):
        layers = {"cropland": np.resize(np.uint8(codes), (SIDE, SIDE))}
        classes = [{"value": 5, "description": "Soybeans"}]
        asset = {"raster:bands": [{"nodata": 0}], "classification:classes": classes}
        archive._add(f"{year}-01-01T00:00:00Z", layers, asset, "usda-cdl")
    stand_in.offer(archive.items[1:], archive.folder, BLOBS)
    assert cube.labels(path, "usda-cdl").pixels == {"soybeans": SIDE**2 // 2}


def test_codes_that_would_mislead_are_refused(path, tmp_path):
    file = write_raster(
        tmp_path / "a.tif", np.resize(np.uint8([0, 1, 7, 9]), (SIDE, SIDE)), nodata=0
    )
    with pytest.raises(CubeError, match="does not name: 7, 9"):
        cube.labels(path, "majorcrop", file)
    with pytest.raises(CubeError, match="nodata value is 0, which is also the code of rice"):
        cube.labels(path, "a", file, codes="0=rice,1=maize,*=other")
    report = cube.labels(path, "a", file, codes="1 = Maize, 7=none, *=other")
    assert report.pixels == {"maize": 256, "other": 256}
    with pytest.raises(CubeError, match="--overwrite"):
        cube.labels(path, "a", file, codes="1=rice,*=other")
    assert "rice" in cube.labels(path, "a", file, codes="1=rice,*=other", overwrite=True).pixels


def test_polygons_and_points_in_another_crs(path, tmp_path):
    shapes = [pixel_box(0, 0, 4, 4), pixel_box(3, 3, 6, 6), shapely.Point(WEST + 201, NORTH - 109)]
    shapes = shapely.transform(shapes, lambda xy: np.column_stack(TO_DEGREES(*xy.T)))
    crops = ["Rice", "maize", " rice "]
    file = write_shapes(tmp_path / "fields.gpkg", shapes, 4326, kind=crops, owner=list("abc"))
    with pytest.raises(CubeError, match="--column"):
        cube.labels(path, "survey", file)
    report = cube.labels(path, "survey", file, column="Kind", background=True)
    assert report.pixels == {"maize": 8, "rice": 16, "other": SIDE**2 - 25}
    labels = stored(path)["labels_survey"]
    assert (labels[10, 20], labels[3, 3]) == (1, 255)


def test_labels_that_miss_the_cube_are_refused(path, tmp_path):
    far = write_shapes(tmp_path / "far.geojson", [pixel_box(900, 900, 910, 910)], crop=["rice"])
    with pytest.raises(CubeError, match="cover no pixel"):
        cube.labels(path, "far", far)
    assert not cube.info(path).labels


def stripes(tmp_path, values, dtype, **profile):
    pixels = np.resize(np.array(values, dtype), (SIDE, SIDE))
    return write_raster(tmp_path / "codes.tif", pixels, **profile)


def two_fields(tmp_path, **columns):
    shapes = [pixel_box(0, 0, 2, 2), pixel_box(4, 4, 7, 7)]
    return write_shapes(tmp_path / "fields.gpkg", shapes, **columns)


@pytest.mark.parametrize("dtype", ["uint32", "int64", "float64"])
def test_ten_digit_codes(path, tmp_path, dtype):
    file = stripes(tmp_path, [3301010700, 3301010701], dtype)
    report = cube.labels(path, "a", file, codes="3301010700=rice,*=other")
    assert report.pixels == {"rice": SIDE**2 // 2, "other": SIDE**2 // 2}


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("int16", -9999), ("float32", -3.4e38), ("f4", None)]
)
def test_background_takes_a_maps_nodata_but_not_the_land_beyond(path, tmp_path, dtype, nodata):
    pixels = np.array([[1, np.nan if nodata is None else nodata]], dtype)
    file = write_raster(tmp_path / "a.tif", pixels, nodata=nodata)
    report = cube.labels(path, "a", file, codes="1=rice", background=True)
    assert report.pixels == {"rice": 1, "other": 1}


@pytest.mark.parametrize("values", [[1, 2], [1.0, 2.0], ["01", "02"], ["1.0", " 2"]])
def test_codes_match_in_any_form(path, tmp_path, values):
    file = two_fields(tmp_path, crop=values)
    for code in ("1", "01", "1.0"):
        report = cube.labels(path, "a", file, codes=f"{code}=rice,*=other")
        assert report.pixels == {"rice": 4, "other": 9}


def test_codes_as_people_type_them():
    assert Codes.parse("水稻\uff1drice\uff0c1.0=Maize").classes == {"水稻": "rice", "1": "maize"}
    for codes in ("1=rice;2=maize", {"corn": ""}):
        with pytest.raises(CubeError, match="Write it as"):
            Codes.parse(codes)


def test_a_code_that_matches_nothing_is_not_swallowed(path, tmp_path):
    with pytest.raises(CubeError, match=r"No label has the code rise.*values: rice"):
        file = two_fields(tmp_path, crop=["Rice", "Maize"])
        cube.labels(path, "a", file, codes="Rise=rice,Maize=maize,*=other")
    with pytest.raises(CubeError, match="both 11 and 011"):
        cube.labels(path, "a", two_fields(tmp_path, crop=["011", "11"]), codes="11=water,*=other")
    wider = np.ones((SIDE, 2 * SIDE), np.uint8)
    wider[:, SIDE:] = 3
    file = write_raster(tmp_path / "a.tif", wider)
    with pytest.raises(CubeError, match="No label has the code 2"):
        cube.labels(path, "a", file, codes="2=rice,*=other")
    elsewhere = cube.labels(path, "a", file, codes="03=rice,*=other")
    assert elsewhere.pixels == {"rice": 0, "other": SIDE**2}


@pytest.mark.parametrize("empty", [None, "", " ", "NA"])
def test_none_is_a_crop_and_an_empty_crop_is_not_background(path, tmp_path, empty):
    report = cube.labels(path, "a", two_fields(tmp_path, crop=["None", empty]), background=True)
    assert report.pixels == {"none": 4, "other": SIDE**2 - 4 - 9}


@pytest.mark.parametrize(
    ("column", "cells"),
    [
        ("Year", [2019, 2017]),
        ("season", ["2018/19", "2019/20"]),
        ("date", ["03/06/2019", "04/06/2018"]),
        ("date", [43649, 43284.5]),
        ("system:time_start", ["1.5620256E12", "1530576000000"]),
        ("调查日期", ["2019年7月3日", "2020年7月3日"]),
    ],
)
def test_rows_of_another_season_are_not_used(path, tmp_path, column, cells):
    file = two_fields(tmp_path, crop=["rice", "maize"], **{column: cells})
    assert cube.labels(path, "a", file).pixels == {"rice": 4}
    with pytest.raises(CubeError, match=r"another season.*--any-year"):
        cube.labels(path, "b", file, where="crop = 'maize'")
    assert cube.labels(path, "b", file, any_year=True).pixels == {"maize": 9, "rice": 4}


def test_a_winter_season_starts_in_the_year_before():
    season = LabelSeason(season_periods(2019, "10-6"))
    days = [date(2018, 6, 1), date(2018, 9, 20), date(2019, 8, 1), date(2019, 12, 1)]
    assert [season.has_day(day) for day in days] == [False, True, True, False]


def test_a_map_of_another_year_is_refused(path, crop10m, tmp_path):
    with pytest.raises(CubeError, match="is of 2017"):
        cube.labels(path, "crop10m", crop10m[0].rename(tmp_path / "CDL2017_clip.tif"))
    file = stripes(tmp_path, [1], "uint8")
    with rasterio.open(file, "r+") as raster:
        raster.update_tags(CROPCUBE='{"months": ["2019-11", "2020-02"]}')
    with pytest.raises(CubeError, match="is of 2020"):
        cube.labels(path, "a", file)


def test_survey_points_are_counted_and_known_by_their_contents(path, tmp_path):
    lon, lat = TO_DEGREES([WEST + 15, WEST + 55, WEST - 99], [NORTH - 15] * 3)
    points = pd.DataFrame({"经度": lon, "纬度": lat, "种类": ["水稻", "玉米", "玉米"]})
    points.to_csv(tmp_path / "a.csv", index=False, encoding="gbk")
    points.to_excel(tmp_path / "b.xlsx", index=False)
    assert cube.labels(path, "a", tmp_path / "a.csv", encoding="gbk").pixels == {
        "水稻": 1,
        "玉米": 1,
    }
    cube.labels(path, "b", tmp_path / "b.xlsx")
    first, second = (LabelStack.chosen(Store.open(path), name) for name in "ab")
    assert (first.is_points, first.features) == (True, 2)
    assert first.fingerprint == second.fingerprint


def test_a_fine_raster_is_read_in_small_windows(tmp_path):
    pixels = np.arange(1000, dtype=np.uint8) // 50 % 2 * np.ones((1000, 1), np.uint8)
    file = write_raster(tmp_path / "a.tif", pixels, Affine(0.1, 0, WEST, 0, -0.1, NORTH))
    grid = GeoBox((512, 512), Affine(10, 0, WEST, 0, -10, NORTH), CRS)
    tracemalloc.start()
    cropland = open_mask(file, grid).read(Window(0, 0, 512, 512))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20e6
    np.testing.assert_array_equal(cropland, np.pad(pixels[50::100, 50::100], (0, 502)))


def test_a_mask_is_known_by_its_contents(tmp_path):
    grid = GeoBox((4, 4), Affine(20, 0, WEST, 0, -20, NORTH), CRS)
    masks = [
        open_mask(write_shapes(tmp_path / name, [pixel_box(0, 0, side, side)]), grid)
        for name, side in (("a.gpkg", 4), ("b.geojson", 4), ("c.gpkg", 6))
    ]
    assert [mask.read(Window(0, 0, 4, 4)).sum() for mask in masks] == [4, 4, 9]
    assert masks[0].fingerprint == masks[1].fingerprint != masks[2].fingerprint
    rasters = [open_mask(stripes(tmp_path, [value], "uint8"), grid) for value in (1, 1, 0)]
    assert rasters[0].fingerprint == rasters[1].fingerprint != rasters[2].fingerprint


def test_old_labels_stay_whole_if_replacing_them_fails(path, tmp_path, monkeypatch):
    cube.labels(path, "a", two_fields(tmp_path, crop=["rice", "maize"]))
    before = stored(path)["labels_a"]
    monkeypatch.setattr(CodeRuns, "unpacked", Mock(side_effect=CubeError("the disk is full")))
    with pytest.raises(CubeError, match="disk is full"):
        cube.labels(path, "a", two_fields(tmp_path, crop=["oats", "rye"]), overwrite=True)
    np.testing.assert_array_equal(stored(path)["labels_a"], before)
    assert cube.open(path).labels_a.classes == ["maize", "rice"]


def test_labels_on_a_20_m_cube(archive, tmp_path):
    archive.radar("07-05", 0.1)
    path = archive.build(resolution=20)
    codes = np.random.default_rng(0).integers(0, 3, (SIDE, SIDE), np.uint8)
    cube.labels(path, "map", write_raster(tmp_path / "a.tif", codes), codes="0=a,1=b,2=c")
    np.testing.assert_array_equal(stored(path)["labels_map"], codes[1::2, 1::2])
    fields = write_shapes(tmp_path / "a.gpkg", [pixel_box(0, 0, 4, 6)], crop=["rice"])
    assert cube.labels(path, "fields", fields).pixels == {"rice": 6}


def test_swapped_coordinates_that_are_valid_elsewhere_are_named(tmp_path):
    crs = "EPSG:32631"
    grid = GeoBox((100, 100), Affine(10, 0, 500_000, 0, -10, 5_650_000), crs)
    store = Mock(grid=grid, outline=shapely.box(0, 0, 100, 100))
    lon, lat = Transformer.from_crs(crs, 4326, always_xy=True).transform(500_500, 5_649_500)
    path = tmp_path / "points.csv"
    path.write_text(f"x,y,crop\n{lat},{lon},rye\n")
    with pytest.raises(CubeError, match="swapped"):
        open_file(path, store, None, Codes({}), FileOptions(), None)


def test_a_download_that_is_only_accepted_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(presets.http, "request", lambda url, read, **_: read(Mock(status_code=202)))
    with pytest.raises(CubeError, match="HTTP 202 with no file"):
        presets.download("crop10m", 2019)


def test_a_map_that_runs_past_the_date_line(tmp_path):
    grid = grid_for(find_region("179.995,-17,-179.995,-16.998").outline)
    transform = Affine(0.001, 0, 179.9, 0, -0.001, -16.98)
    file = write_raster(tmp_path / "a.tif", np.ones((30, 200), np.uint8), transform, "EPSG:4326")
    assert open_mask(file, grid).read(Window.whole(grid.shape.yx)).all()


def test_one_class_is_renamed_and_the_rest_keep_their_names():
    values = {0: ("其他",), 1: ("none",), 2: ("2", "rice")}
    assert Codes.parse("其他=other,*=same").classify(values) == {0: "other", 1: "none", 2: "rice"}
    with pytest.raises(CubeError, match="No label has the code 其它"):
        Codes.parse("其它=other,*=same").classify(values)


@pytest.mark.parametrize(
    "placeholder",
    ["?", "-", "n/a", "N.A.", "\u2014", "\uff1f", "maize?", "Unknown", "未知", "#REF!"],
)
def test_a_placeholder_is_no_class(placeholder):
    column = pd.Series(["rice", placeholder], name="crop")
    assert class_values(column) == ["rice", None]
    named = Codes.parse({placeholder: "other"}).classes
    assert class_values(column, named) == ["rice", placeholder.lower()]


@pytest.mark.parametrize(
    ("usual", "stray"),
    [
        ("玉米", "玉 米"),
        ("玉米", "玉\u3000米\u200b"),
        ("winter wheat", "Winter_wheat"),
        ("soybean", "soy bean"),
        ("maize", "maize."),
        ("maize", "maize\0"),
    ],
)
def test_a_stray_space_or_sign_makes_no_class(usual, stray):
    assert class_values(pd.Series([stray, usual, usual], name="crop")) == [usual] * 3
    assert class_values(pd.Series([stray], name="crop"), [usual]) == [usual]


def test_codes_that_differ_in_a_sign_stay_apart():
    codes = ["1.1", "11", "1-1", "-11", "a1", "a-1", "c", "c+"]
    assert class_values(pd.Series(codes, name="crop")) == codes


def test_a_doubt_is_not_swallowed_by_the_rest(path, tmp_path):
    file = two_fields(tmp_path, crop=["玉 米", "?"])
    assert cube.labels(path, "a", file, codes="玉米=maize,*=other").pixels == {
        "maize": 4,
        "other": 0,
    }
