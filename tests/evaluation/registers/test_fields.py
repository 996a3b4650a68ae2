import sqlite3
from contextlib import closing
from datetime import datetime

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from archive import CRS, NORTH, WEST, pixel_box, write_raster, write_shapes
from rasterio.features import rasterize

from cropcube.cube import CubeError
from cropcube.cube.geo.scan_line import gdal_pixel_runs
from cropcube.evaluation import fields
from cropcube.evaluation.registers import majority

NAMES = np.array(["rice", "maize", "other"])
SIDE = 60
TRANSFORM = Affine(10, 0, WEST, 0, -10, NORTH)


def write_map(folder, classes, confidence=None):
    path = write_raster(folder / "map.tif", np.uint8(classes), nodata=255)
    with rasterio.open(path, "r+") as raster:
        raster.update_tags(1, **{f"CLASS_{code}": name for code, name in enumerate(NAMES)})
    if confidence is not None:
        write_raster(folder / "map.confidence.tif", np.uint8(confidence), nodata=255)
    return path


def random_fields(random, count):
    """Overlapping, tiny, holed and multipart shapes, some across the map's edge."""
    centres = shapely.points(
        random.uniform(-50, 10 * SIDE + 50, (count, 2)) * (1, -1) + (WEST, NORTH)
    )
    shapes = shapely.buffer(centres, random.choice([2, 6, 30, 90, 400], count), quad_segs=2)
    shapes[::3] = shapely.difference(shapes[::3], shapely.buffer(centres[::3], 1.5))
    shapes[::4] = shapely.union(shapes[::4], random.permutation(shapes)[::4])
    return shapes


@pytest.mark.parametrize("seed", range(3))
def test_centres_on_a_border_fall_as_in_gdal(seed):
    random = np.random.default_rng(seed)
    corners = random.integers(0, 24, (60, 2, 4, 2)) / 2
    hulls = shapely.convex_hull(shapely.multipoints(corners))
    boxes = shapely.envelope(hulls)
    shapes = np.concatenate([hulls[:, 0], shapely.symmetric_difference(*boxes.T)])
    shapes = shapes[shapely.area(shapes) > 0]
    shapes[::2] = shapely.reverse(shapes[::2])
    found = np.zeros((len(shapes), 13, 13), int)
    for owner, row, start, end in zip(*gdal_pixel_runs(shapes), strict=True):
        found[owner, row, start:end] += 1
    for shape, pixels in zip(shapes, found, strict=True):
        north_up = shapely.transform(shape, lambda xy: xy * (1, -1) + 100)
        expected = rasterize([north_up], (13, 13), transform=Affine(1, 0, 100, 0, -1, 100))
        np.testing.assert_array_equal(pixels, expected)


@pytest.mark.parametrize("crs", [CRS, "EPSG:4490"])
def test_fields_equal_gdal_and_numpy(tmp_path, monkeypatch, crs):
    limits = {"TILE": 16, "_LARGEST_READ": 32, "_MOST_FIELDS": 7, "_MOST_PIXELS": 200}
    for name, value in limits.items():
        monkeypatch.setattr(majority, name, value)
    random = np.random.default_rng(0)
    classes = random.choice([0, 1, 2, 255], (SIDE, SIDE))
    confidence = random.choice([30, 60, 100, 255], (SIDE, SIDE))
    shapes = [*random_fields(random, 80), shapely.Point(WEST + 33, NORTH - 71), None]
    register = gpd.GeoDataFrame({"code": [f"{n:03}" for n in range(82)]}, geometry=shapes, crs=CRS)
    register.to_crs(crs).to_file(tmp_path / "register.gpkg")

    map = write_map(tmp_path, classes, confidence)
    report = fields(map, tmp_path / "register.gpkg", out=tmp_path / "out.gpkg")
    result = gpd.read_file(tmp_path / "out.gpkg")
    before = gpd.read_file(tmp_path / "register.gpkg")
    pd.testing.assert_frame_equal(result[before.columns], before)
    assert result.crs == crs
    assert 5 < report.unmapped == (result.pixels == 0).sum() < 50
    for shape, row in zip(shapes, result.itertuples(), strict=True):
        inside = rasterize([shape], (SIDE, SIDE), transform=TRANSFORM) > 0 if shape else False
        counts = np.bincount(classes[inside & (classes != 255)], minlength=3)
        assert row.pixels == counts.sum()
        if not counts.any():
            assert pd.isna([row.predicted, row.share, row.confidence]).all()
            continue
        rated = confidence[inside & (classes == counts.argmax()) & (confidence != 255)]
        assert (row.predicted, row.share) == (NAMES[counts.argmax()], counts.max() / counts.sum())
        expected = rated.mean() / 100 if len(rated) else np.nan
        assert row.confidence == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet", ".gpkg"])
