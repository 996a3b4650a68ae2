from datetime import date

import numpy as np
import pytest
import rasterio
from affine import Affine
from archive import NORTH, WEST, stored, write_raster
from faults import contents

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.sensors import NODATA

SIZE = 8.98315e-5
NAMES = ("B2", "B3", "B4", "B5", "B8", "B11", "B12", "NDVI", "EVI", "LSWI", "GCVI", "NDRE")
NAMES += ("VV", "VH", "VV_minus_VH", "VV_over_VH")


LEAF = np.array([300, 600, 400, 900, 4500, 1800, 900])[:, None, None]


def shard(path, pixels, top=0, left=0, size=SIZE):
    transform = Affine(size, 0, 125 + left * size, 0, -size, 44 - top * size)
    with rasterio.open(write_raster(path, pixels, transform, "EPSG:4326"), "r+") as file:
        file.descriptions = NAMES
    return path


@pytest.fixture
def month():
    random = np.random.default_rng(0)
    pixels = random.uniform(0.01, 0.5, (16, 40, 50)).astype("float32")
    pixels[12:14] = random.uniform(-25, -5, (2, 40, 50))
    pixels[:12, 3, 4] = np.nan
    return pixels


def test_shards_are_placed_by_their_geotransform(month, tmp_path, run):
    for name in ("jilin_2019_06", "Jilin-2019-July"):
        shard(tmp_path / f"{name}-0000000000-0000000032.tif", month[..., :32])
        shard(tmp_path / f"{name}-0000000000-0000000000.tif", month[..., 32:], left=32)
    assert run("import", *tmp_path.glob("*.tif"), "--out", tmp_path / "cube.zarr")[0] == 0
    found = cube.open(tmp_path / "cube.zarr")
    assert found.time.dt.month.values.tolist() == [6, 7] and found.rio.crs == "EPSG:4326"
    assert found.rio.transform().almost_equals(Affine(SIZE, 0, 125, 0, -SIZE, 44), 1e-8)
    np.testing.assert_allclose(found.optical[1], month[:7], atol=5.1e-5)
    np.testing.assert_allclose(found.sar[0], month[12:14], atol=5.1e-3)


def test_files_that_would_be_misread_are_refused(month, tmp_path):
    out, june = tmp_path / "cube.zarr", shard(tmp_path / "x_2019_06.tif", month)
    with pytest.raises(CubeError, match="different grids"):
        cube.import_files(june, shard(tmp_path / "x_2019_07.tif", month, size=2 * SIZE), out=out)
    with pytest.raises(CubeError, match="year and month"):
        cube.import_files(shard(tmp_path / "export.tif", month), out=out)
    month[12:14] = 180
    with pytest.raises(CubeError, match="neither decibels"):
        cube.import_files(shard(june, month), out=out)


def export(path, pixels, names=(), left=0, **profile):
    transform = Affine(10, 0, WEST + 10 * left, 0, -10, NORTH)
    with rasterio.open(write_raster(path, pixels, transform, **profile), "r+") as file:
        for number, name in enumerate(names, 1):
            file.set_band_description(number, name)
    return path


def radar(path, decibels, left=0):
    return export(path, np.full((2, 20, 16), decibels, "float32"), ("VV", "VH"), left)


def leaves(side=32):
    return np.broadcast_to(LEAF, (7, side, side)).astype("uint16")


def imported(*files, **options):
    out = files[0].parent / "cube.zarr"
    cube.import_files(*files, out=out, **options)
    return stored(out)


@pytest.mark.parametrize(
    ("days", "period"),
    [
        (("06-01", "06-11", "06-21", "07-01"), "10d"),
        (("06-10", "06-20", "06-30"), "10d"),
        (("06-01", "06-16"), "half-month"),
        (("06-01", "07-01"), "month"),
    ],
)
def test_periods_are_kept(tmp_path, days, period):
    files = [radar(tmp_path / f"x_2019-{day}.tif", -10 - at) for at, day in enumerate(days)]
    assert imported(*files)["sar"][:, 0, 0, 0].tolist() == [
        -1000 - 100 * at for at in range(len(days))
    ]
    report = cube.info(tmp_path / "cube.zarr")
    assert report.period == period and len(report.periods) == len(days)


