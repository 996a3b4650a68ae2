import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from affine import Affine
from archive import pixel_box, write_raster, write_shapes
from class_maps import write_map, write_quality
from hypothesis import given, settings
from hypothesis import strategies as st
from pyproj import Geod, Transformer
from rasterio.features import geometry_mask

from cropcube import evaluation
from cropcube.cube import CubeError
from cropcube.cube.geo.window import Window
from cropcube.evaluation.areas.design import Strata
from cropcube.evaluation.areas.estimators import StratifiedSample
from cropcube.evaluation.areas.sample import draw
from cropcube.evaluation.class_map import ClassMap
from cropcube.evaluation.row_spans import RunLengthTile
from cropcube.evaluation.zones import Zones, ZoneShapes

CROPS = ("rice", "maize", "soybean")


def mapped_hectares(classes):
    return {name: round(area.mapped_hectares) for name, area in classes.items()}


def test_intervals_cover_the_truth_in_500_samples(land):
    path, mapped, truth = land
    random = np.random.default_rng(1)
    pixels = np.bincount(mapped.ravel())
    sizes = Strata(pixels * 1.0, pixels).allocate(500)
    west = np.bincount(mapped[:, :75].ravel())
    true_areas = np.concatenate([np.bincount(each.ravel()) for each in (truth, truth[:, :75])])
    covered = []
    with ClassMap.open(path) as map:
        for _ in range(500):
            classes, rows, columns = draw(map, pixels[None] * 1.0, pixels[None], sizes, random)
            sample = StratifiedSample(pixels * 1.0, classes, truth[rows, columns])
            parts = [sample.area_within(columns < 75, west, k) for k in range(3)]
            assert sum(part.value for part in parts) == pytest.approx(west.sum())
            estimates = [sample.area(k) for k in range(3)] + parts
            low, high = np.transpose([each.interval for each in estimates])
            covered.append((low < true_areas) & (true_areas < high))
    np.testing.assert_allclose(np.mean(covered, 0)[:3], 0.95, atol=0.025)
    assert np.mean(covered, 0)[3:].min() > 0.94


@pytest.mark.parametrize(
    ("transform", "crs"),
    [
        (Affine(8.983e-5, 0, 125, 0, -8.983e-5, 46), "EPSG:4326"),
        (Affine(0.002, 0, 125, 0, -0.002, 46), "EPSG:4326"),
        (Affine(10, 0, 1_100_000, 0, -10, 4_800_000), "EPSG:32651"),
        (Affine(10, 0, 13_900_000, 0, -10, 5_400_000), "EPSG:3857"),
    ],
)
def test_hectares_are_geodesic(tmp_path, transform, crs):
    classes = np.repeat([0, 1, 255], [900, 1200, 100])[:, None] * np.ones(70, int)
    areas = evaluation.area(write_map(tmp_path / "a.tif", classes, CROPS[:2], transform, crs))
    to_degrees = Transformer.from_crs(crs, 4326, always_xy=True).transform
    for name, top, bottom in (("rice", 0, 900), ("maize", 900, 2100)):
        ring = shapely.get_coordinates(shapely.box(0, top, 70, bottom).segmentize(10))
        area, _ = Geod(ellps="WGS84").polygon_area_perimeter(
            *to_degrees(*transform @ tuple(ring.T))
        )
        assert areas.classes[name].mapped_hectares == pytest.approx(abs(area) / 1e4, rel=1e-4)


def test_adjusted_areas_by_zone(land, labelled, tmp_path):
    path, mapped, truth = land
    halves = [pixel_box(0, 0, 300, 120), pixel_box(0, 120, 300, 300)]
    zones = write_shapes(tmp_path / "zones.gpkg", halves, code=[1, 1], name=["west", "east"])
    labelled.to_csv(tmp_path / "points.csv", index=False)
    areas = evaluation.area(path, zones=zones, reference=tmp_path / "points.csv")
    for found, part in ((areas.classes, np.s_[:]), (areas.zones["west"], np.s_[:, :120])):
        rice = found["rice"]
        assert rice.mapped_hectares == pytest.approx((mapped[part] == 0).sum() / 100, rel=1e-3)
        low, high = rice.adjusted_hectares.interval
        assert low < (truth[part] == 0).sum() / 100 < high
    assert (
        areas.classes["rice"].adjusted_hectares.interval[1] < areas.classes["rice"].mapped_hectares
    )


