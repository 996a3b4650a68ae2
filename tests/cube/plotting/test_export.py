import numpy as np
import pytest
import rasterio
import rioxarray
from rasterio.enums import ColorInterp

from cropcube import cube
from cropcube.cube.plotting import export


@pytest.fixture
def ds(noise_cube, monkeypatch):
    monkeypatch.setattr(export, "_TILE", 128)
    return cube.open(noise_cube).isel(x=slice(200, 330), y=slice(5, 300))


@pytest.mark.parametrize("step", [1, 3])
def test_features_equal_the_datasets_in_value_and_place(ds, tmp_path, step):
    ds = ds.isel(x=slice(None, None, step), y=slice(None, None, step))
    path = ds.crop.export("features", tmp_path / "july.tif", month=7)
    with rioxarray.open_rasterio(path) as found:
        np.testing.assert_array_equal(found, ds["features"].sel(time="2019-07-01"))
        assert np.array_equal(found["x"], ds["x"]) and np.array_equal(found["y"], ds["y"])
    with rasterio.open(path) as file:
        assert (file.crs, file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"]) == ("EPSG:32651", "COG")
        assert (file.descriptions, file.units[13]) == (cube.CHANNELS, "dB")
    assert list(tmp_path.iterdir()) == [path]


def test_labels_keep_their_names_and_colours(ds, tmp_path):
    with rasterio.open(ds.crop.export("labels_b", tmp_path / "b.tif")) as file:
        assert np.array_equal(file.read(1), ds["labels_b"])
        assert file.tags(1)["CLASS_1"] == "<b>=1+1</b>"
        assert (file.colormap(1)[0], file.nodata) == ((0xF2, 0xB1, 0x34, 255), 255)


def test_a_composite_is_rgb_with_gaps_as_nodata(ds, tmp_path):
    with rasterio.open(ds.crop.export("True_color", tmp_path / "rgb.tif", month=6)) as file:
        assert file.colorinterp == (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
        assert (file.read_masks() > 0).tolist() == [
            (ds["optical_count"][0] > 0).values.tolist()
        ] * 3


def test_nothing_is_replaced_or_chosen_unasked(ds, tmp_path):
    (path := tmp_path / "mine.tif").write_text("mine")
    with pytest.raises(cube.CubeError, match="Choose one of 2019-06, 2019-07"):
        ds.crop.export("NDVI", path, overwrite=True)
    with pytest.raises(cube.CubeError, match="overwrite=True"):
        ds.crop.export("NDVI", path, month=7)
    with pytest.raises(cube.CubeError, match="Cannot write"):
        ds.crop.export("NDVI", path / "inside.tif", month=7)
    assert path.read_text() == "mine"
    assert ds.crop.export("NDVI", path, month=7, overwrite=True).read_bytes()[:2] == b"II"


def test_an_input_is_never_replaced(ds, noise_cube, tmp_path):
    path = ds.crop.export("labels_a", tmp_path / "map.tif")
    for layer, out in ((path, path), ("labels_a", noise_cube.with_name("a.tif"))):
        before = out.read_bytes()
        with pytest.raises(cube.CubeError, match="also an input"):
            ds.crop.export(layer, out, overwrite=True)
        assert out.read_bytes() == before


def test_a_full_disk_leaves_the_old_file_or_a_whole_new_one(ds, tmp_path):
    resource = pytest.importorskip("resource")
    part = ds.isel(x=slice(60), y=slice(60))
    new = part.crop.export("NDVI", path := tmp_path / "ndvi.tif", month=7).read_bytes()
    usual, found = resource.getrlimit(resource.RLIMIT_FSIZE), set()
    for share in (0.05, 0.5, 0.99, 3):
        path.write_bytes(b"old")
        resource.setrlimit(resource.RLIMIT_FSIZE, (int(share * len(new)), usual[1]))
        try:
            part.crop.export("NDVI", path, month=7, overwrite=True)
            expected = new
        except cube.CubeError:
            expected = b"old"
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        assert (path.read_bytes(), list(tmp_path.iterdir())) == (expected, [path])
        found.add(expected)
    assert found == {b"old", new}


def test_a_short_period_is_chosen_by_a_day_and_keeps_its_bands(unusual_cube, tmp_path):
    ds = cube.open(unusual_cube)
    with pytest.raises(cube.CubeError, match="Choose one of 2019-06-01, 2019-06-11, 2019-06-21"):
        ds.crop.export("optical", tmp_path / "a.tif", month=6)
    for layer, names in (("optical", ds["band"]), ("features", ds["channel"])):
        path = ds.crop.export(layer, tmp_path / f"{layer}.tif", month="2018-07-15")
        with rasterio.open(path) as file:
            np.testing.assert_array_equal(file.read(), ds[layer].sel(time="2018-07-11"))
            assert (file.descriptions, file.res) == (tuple(names.values), (20, 20))
            assert file.tags().items() >= {"MONTH": "2018-07", "LAST_DAY": "2018-07-20"}.items()
