import subprocess
import sys
from datetime import date

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from matplotlib.colors import to_rgb
from pyproj import Transformer

from cropcube import cube
from cropcube.cube.plotting import pictures
from cropcube.cube.store.shards import ShardedArray


@pytest.fixture(scope="module")
def ds(noise_cube):
    return cube.open(noise_cube)


def images(figure):
    return [np.asarray(axes.images[0].get_array()) for axes in figure.axes if axes.images]


def key_of(figure):
    """Each name in the legends, with its colour."""
    keys = [*figure.legends, *filter(None, (axes.get_legend() for axes in figure.axes))]
    return {
        text.get_text().strip(): np.rint(255 * np.array(to_rgb(patch.get_facecolor())))
        for key in keys
        for text, patch in zip(key.get_texts(), key.get_patches(), strict=True)
    }


def shown_as(image, colour):
    return (image == [*colour, 255]).all(-1)


def names_of(labels):
    return np.array([*labels.attrs["classes"], ""])[labels.values.clip(max=3)]


def test_a_selection_is_drawn_where_it_lies_and_in_order_of_time(ds):
    part = ds.sel(x=slice(701_000, 703_000), y=slice(4_898_000, 4_897_000))
    figure = part.crop.true_colour()
    assert [axes.get_title() for axes in figure.axes] == ["2019-06", "2019-07"]
    assert figure.axes[0].images[0].get_extent() == [701_000, 703_000, 4_897_000, 4_898_000]
    expected = part["optical"].sel(band=["B04", "B03", "B02"]).transpose(..., "band").values
    for image, month in zip(images(figure), expected, strict=True):
        seen = ~np.isnan(month[..., 0])
        assert np.array_equal(image[..., 3] > 0, seen)
        assert np.abs(image[seen, :3] - (month[seen] / 0.2).clip(max=1) * 255).max() <= 1


@pytest.mark.parametrize(
    "month",
    [7, "July", "2019-07", [7], date(2019, 7, 1), lambda ds: ds.time[1], lambda ds: ds.time[1:]],
)
def test_a_month_may_be_named_or_selected(ds, month):
    small = ds.isel(x=slice(20), y=slice(20))
    month = month(ds) if callable(month) else month
    (selected,) = images(small.sel(time="2019-07-01").crop.false_colour())
    assert np.array_equal(images(small.crop.false_colour(month)), [selected])


def test_a_large_view_reads_only_overviews(ds, monkeypatch):
    read, arrays = ShardedArray.read, set()
    monkeypatch.setattr(pictures, "SIDE", 100)
    monkeypatch.setattr(
        ShardedArray, "read", lambda self, *a: (arrays.add(self.layout.folder), read(self, *a))[1]
    )
    figure = ds.isel(x=slice(3, None)).crop.gaps(6)
    # A few pixels of `optical` show that the selection is the cube's own.
    assert arrays - {"optical"} == {"overviews/8/optical_count"}
    unseen = ds["optical_count"][0, ::8, 8::8].values == 0
    assert np.array_equal(
        shown_as(images(figure)[0], key_of(figure)["no usable acquisition"]), unseen
    )
    assert figure.axes[0].get_title() == f"2019-06: {unseen.mean():.1%} unseen"


def test_an_index_has_its_scale_and_units(ds):
    figure = ds.isel(x=slice(20), y=slice(20)).crop.index("vh", 6, limits=(-30, 0))
    assert (figure.axes[-1].get_ylabel(), figure.axes[-1].get_ylim()) == ("VH (dB)", (-30, 0))


