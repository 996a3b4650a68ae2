import hashlib
from dataclasses import replace

import numpy as np
import pytest
import shapely
from affine import Affine
from archive import CRS, NORTH, SIDE, WEST, pixel_box, stored, write_raster, write_shapes
from pyproj import Transformer
from stand_in import BLOBS

from cropcube import cube
from cropcube.cube import CubeError
from cropcube.cube.labelling.presets import PRESETS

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
    stand_in.downloads["/ndownloader/files/25070540"] = content = crop10m[0].read_bytes()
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
