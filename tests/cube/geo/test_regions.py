import json

import geopandas as gpd
import pytest
import shapely
from pyproj import Geod

from cropcube.cube.common.errors import CubeError
from cropcube.cube.common.file_options import FileOptions
from cropcube.cube.geo.grid import grid_for
from cropcube.cube.geo.place_names import standard_name
from cropcube.cube.geo.region import OUTLINES, find_region


@pytest.mark.parametrize(
    ("name", "square_km"),
    [
        ("Jilin", 191e3),
        ("heilongjiang", 453e3),
        ("辽宁省", 146e3),
        ("Inner Mongolia", 1150e3),
        ("Henan Province", 167e3),
        ("山西", 156e3),
        ("陕西", 206e3),
        ("新疆维吾尔自治区", 1640e3),
    ],
)
def test_named_regions_have_their_area(name, square_km):
    area, _ = Geod(ellps="WGS84").geometry_area_perimeter(find_region(name).outline)
    assert abs(area) / 1e6 == pytest.approx(square_km, rel=0.03)


def test_every_outline_has_a_name_and_a_city_is_not_its_province():
    names = [each["properties"]["name"] for each in json.loads(OUTLINES.read_bytes())["features"]]
    assert len(set(names)) == 34
    assert [standard_name(name) for name in names] == names
    assert standard_name("\uff2a\uff49\uff4c\uff49\uff4e") == "jilin"  # In full-width letters.
    with pytest.raises(CubeError, match="Unknown region"):
        find_region("吉林市")


def test_one_place_from_a_file(tmp_path):
    shapes = [shapely.box(4, 50, 5, 51), shapely.box(5, 50, 6, 51)]
    gpd.GeoDataFrame({"NAME_2": ["Gent", "Sint Niklaas"]}, geometry=shapes, crs=4326).to_file(
        tmp_path / "towns.gpkg"
    )
    region = find_region(tmp_path / "towns.gpkg", FileOptions(where="NAME_2 = 'Sint Niklaas'"))
    assert region.outline.equals(shapes[1])
    assert region.name == "towns-Sint-Niklaas"


def test_regions_across_the_date_line(tmp_path):
    jumping = shapely.Polygon([(179.9, -17), (-179.8, -17), (-179.8, -16.9), (179.9, -16.9)])
    gpd.GeoSeries([jumping], crs=4326).to_file(tmp_path / "a.gpkg")
    gpd.GeoSeries([jumping], crs=4326).to_crs(3460).to_file(tmp_path / "b.gpkg")
    typed = ["179.9,-17,-179.8,-16.9", "179.9,-17,180.2,-16.9"]
    for region in (*typed, tmp_path / "a.gpkg", tmp_path / "b.gpkg"):
        outline = find_region(region).outline
        assert outline.area == pytest.approx(0.03, rel=0.01)
        assert str(grid_for(outline).crs) == "EPSG:32701"
    for swapped in ("125,43,124,44", "5,50,-5,52"):
        with pytest.raises(CubeError, match="west before east"):
            find_region(swapped)