def test_labels_share_one_legend_and_odd_names_stay_text(ds):
    figure = ds.crop.labels()
    assert list(key_of(figure)) == ["rice", "maize", "other", "<b>=1+1</b>", r"_$\frac$"]
    for image, source in zip(images(figure), ("labels_a", "labels_b"), strict=True):
        for name, colour in key_of(figure).items():
            assert np.array_equal(shown_as(image, colour), names_of(ds[source]) == name)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_conflicts_match_classes_by_name(ds):
    figure, a, b = ds.crop.conflicts("b,a"), names_of(ds["labels_a"]), names_of(ds["labels_b"])
    conflict = (a != "") & (b != "") & (a != b)
    assert np.array_equal(shown_as(images(figure)[0], key_of(figure)["conflict, b wins"]), conflict)
    assert f"{conflict.sum() / ((a != '') | (b != '')).sum():.1%}" in figure.axes[0].get_title()


def test_a_prediction_on_another_extent_and_legend_is_compared_by_name(ds, tmp_path):
    path = ds.isel(x=slice(100, 400)).crop.export("labels_b", tmp_path / "map.tif")
    figure, a, b = ds.crop.prediction(path), names_of(ds["labels_a"]), names_of(ds["labels_b"])
    b[:, :100] = b[:, 400:] = ""
    _, predicted, differences = images(figure)
    assert np.array_equal(shown_as(predicted, key_of(figure)["maize"]), b == "maize")
    differs = (a != "") & (b != "") & (a != b)
    assert np.array_equal(shown_as(differences, key_of(figure)["differs"]), differs)


def test_a_prediction_that_no_label_overlaps_says_so(ds, tmp_path):
    path = ds.isel(x=slice(100)).crop.export("labels_a", tmp_path / "map.tif")
    figure = ds.isel(x=slice(200, 300)).crop.prediction(path)
    titles = [axes.get_title().replace("\n", " ") for axes in figure.axes]
    assert titles[1:] == [
        "map.tif: no pixel here",
        "No label overlaps the map, so nothing is compared",
    ]


def test_a_prediction_comes_with_its_quality(ds, tmp_path):
    part = ds.isel(x=slice(50), y=slice(40))
    path = part.crop.export("labels_a", tmp_path / "map.tif")
    codes = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 255]), (40, 50))
    with rasterio.open(path) as source:
        profile = source.profile
    with rasterio.open(tmp_path / "map.quality.tif", "w", **profile) as file:
        file.write(codes, 1)
    figure = part.crop.prediction([path])
    for code, name in enumerate(["good", "few observations", "unlike anything in training"]):
        assert np.array_equal(shown_as(images(figure)[-1], key_of(figure)[name]), codes == code)
    assert f"{np.mean(codes[codes < 255] > 0):.1%}" in figure.axes[-1].get_title()
    assert len(part.crop.prediction(path, quality=False).axes) == 3


def test_a_large_prediction_is_drawn_from_its_overviews_and_not_compared(ds, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "SIDE", 100)
    figure = ds.crop.prediction(ds.crop.export("labels_a", tmp_path / "map.tif"))
    assert [image.shape for image in images(figure)] == [(88, 76, 4)] * 2


def test_trajectories_are_class_medians(ds):
    part = ds.isel(x=slice(90), y=slice(70))
    (axes,) = part.crop.trajectories("NDVI", labels="b").axes
    ndvi, labels = part["features"].sel(channel="NDVI").values, part["labels_b"].values
    expected = [np.nanmedian(ndvi[:, labels == k], axis=1) for k in range(3)]
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines], expected, atol=1e-6)


def test_the_history_of_a_pixel_and_of_a_field(ds):
    def drawn(dataset, *place):
        return dataset.crop.history(*place, channels="VV").axes[0].lines[0].get_ydata()

    pixel = ds.isel(y=301, x=263)
    place = Transformer.from_crs(32651, 4326, always_xy=True).transform(702_638, 4_896_982)
    for values in (drawn(pixel), drawn(ds, place)):
        np.testing.assert_allclose(values, pixel["sar"][:, 0])
    field = geopandas.GeoSeries([shapely.box(702_500, 4_897_000, 702_700, 4_897_100)], crs=32651)
    expected = ds["sar"][:, 0, 290:300, 250:270].compute().median(["y", "x"])
    np.testing.assert_allclose(drawn(ds, field), expected, rtol=1e-6)


