import math

import pytest
import shapely

from cropcube.cube.geo.date_line import cut_at_date_line, search_boxes
from cropcube.cube.geo.grid import (
    grid_for,
    ground_pixel_size,
    in_lon_lat,
    in_pixels,
    nominal_resolution,
)

FARM = shapely.box(124.0, 44.0, 124.1, 44.1)
TAVEUNI = shapely.box(179.95, -16.9, 180.15, -16.8)


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:3857"])
def test_a_grid_has_the_resolution_asked_for(crs):
    fine = grid_for(FARM, crs)
    coarse = grid_for(FARM, crs, 20)
    assert coarse.transform.a == 2 * fine.transform.a
    assert abs(fine.width - 2 * coarse.width) <= 2
    assert (nominal_resolution(fine), nominal_resolution(coarse)) == (10, 20)


def test_ground_pixel_size():
    shrunk = 10 * math.cos(math.radians(44.05))
    assert ground_pixel_size(grid_for(FARM)) == pytest.approx((10, 10), abs=0.01)
    assert ground_pixel_size(grid_for(FARM, "EPSG:3857")) == pytest.approx((shrunk,) * 2, abs=0.03)
    assert ground_pixel_size(grid_for(FARM, "EPSG:4326")) == pytest.approx((shrunk, 10), abs=0.03)


def test_a_region_across_the_date_line_has_a_small_grid_and_two_search_boxes():
    outline = cut_at_date_line(TAVEUNI)
    assert outline.bounds == (-180, -16.9, 180, -16.8)
    grid = grid_for(outline)
    assert str(grid.crs) == "EPSG:32701"
    assert 2100 < grid.width < 2200
    ground = in_lon_lat(in_pixels(outline, "EPSG:4326", grid), grid)
    assert ground.symmetric_difference(outline).area < 1e-8
    east, west = search_boxes(ground)
    assert east == pytest.approx((179.95, -16.9, 180, -16.8))
    assert west == pytest.approx((-180, -16.9, -179.85, -16.8))
    assert search_boxes(FARM) == [FARM.bounds]
