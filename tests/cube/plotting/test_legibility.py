"""Pictures of large legends, other scripts, and cubes of other periods and bands."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import font_manager

from cropcube import cube
from cropcube.cube.legend import Legend, rgb
from cropcube.cube.plotting import drawing, fonts

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(scope="module")
def ds(unusual_cube):
    return cube.open(unusual_cube)


def assert_readable(figure):
    """Panels and keys lie within the figure and apart, and no panel is a thumbnail."""
    figure.draw_without_rendering()
    boxes = [each.get_tightbbox() for each in (*figure.axes, *figure.legends)]
    for box in boxes:
        assert all(figure.bbox.padded(1).contains(*corner) for corner in box.corners())
    assert not any(one.padded(-1).overlaps(other) for one, other in combinations(boxes, 2))
    assert min(axes.bbox.height for axes in figure.axes) > 2 * figure.dpi


def names_in_keys(figure):
    texts = [text.get_text() for key in figure.legends for text in key.get_texts()]
    return ["".join(text.split()) for text in texts]


@pytest.mark.parametrize("picture", ["labels", "prediction", "trajectories"])
def test_a_hundred_long_names_fit_under_whole_panels(ds, picture, tmp_path):
    arguments = []
    if picture == "prediction":
        arguments = [ds.crop.export("labels_all", tmp_path / f"{'a-long-name-' * 9}.tif")]
    figure = getattr(ds.crop, picture)(*arguments)
    assert_readable(figure)
    for name, shown in zip(ds["labels_all"].classes, names_in_keys(figure)[:100], strict=True):
        assert shown.startswith(name.replace(" ", ""))


def test_panels_with_the_same_classes_share_a_key():
    figure, panels = drawing.panels("Map", "Reference", "Errors")
    crops = Legend(tuple(f"dbl crop winwht/soybeans {k}" for k in range(16)))
    for panel, legend in zip(panels, (crops, crops, Legend(("agrees", "differs"))), strict=True):
        drawing.draw_classes(panel, np.eye(9, dtype=np.uint8), legend)
    assert_readable(figure)
    assert [len(key.get_texts()) for key in figure.legends] == [16, 2]


def test_chinese_names_get_an_installed_font(ds):
    if not any("CJK" in path for path in font_manager.findSystemFonts()):
        pytest.skip("No CJK font is installed")
    figure = ds.crop.labels("chinese")
    assert_readable(figure)
    family = figure.legends[0].get_texts()[0].get_fontfamily()[-1]
    font = font_manager.get_font(
        font_manager.findfont(font_manager.FontProperties(family=[family]))
    )
    assert all(font.get_char_index(ord(character)) for character in "水稻玉米大豆")


def test_a_missing_font_is_named_once(monkeypatch, capsys):
    monkeypatch.setattr(fonts, "_installed_families", list)
    figure, _ = drawing.panels("高粱")
    figure.draw_without_rendering()
    figure.draw_without_rendering()
    assert capsys.readouterr().err.count("fonts-noto-cjk") == 1


@given(st.integers(1, 254))
def test_colours_differ_and_more_classes_change_none(count):
    names = ("corn", "maize", *map(str, range(252)))
    colours = Legend(names[:count]).colours
    assert colours == Legend(names).colours[:count]
    points = np.array([rgb(colour) for colour in (*colours, "#ffffff")])
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    assert distances[np.triu_indices(len(points), 1)].min() > 15


def test_small_legends_keep_the_colours_of_saved_maps():
    colours = Legend(("wheat", "maize", "beet", "other")).colours
    assert colours == ("#d1495b", "#f2b134", "#7b5ea7", "#c9c9c9")


@pytest.mark.parametrize(
    ("months", "days"),
    [
        (6, ["2019-06-01", "2019-06-11", "2019-06-21"]),
        ("2018-07", ["2018-07-01", "2018-07-11", "2018-07-21"]),
        (["2019-07-31", np.datetime64("2018-07-11")], ["2018-07-11", "2019-07-21"]),
        ("july", [f"{year}-07-{tens}1" for year in (2018, 2019) for tens in range(3)]),
    ],
)
def test_months_and_days_choose_short_periods(ds, months, days):
    assert [axes.get_title() for axes in ds.crop.index("B8A", months).axes[:-1]] == days


def test_a_cube_offers_what_its_bands_allow(ds):
    assert ds.crop.layers[:8] == ["B03", "B04", "B08", "B8A", "NDVI", "GCVI", "GNDVI", "gaps"]
    with pytest.raises(cube.CubeError, match="needs the bands B04, B03, B02"):
        ds.crop.true_colour()
    with pytest.raises(cube.CubeError, match="no Sentinel-1"):
        ds.crop.gaps(sensor="s1")
    near_infrared, green = (ds["optical"].sel(band=band).values for band in ("B08", "B03"))
    expected = (near_infrared - green) / (near_infrared + green)
    scale = ds.crop.index("gndvi", 6).axes[-1].get_ylim()
    assert scale == pytest.approx(np.nanpercentile(expected, (2, 98)), abs=1e-3)
    (line,) = ds.crop.history(channels="GNDVI").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), np.nanmedian(expected, (1, 2)), atol=1e-4)