def test_the_history_of_mixed_fields_gives_their_shares(ds):
    part = ds.isel(x=slice(30), y=slice(20))
    names, counts = np.unique(names_of(part["labels_a"]), return_counts=True)
    _, line, _ = part.crop.history().get_suptitle().splitlines()
    expected = {
        f"{name or 'no label'} ({n / 600:.0%})" for name, n in zip(names, counts, strict=True)
    }
    assert set(line.removeprefix("a: ").split(", ")) == expected


def test_lists_and_arrays_serve_as_arguments(ds):
    part = ds.isel(x=slice(30), y=slice(20))
    figure = part.crop.index(np.array(["NDVI"]), np.array([6, 7]), np.array([0, 0.5]))
    assert (len(images(figure)), figure.axes[-1].get_ylim()) == (2, (0, 0.5))
    assert len(images(part.crop.labels(np.array(["b", "a"])))) == 2
    assert len(images(part.crop.show(["labels_a"]))) == 1
    figure = part.crop.trajectories(np.array(["VV", "VH"]), classes=np.array(["Rice"]))
    assert [len(axes.lines) for axes in figure.axes] == [1, 1]
    to_degrees = Transformer.from_crs(32651, 4326, always_xy=True).transform
    points = np.column_stack(to_degrees([700_055, 700_155], [4_899_955, 4_899_955]))
    assert part.crop.history(points[0]).get_suptitle().startswith("One pixel")
    for place in (points, points.tolist(), list(shapely.points(points))):
        assert "of 2 pixels" in part.crop.history(place).get_suptitle()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.crop.index("NVDI"), "Did you mean 'NDVI'"),
        (lambda ds: ds.crop.true_colour(9), "only 2019-06, 2019-07"),
        (
            lambda ds: ds.crop.true_colour("2020-07"),
            "The cube has no one season of the months 2020",
        ),
        (lambda ds: ds.isel(time=0).crop.true_colour(7), "The selection has no month 7"),
        (lambda ds: ds.crop.index("SAVI"), "Unknown channel.*B02.*VV_over_VH.$"),
        (lambda ds: ds.crop.history((44.2, 125.53)), r"swapped.*\(125.53, 44.2\)"),
        (lambda ds: ds.crop.index(["NDVI", "EVI"]), "one channel at a time"),
        (lambda ds: ds.crop.index(limits=[0, 1, 2]), r"\(low, high\)"),
        (lambda ds: ds.crop.history("Changchun"), r"Give \(longitude, latitude\)"),
        (lambda ds: ds.crop.trajectories(classes="mais"), "Did you mean 'maize'"),
        (lambda ds: ds.crop.show("optical"), "many bands"),
        (lambda ds: ds.crop.labels("c"), "Unknown label source"),
        (lambda ds: ds.crop.conflicts("a"), 'two label sources.*Name several, as in "a,b"'),
        (lambda ds: ds.crop.prediction("absent.tif"), "no file"),
        (lambda ds: ds.crop.history((10.0, 50.0)), r"no pixel.*125\.5\d+ to 125\.5.*44\.1"),
        (lambda ds: ds.crop.history((702_000, 4_897_000)), "not in degrees"),
        (lambda ds: ds.sel(y=slice(4_897_000, 4_898_000)).crop.gaps(), "north to south"),
        (lambda ds: ds.isel(x=[1, 2, 9]).crop.gaps(), "evenly spaced"),
        (lambda ds: ds.where(ds["labels_a"] == 1).crop.index(), "computed values"),
    ],
)
def test_a_mistake_gets_its_remedy(ds, call, message):
    with pytest.raises(cube.CubeError, match=message):
        call(ds)


def test_importing_the_package_loads_no_notebook_library():
    heavy = "{'xarray', 'matplotlib', 'ipyleaflet', 'stackstac'}"
    script = f"import sys, cropcube.cube; sys.exit(str({heavy} & sys.modules.keys() or '') or 0)"
    subprocess.run([sys.executable, "-c", script], check=True)
