import base64
import io
import re
import shutil
import sys

import numpy as np
import pytest
from PIL import Image
from pyproj import Transformer

from cropcube import cube

pytest.importorskip("ipyleaflet")


def controls(leaflet):
    return next(each.widget.children for each in leaflet.controls if hasattr(each, "widget"))


def picture(leaflet):
    (overlay,) = leaflet.layers
    content = base64.b64decode(overlay.url.removeprefix("data:image/png;base64,"))
    return np.asarray(Image.open(io.BytesIO(content)))


def move(leaflet, zoom, south, west, north, east):
    """What the browser sends after a pan or a zoom."""
    leaflet.set_state({"zoom": zoom, "south": south, "west": west, "north": north, "east": east})


def test_zooming_in_shows_each_pixel_at_its_place_and_the_slider_changes_month(noise_cube):
    ds = cube.open(noise_cube)
    leaflet = ds.crop.explore("NDVI")
    latitude, longitude = leaflet.center
    move(leaflet, 16, latitude, longitude, latitude + 0.003, longitude + 0.004)
    (south, west), (north, east) = leaflet.layers[0].bounds
    assert (south, east) == pytest.approx((latitude, longitude + 0.004), abs=3e-5)

    (left, right), (bottom, top) = Transformer.from_crs(4326, 3857).transform(
        [south, north], [west, east]
    )
    down, across = ((np.arange(size) + 0.5) / size for size in picture(leaflet).shape[:2])
    centres = np.meshgrid(left + across * (right - left), top + down * (bottom - top))
    x, y = Transformer.from_crs(3857, 32651).transform(*centres)
    rows, columns = ((4_900_000 - y) // 10).astype(int), ((x - 700_000) // 10).astype(int)
    for month in ("2019-06", "2019-07"):
        controls(leaflet)[1].value = month
        seen = ds["optical_count"].sel(time=f"{month}-01").values[rows, columns] > 0
        assert np.mean((picture(leaflet)[..., 3] > 0) == seen) > 0.999


@pytest.mark.parametrize("place", [(1, -90, -500, 90, 500), (18, -30, -60, -29.999, -59.999)])
def test_the_whole_world_and_far_places_cost_nothing(noise_cube, place):
    move(leaflet := cube.open(noise_cube).crop.explore(), *place)
    assert max(picture(leaflet).shape[:2]) <= 2


def test_maps_of_one_file_name_are_layers_of_their_own(unusual_cube, tmp_path):
    ds = cube.open(unusual_cube)
    paths = [ds.crop.export(f"labels_{n}", tmp_path / n / "map.tif") for n in ("all", "fewer")]
    shutil.copy(paths[0], tmp_path / "all" / "map.quality.tif")
    titles = [title for title, _ in controls(ds.crop.explore(paths))[0].options]
    assert titles[:3] == ["all/map.tif", "fewer/map.tif", "all/map.quality.tif"]


def test_a_class_has_one_colour_of_its_own_in_every_layer(unusual_cube, tmp_path):
    ds = cube.open(unusual_cube)
    leaflet = ds.crop.explore(ds.crop.export("labels_fewer", tmp_path / "map.tif"))
    choice, _, key, _ = controls(leaflet)
    pairs = set()
    for title in ("map.tif", "Labels 'all'", "Labels 'fewer'", "Labels 'chinese'"):
        choice.label = title
        pairs.update(re.findall(r'background:(#\w{6})"></span> ([^<]+)', key.value))
    assert len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}) == 104


def test_the_slider_has_every_period_and_every_layer_draws(unusual_cube):
    leaflet = cube.open(unusual_cube).crop.explore()
    choice, slider, _, _ = controls(leaflet)
    assert slider.options[2:5] == ("2018-07-21", "2019-06-01", "2019-06-11")
    slider.value = "2019-06-11"
    for title, _ in choice.options:
        choice.label = title
        assert picture(leaflet)[..., 3].any()


def test_class_names_stay_text(noise_cube):
    key = controls(cube.open(noise_cube).crop.explore("labels_b"))[2].value
    assert "&lt;b&gt;=1+1&lt;/b&gt;" in key and "<b>" not in key


def test_a_missing_library_names_the_extra(noise_cube, monkeypatch):
    monkeypatch.setitem(sys.modules, "ipyleaflet", None)
    with pytest.raises(cube.CubeError, match=r"ipyleaflet.*\[notebook\]"):
        cube.open(noise_cube).crop.explore()