def test_a_declaration_is_checked_only_where_the_map_can_tell(tmp_path, suffix):
    cases = [
        ("Rice", [0, 0, 0, 1], 90, False),
        ("corn", [0, 0, 0, 0], 90, True),
        ("maize", [0, 0, 2, 2], 90, None),
        ("maize", [0, 255, 255, 255], 90, None),
        ("maize", [0, 0, 0, 0], 255, None),
        ("maize", [0, 0, 0, 0], 40, None),
        ("=wheat", [0, 0, 0, 0], 90, None),
        (None, [0, 0, 0, 0], 90, None),
    ]
    crops, classes, confidence, expected = zip(*cases, strict=True)
    map = write_map(tmp_path, classes, np.repeat(confidence, 4).reshape(-1, 4))
    shapes = [pixel_box(row, 0, row + 1, 4) for row in range(len(cases))]
    register = write_shapes(tmp_path / "register.shp", shapes, crop=crops, Share=range(len(cases)))
    out = tmp_path / f"out{suffix}"
    report = fields(map, register, out=out, declared="Crop", declared_codes="corn=maize")
    read = {".csv": pd.read_csv, ".xlsx": pd.read_excel, ".parquet": gpd.read_parquet}
    result = read.get(suffix, gpd.read_file)(out)
    verdicts = [None if pd.isna(each) else bool(each) for each in result.contradicts_declared]
    assert verdicts == list(expected)
    assert result.Share_register.tolist() == list(range(len(cases)))
    assert (report.checked, report.contradicted) == (2, 1)


def test_what_would_mislead_or_lose_data_is_refused(tmp_path):
    map = write_map(tmp_path, np.zeros((4, 4)))
    register = write_shapes(tmp_path / "register.gpkg", [pixel_box(0, 0, 2, 2)], crop=[411])
    far = write_shapes(tmp_path / "far.gpkg", [pixel_box(50, 50, 52, 52)])
    out = tmp_path / "out.csv"
    with pytest.raises(CubeError, match="also an input"):
        fields(map, register, out=register, overwrite=True)
    with pytest.raises(CubeError, match="--declared-codes"):
        fields(map, register, out=out, declared="crop")
    with pytest.raises(CubeError, match="No field"):
        fields(map, far, out=out)
    write_raster(tmp_path / "map.confidence.tif", np.zeros((5, 5), np.uint8))
    with pytest.raises(CubeError, match="not the confidence"):
        fields(map, register, out=out)
    assert not out.exists()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".gpkg"])
def test_any_column_can_be_written(tmp_path, suffix):
    columns = {"e": None, "E": 1, "photo": b"\xff", "age": pd.Timedelta(days=1)}
    register = gpd.GeoDataFrame([columns], geometry=[pixel_box(0, 0, 2, 2)], crs=CRS)
    register.to_parquet(tmp_path / "register.parquet")
    out = tmp_path / f"out{suffix}"
    fields(write_map(tmp_path, np.zeros((4, 4))), tmp_path / "register.parquet", out=out)
    result = {".csv": pd.read_csv, ".xlsx": pd.read_excel, ".gpkg": gpd.read_file}[suffix](out)
    assert result.iloc[0, 1] == 1
    assert result.photo[0] in ("ff", b"\xff")


def test_a_registers_times_keep_their_zone_or_their_lack_of_one(tmp_path):
    times = {
        "plain": ["2019-04-01T08:30:00", None],
        "utc": ["2019-04-01T08:30:00Z"] * 2,
        "china": ["2019-04-01T00:30:00.250+08:00"] * 2,
        "mixed": ["2019-01-01T00:30:00+01:00", "2019-07-01T00:30:00+02:00"],
    }
    columns = {
        name: pd.Series([text and datetime.fromisoformat(text) for text in texts], dtype=object)
        for name, texts in times.items()
    }
    register = gpd.GeoDataFrame(columns, geometry=[pixel_box(0, 0, 2, 2)] * 2, crs=CRS)
    register.to_file(tmp_path / "register.gpkg")
    map = write_map(tmp_path, np.zeros((4, 4)))
    fields(map, tmp_path / "register.gpkg", out=tmp_path / "out.gpkg")
    with closing(sqlite3.connect(tmp_path / "out.gpkg")) as database:
        for name, texts in times.items():
            assert [text for (text,) in database.execute(f"SELECT {name} FROM out")] == texts
        types = dict(database.execute("SELECT name, type FROM pragma_table_info('out')"))
    assert types["plain"] == types["utc"] == types["china"] == "DATETIME"