def test_bands_are_kept_under_their_usual_names(tmp_path, capsys):
    names = ("B8A_median", "red", "b6", "NIR", "SWIR1", "QA60", "NDVI")
    pixels = np.broadcast_to(
        np.uint16([4600, 400, 2500, 4500, 1800, 0, 1])[:, None, None], (7, 9, 9)
    )
    imported(export(tmp_path / "x_2019_06.tif", pixels, names))
    optical = cube.open(tmp_path / "cube.zarr").optical[0, :, 0, 0].to_series()
    expected = {"B04": 0.04, "B06": 0.25, "B08": 0.45, "B8A": 0.46, "B11": 0.18}
    assert optical.to_dict() == pytest.approx(expected)
    assert "left out: QA60." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("added", "option", "red"),
    [(1000, None, 400), (0, None, 400), (1000, 0, 1400), (0, 1000, -600)],
)
@pytest.mark.parametrize("divisor", [1, np.float32(1e4)])
def test_the_offset_is_judged_from_the_pixels_unless_given(tmp_path, added, option, red, divisor):
    pixels = leaves() + added
    file = export(tmp_path / "x_2023_06.tif", pixels if divisor == 1 else pixels / divisor)
    assert (imported(file, offset=option)["optical"][0, 2] == red).all()
    assert (imported(file)["optical"][0, 2] == red).all()


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("float32", -9999), ("float32", -1), ("int16", -32768), ("uint16", 65535), ("uint16", 9999)],
)
def test_a_fill_value_without_a_tag_is_not_observed(tmp_path, dtype, fill):
    pixels = (leaves() / 1e4 if dtype == "float32" else leaves()).astype(dtype)
    pixels[:, :24] = fill
    found = imported(export(tmp_path / "x_2019_06.tif", pixels))
    assert (found["optical"][0, :, :24] == NODATA).all() and found["optical_count"].sum() == 8 * 32
    assert (found["optical"][0, :, 24:] == LEAF).all()


def test_units_are_judged_once_for_a_file(tmp_path):
    pixels = np.full((7, 1100, 8), np.nan, "float32")
    pixels[:, :400] = LEAF
    pixels[:, 1090, 3] = 4  # Alone in its strip, where it could pass for a reflectance.
    pixels[0, 1090, 3] = 5
    assert imported(export(tmp_path / "x_2019_06.tif", pixels))["optical"][0, 2, 1090, 3] == 4


def test_linear_power_becomes_decibels(tmp_path):
    assert (imported(radar(tmp_path / "x_2019_06.tif", 0.1))["sar"] == -1000).all()


def test_the_dates_of_a_period_give_their_median(tmp_path):
    random = np.random.default_rng(0)
    stack = random.integers(-2500, 100, (5, 2, 20, 16)) / 100
    stack[np.broadcast_to(random.random((5, 1, 20, 16)) < 0.4, stack.shape)] = np.nan
    stack[0, :, :] = np.nan_to_num(stack[0], nan=-3)
    files = [radar(tmp_path / f"x_202403{3 + 5 * at:02}.tif", stack[at]) for at in range(5)]
    imported(*files[:2])
    found = imported(*files[2:])
    np.testing.assert_allclose(found["sar"][0], 100 * np.nanmedian(stack, 0), atol=0.501)
    np.testing.assert_array_equal(found["sar_count"][0], np.isfinite(stack[:, 0]).sum(0))
    assert cube.info(tmp_path / "cube.zarr").last_day == date(2024, 3, 23)

    files[0].unlink()
    with pytest.raises(CubeError, match="import them together"):
        imported(radar(tmp_path / "x_20240330.tif", -5))


@pytest.mark.parametrize("earlier_files", ["kept", "removed", "unlisted"])
def test_a_second_import_loses_nothing(tmp_path, earlier_files):
    west = radar(tmp_path / "west_2019_06.tif", -10)
    imported(west, radar(tmp_path / "east_2019_06.tif", -11, left=16))
    if earlier_files == "removed":
        west.unlink()
    if earlier_files == "unlisted":
        (tmp_path / "cube.zarr/provenance/scenes/s1_2019-06.json").unlink()
    east = [radar(tmp_path / f"east_2019_{month}.tif", -12, left=16) for month in ("06", "07")]
    vv = imported(*east)["sar"][:, 0, 0]
    np.testing.assert_array_equal(vv, np.repeat([[-1000, -1200], [NODATA, -1200]], 16, axis=1))
    before = contents(tmp_path / "cube.zarr")
    imported(*east)
    assert contents(tmp_path / "cube.zarr") == before


def test_an_import_does_not_empty_a_period_that_lost_its_records(tmp_path):
    june = radar(tmp_path / "x_2019_06.tif", -10)
    july = radar(tmp_path / "x_2019_07.tif", -12)
    imported(june)
    for key in ("scenes/s1_2019-06.json", "tiles/s1_2019-06_0_0.json"):
        (tmp_path / "cube.zarr/provenance" / key).unlink()
    with pytest.raises(CubeError, match="all the files of that period"):
        imported(july)
    assert imported(june, july)["sar"][:, 0, 0, 0].tolist() == [-1000, -1200]
