import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
from archive import pixel_box, write_raster, write_shapes
from class_maps import write_map
from rasterio.vrt import WarpedVRT

from cropcube import evaluation
from cropcube.cube import CubeError

CROPS = ("rice", "maize", "soybean")


def fields(seed, classes=3):
    return np.random.default_rng(seed).integers(classes, size=(20, 20)).repeat(6, 0).repeat(6, 1)


def cross_tabulated(earlier, later):
    """In hectares, for 10 m pixels."""
    return pd.crosstab(np.take(CROPS, earlier.ravel()), np.take(CROPS, later.ravel())) / 100


def assert_hectares(found, expected, tolerance=1e-3):
    found = pd.DataFrame.from_dict(found, orient="index").loc[expected.index, expected.columns]
    np.testing.assert_allclose(found, expected, rtol=tolerance)


@pytest.fixture
def maps(tmp_path):
    """The later legend is in another order, and its last rows are unmapped."""
    later = 2 - fields(1)
    later[100:] = 255
    earlier_path = write_map(tmp_path / "earlier.tif", fields(0), CROPS)
    return earlier_path, write_map(tmp_path / "later.tif", later, CROPS[::-1])


def test_classes_match_by_name_in_every_zone(maps, tmp_path):
    zones = write_shapes(tmp_path / "zones.gpkg", [pixel_box(0, 0, 120, 50)], name=["west"])
    change = evaluation.change(*maps, zones=zones, out=tmp_path / "change.gpkg")
    earlier = fields(0)[:100]
    later = fields(1)[:100]
    assert_hectares(change.hectares, cross_tabulated(earlier, later))
    assert_hectares(change.zones["west"], cross_tabulated(earlier[:, :50], later[:, :50]))
    assert change.changed_hectares == pytest.approx((earlier != later).sum() / 100, rel=1e-3)
    assert change.unmatched_hectares == pytest.approx({"earlier": 24, "later": 0}, rel=1e-3)
    assert "24.0 ha are on the earlier map only" in str(change)
    written = geopandas.read_file(tmp_path / "change.gpkg")
    assert written.hectares.sum() == pytest.approx(50, rel=1e-3)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_the_table_has_a_row_for_each_pair(maps, tmp_path, suffix):
    change = evaluation.change(*maps, out=(out := tmp_path / f"change.{suffix}"))
    rows = (pd.read_csv if suffix == "csv" else pd.read_excel)(out)
    assert_hectares(change.hectares, rows.pivot(index="from", columns="to", values="hectares"))


@pytest.mark.parametrize(("crs", "swapped"), [("EPSG:4326", False), ("EPSG:32652", True)])
def test_grids_may_differ(maps, tmp_path, crs, swapped):
    with rasterio.open(maps[1]) as file:
        bounds = rasterio.warp.transform_bounds(file.crs, crs, *file.bounds)
        transform = rasterio.transform.from_bounds(*bounds, 400, 400)
        with WarpedVRT(file, crs=crs, transform=transform, width=400, height=400) as warped:
            finer = write_map(tmp_path / "finer.tif", warped.read(1), CROPS[::-1], transform, crs)
    expected = cross_tabulated(fields(0)[:100], fields(1)[:100])
    change = evaluation.change(*((finer, maps[0]) if swapped else (maps[0], finer)))
    assert change.grid == ("earlier" if swapped else "later")
    assert_hectares(change.hectares, expected.T if swapped else expected, 0.02)


@pytest.mark.parametrize("classes", [3, 40])
def test_the_raster_names_each_pair(tmp_path, classes):
    names = np.array([f"crop {number}" for number in range(classes)])
    paths = [write_map(tmp_path / f"{seed}.tif", fields(seed, classes), names) for seed in (0, 1)]
    evaluation.change(*paths, out=tmp_path / "change.tif")
    with rasterio.open(tmp_path / "change.tif") as file:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
        tags = file.tags(1)
        found = [tags[f"CLASS_{value}"] for value in file.read(1).ravel()]
    pairs = zip(*(names[fields(seed, classes).ravel()] for seed in (0, 1)), strict=True)
    assert found == [f"{earlier} to {later}" for earlier, later in pairs]


def test_names_that_differ_are_pointed_out_and_can_be_matched(maps, tmp_path):
    renamed = write_map(tmp_path / "corn.tif", fields(0), ("rice", "corn", "soybean"))
    assert "Only the later map has corn" in str(evaluation.change(maps[0], renamed))
    assert evaluation.change(maps[0], renamed, later_codes="corn=maize").changed_hectares == 0


def test_what_cannot_be_compared_is_refused(maps, tmp_path):
    numbers = write_raster(tmp_path / "numbers.tif", np.uint8(fields(0)))
    with pytest.raises(CubeError, match="share no class name"):
        evaluation.change(maps[0], numbers)
    with rasterio.open(maps[1], "r+") as file:
        file.crs = "EPSG:32650"
    with pytest.raises(CubeError, match="do not overlap"):
        evaluation.change(*maps)
    with pytest.raises(CubeError, match="also an input"):
        evaluation.change(*maps, out=maps[1], overwrite=True)
