from itertools import pairwise

import numpy as np
import pytest
import rasterio
import tifffile
from affine import Affine
from odc.geo.geobox import GeoBox
from scipy import stats

from cropcube.cube.geo.cog import Contents, write_cog
from cropcube.cube.geo.window import Window

CLASSES = [("水稻 <&>", "#2b83ba"), ("maize", "#f2b134"), ("other", "#c9c9c9")]
KINDS = {
    "classes": Contents(["class"], classes=CLASSES, tags={"MADE": '{"by": "é"}'}),
    "many classes": Contents(["change"], "uint16", 65535, classes=CLASSES),
    "percent": Contents(["a", "b", "c", "d"], units=["percent"] * 4),
    "picture": Contents(["red", "green", "blue"], rgb=True),
    "floats": Contents(["NDVI", "VV"], "float32", np.nan),
    "one float": Contents(["NDVI"], "float32", np.nan),
}


def written(path, contents, shape, tiles=None, crs="EPSG:32651"):
    random = np.random.default_rng(0)
    size = (len(contents.bands), *shape)
    pixels = random.integers(0, 3 if contents.classes else 100, size).astype(contents.dtype)
    pixels[:, random.random(shape) < 0.2] = contents.nodata
    grid = GeoBox(shape, Affine(10, 0, 6e5, 0, -10, 49e5), crs)
    tiles = tiles or Window.whole(shape).tiles(768)
    write_cog(path, grid, contents, tiles, lambda tile: pixels[:, *tile.slices])
    return pixels, grid


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (40, 531)])
def test_gdal_reads_what_was_written(tmp_path, caplog, kind, shape):
    contents = KINDS[kind]
    pixels, grid = written(tmp_path / "a.tif", contents, shape, crs="ESRI:102025")
    with rasterio.open(tmp_path / "a.tif") as file:
        np.testing.assert_array_equal(file.read(), pixels)
        np.testing.assert_equal(file.nodata, contents.nodata)
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        assert (file.transform, file.crs) == (
            grid.transform,
            rasterio.CRS.from_string("ESRI:102025"),
        )
        assert list(file.descriptions) == contents.bands
        assert file.tags().items() >= contents.tags.items()
        if contents.classes:
            assert file.tags(1)["CLASS_0"] == "水稻 <&>"
            assert file.colormap(1)[0] == (43, 131, 186, 255)
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]
    assert not caplog.records


@pytest.mark.parametrize("kind", ["classes", "floats"])
def test_each_overview_summarises_the_one_before(tmp_path, kind):
    path = tmp_path / "a.tif"
    written(path, KINDS[kind], (32, 8448))
    levels = []
    for level in [None, *range(5)]:
        with rasterio.open(path, overview_level=level) as file:
            levels.append(file.read(1, masked=True).astype(float))
    for fine, coarse in pairwise(levels[2:]):
        fours = fine.reshape(len(coarse), 2, -1, 2).transpose(0, 2, 1, 3).reshape(-1, 4)
        if kind == "floats":
            np.testing.assert_allclose(coarse.ravel(), fours.mean(1), rtol=1e-5)
        else:
            votes = (fours == coarse.reshape(-1, 1)).sum(1)
            np.testing.assert_array_equal(votes, stats.mode(fours.filled(np.nan), 1, "omit").count)
    with tifffile.TiffFile(path) as tiff:
        first_block = tiff.pages[-1].dataoffsets[0]
        for page in tiff.pages:
            assert max(tag.valueoffset for tag in page.tags) < first_block <= page.dataoffsets[0]


def test_pixels_in_no_tile_are_nodata_and_take_no_space(tmp_path):
    pixels, _ = written(
        tmp_path / "a.tif", KINDS["classes"], (600, 2600), [Window(0, 2040, 9, 2060)]
    )
    with rasterio.open(tmp_path / "a.tif") as file:
        found = file.read(1)
    np.testing.assert_array_equal(found[:9, 2040:2060], pixels[0, :9, 2040:2060])
    assert (found != 255).sum() <= 180 and (tmp_path / "a.tif").stat().st_size < 15_000