@given(st.integers(0, 999), st.sampled_from([17, 64]))
@settings(max_examples=12)
def test_zones_hold_the_pixels_that_gdal_gives_them(seed, side):
    """Rings that overlap, share zones and cross the edges of tiles and of the map."""
    random = np.random.default_rng(seed)
    values = random.integers(3, size=(10, 12), dtype=np.uint8).repeat(5, 0).repeat(5, 1)
    centres = shapely.points(random.uniform(-5, 60, (12, 2)))
    radii = random.uniform(0.3, 25, 12)
    rings = shapely.difference(shapely.buffer(centres, radii), shapely.buffer(centres, radii / 3))
    zones = ZoneShapes(rings, np.sort(random.integers(6, size=12)))
    found = np.zeros((6, 3), int)
    for tile in Window.whole(values.shape).tiles(side):
        for spans in zones.near(tile).spans(tile):
            sums = RunLengthTile(values[tile.slices]).sums_within(spans)
            np.add.at(found, (sums.zone, sums.value), sums.pixels)
    for zone in np.unique(zones.zone):
        inside = ~geometry_mask(rings[zones.zone == zone], values.shape, Affine.identity())
        assert found[zone].tolist() == np.bincount(values[inside], minlength=3).tolist()


def test_any_geotiff_of_whole_numbers_is_a_map(tmp_path):
    values = np.repeat(np.int16([500, 211, -1, 30]), [50, 30, 10, 10])[:, None].repeat(100, 1)
    path = write_raster(tmp_path / "map.tif", values, nodata=-1)
    assert mapped_hectares(evaluation.area(path).classes) == {"30": 10, "211": 30, "500": 50}
    named = evaluation.area(path, codes="211=wheat,30=none,*=other")
    assert mapped_hectares(named.classes) == {"wheat": 30, "other": 50}
    with pytest.raises(CubeError, match="does not name: 30, 500"):
        evaluation.area(path, codes="211=wheat")
    with rasterio.open(path, "r+") as file:
        file.write_mask(values != 500)
    assert mapped_hectares(evaluation.area(path).classes) == {"30": 10, "211": 30}
    with pytest.raises(CubeError, match="not a class map"):
        evaluation.area(write_raster(tmp_path / "ndvi.tif", np.float32(values / 1000)))


def test_many_classes_keep_the_order_and_colours_of_the_map(tmp_path):
    names = [f"crop {letter}" for letter in "lkjihgfedcba"]
    path = write_map(tmp_path / "map.tif", np.arange(144).reshape(12, 12) % 12, names)
    with rasterio.open(path, "r+") as file:
        file.write_colormap(1, {value: (value, 0, 255) for value in range(12)})
    assert list(evaluation.area(path).classes) == names
    with ClassMap.open(path) as map:
        assert map.colours[10] == "#0a00ff"


def test_the_hectares_in_doubt_are_stated_by_class(tmp_path):
    classes = np.repeat([0, 1, 255], [40, 40, 20])[:, None].repeat(100, 1)
    path = write_map(tmp_path / "map.tif", classes, CROPS)
    assert evaluation.area(path).quality is None
    write_quality(path, np.repeat([0, 2, 1, 255], [30, 20, 45, 5])[:, None].repeat(100, 1))
    areas = evaluation.area(path)
    assert list(vars(areas.quality).values()) == pytest.approx([45, 20, 15], rel=1e-3)
    assert list(vars(areas.classes["maize"]).values())[:3] == pytest.approx([40, 30, 10], rel=1e-3)
    assert "45.0 ha with few observations, and 20.0 ha unlike" in str(areas)
    write_quality(path, np.zeros((5, 5)))
    with pytest.raises(CubeError, match="another map"):
        evaluation.area(path)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "gpkg"])
def test_areas_as_tables(land, labelled, tmp_path, suffix):
    thirds = [pixel_box(0, left, 300, left + 100) for left in (0, 100, 200)]
    zones = write_shapes(tmp_path / "zones.gpkg", thirds, county=["东", "007", "东"])
    geopandas.read_file(zones).to_crs(4326).to_file(zones)
    labelled.to_csv(tmp_path / "points.csv", index=False)
    options = {"zones": zones, "column": "County", "reference": tmp_path / "points.csv"}
    out = tmp_path / f"areas.{suffix}"
    rice = evaluation.area(land[0], **options, out=out).zones["东"]["rice"]
    if suffix == "gpkg":
        rows = geopandas.read_file(out)
        assert rows.crs == 4326 and list(rows.count_geometries()) == [2, 1]
        row = rows.rename(columns=lambda name: name.removeprefix("rice ")).iloc[0]
    else:
        rows = (pd.read_csv if suffix == "csv" else pd.read_excel)(out)
        row = rows.set_index(["zone", "class"]).loc["东"].loc["rice"]
    assert "007" in list(rows.zone)
    assert row.mapped_hectares == pytest.approx(rice.mapped_hectares)
    assert row.adjusted_hectares_high == pytest.approx(rice.adjusted_hectares.interval[1])
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.area(land[0], **options, out=out)
    for each in ("zones", "reference"):
        with pytest.raises(CubeError, match="also an input"):
            evaluation.area(land[0], **options, out=options[each], overwrite=True)


def test_a_stray_space_makes_no_second_zone(tmp_path):
    shapes = [pixel_box(0, left, 2, left + 2) for left in (0, 2, 4, 6)]
    path = write_shapes(tmp_path / "zones.gpkg", shapes, county=["Lishu", "Lishu ", " ", None])
    assert Zones.read(path, "county").names == ["Lishu", "(no name)"]
