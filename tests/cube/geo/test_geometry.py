import numpy as np
import shapely
from affine import Affine
from archive import pixel_box, write_shapes
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from cropcube.cube.geo.grid import grid_for, in_pixels, outside, tiles_touching
from cropcube.cube.geo.region import find_region
from cropcube.cube.geo.warp import Lattice, Warp
from cropcube.cube.geo.window import Window

windows = st.builds(
    lambda top, left, height, width: Window(top, left, top + height, left + width),
    *[st.integers(-300, 300)] * 2,
    *[st.integers(1, 200)] * 2,
)
TARGET = Lattice("EPSG:32651", Affine(10, 0, 740_000, 0, -10, 4_880_000))
sources = st.sampled_from(
    [
        Lattice("EPSG:32651", Affine(20, 0, 0, 0, -20, 0)),
        Lattice("EPSG:32651", Affine(30, 0, 12, 0, -30, 7)),
        Lattice("EPSG:32652", Affine(10, 0, 0, 0, -10, 0)),
        Lattice("EPSG:4326", Affine(8.983e-5, 0, 0, 0, -8.983e-5, 0)),
    ]
)


def source_pixels(warp):
    rows, columns = np.indices(warp.source_window.shape)
    return np.array([warp(rows) + warp.source_window.top, warp(columns) + warp.source_window.left])


@given(windows, st.integers(5, 100))
def test_tiles_cover_a_window_once(window, side):
    covered = np.zeros(window.shape, int)
    for tile in window.tiles(side):
        covered[tile.within(window)] += 1
        assert tile.top // side == (tile.bottom - 1) // side
    assert (covered == 1).all()


@given(windows, windows)
def test_a_window_without_another(window, hole):
    covered = np.zeros(window.shape, int)
    for part in [*window.without(hole), *(window & hole).tiles(1000)]:
        covered[part.within(window)] += 1
    assert (covered == 1).all()


@given(sources, windows)
def test_a_warp_picks_the_pixel_that_pyproj_does(source, window):
    rows, columns = np.mgrid[window.slices] + 0.5
    to_source = Transformer.from_crs(TARGET.crs, source.crs, always_xy=True).transform
    x, y = ~source.transform @ to_source(*(TARGET.transform @ (columns, rows)))
    offsets = np.array([y, x]) - source_pixels(Warp(source, TARGET, window))
    assert offsets.min() > -0.002 and offsets.max() < 1.002


@given(sources, windows, st.integers(40, 150))
def test_a_warp_does_not_depend_on_the_tiling(source, window, side):
    whole = source_pixels(Warp(source, TARGET, window))
    for tile in window.tiles(side):
        part = source_pixels(Warp(source, TARGET, tile))
        np.testing.assert_array_equal(part, whole[:, *tile.within(window)])


@given(sources, windows, windows)
def test_a_warp_knows_what_a_source_window_reaches(source, window, held):
    warp = Warp(source, TARGET, window)
    held = held.shifted(warp.source_window.top, warp.source_window.left)
    rows, columns = source_pixels(warp)
    inside = (rows >= held.top) & (rows < held.bottom)
    inside &= (columns >= held.left) & (columns < held.right)
    if (reached := warp.reached(held)).pixels:
        inside[reached.within(window)] = False
    assert not inside.any()


@given(st.floats(-179, 178), st.floats(-70, 70), st.floats(0.002, 0.9))
def test_the_default_grid_is_utm_on_multiples_of_ten_metres(west, south, size):
    region = shapely.box(west, south, west + size, south + size)
    grid = grid_for(region)
    assert grid.crs.proj.area_of_use.west <= region.centroid.x <= grid.crs.proj.area_of_use.east
    assert (grid.transform.a, grid.transform.c % 10, grid.transform.f % 10) == (10, 0, 0)
    bounds = in_pixels(region, "EPSG:4326", grid).bounds
    np.testing.assert_allclose(bounds, (0, 0, grid.width, grid.height), atol=0.501)


@given(st.lists(st.tuples(st.floats(0, 90), st.floats(0, 70)), min_size=3, max_size=6))
def test_every_pixel_of_a_region_is_in_a_tile(corners):
    outline = shapely.MultiPoint(corners).convex_hull.buffer(1.234)
    inside = np.zeros((70, 90), bool)
    for tile in tiles_touching(outline, inside.shape, 16):
        beyond = outside(outline, tile)
        inside[tile.slices] = True if beyond is None else ~beyond
    rows, columns = np.indices(inside.shape) + 0.5
    np.testing.assert_array_equal(inside, shapely.contains_xy(outline, columns, rows))


def test_a_region_file_keeps_its_straight_edges(tmp_path):
    region = find_region(write_shapes(tmp_path / "a.gpkg", [pixel_box(0, 0, 9000, 8000)]))
    assert grid_for(region.outline, "EPSG:32651").shape.yx == (9000, 8000)
