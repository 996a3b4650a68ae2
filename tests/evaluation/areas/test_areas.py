import numpy as np
import pandas as pd
import pytest
import shapely
from affine import Affine
from archive import CRS, pixel_box, write_shapes
from pyproj import Geod, Transformer
from runs import write_map
from scipy import ndimage

from cropcube import evaluation
from cropcube.cube import CubeError
from cropcube.cube.common.runner import Runner
from cropcube.evaluation.areas.estimators import StratifiedSample
from cropcube.evaluation.areas.ground import census
from cropcube.evaluation.areas.sample import allocate, draw
from cropcube.evaluation.class_map import ClassMap

CROPS = ("rice", "maize", "soybean")


@pytest.fixture
def land(tmp_path):
    """A map whose errors favour rice, its classes, and the true ones."""
    random = np.random.default_rng(0)
    noise = ndimage.gaussian_filter(random.normal(size=(300, 300)), 4)
    truth = np.digitize(noise, np.quantile(noise, [0.25, 0.85]))
    mistakes = random.choice(3, truth.shape, p=[0.6, 0.2, 0.2])
    mapped = np.where(random.random(truth.shape) < 0.25, mistakes, truth)
    return write_map(tmp_path / "map.tif", mapped, CROPS), mapped, truth


@pytest.fixture
def labelled(land, tmp_path):
    evaluation.sample(land[0], size=400, out=tmp_path / "drawn.csv")
    points = pd.read_csv(tmp_path / "drawn.csv")
    x, y = Transformer.from_crs(4326, CRS, always_xy=True).transform(points.lon, points.lat)
    west, _, _, north = pixel_box(0, 0, 1, 1).bounds
    places = np.int_((north - y) / 10), np.int_((x - west) / 10)
    assert (np.take(CROPS, land[1][places]) == points.map_class).all()
    return points.assign(reference=np.take(CROPS, land[2][places]))


def test_olofssons_worked_example():
    counts = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    mapped, reference = (np.repeat(each, counts.ravel()) for each in np.indices((4, 4)))
    sample = StratifiedSample(0.09 * np.array([2e5, 1.5e5, 3.2e6, 6.45e6]), mapped, reference)
    area = sample.area(reference == 0)
    assert (area.value, area.margin) == pytest.approx((21_158, 6_158), abs=1)
    accuracies = sample.users_accuracy(0), sample.producers_accuracy(0), sample.overall_accuracy()
    found = [(round(each.value, 2), round(each.margin, 2)) for each in accuracies]
    assert found == [(0.88, 0.07), (0.75, 0.21), (0.95, 0.02)]


def test_intervals_cover_the_truth_in_500_samples(land):
    path, _, truth = land
    covered, random = [], np.random.default_rng(1)
    with Runner() as runner, ClassMap.open(path) as map:
        counted = census(map, None, runner)
        sizes = allocate(500, counted.total, sum(counted.pixels.values()))
        pixel = counted.total.sum() / truth.size
        west, true_west = (np.bincount(each[:, :75].ravel()) * pixel for each in land[1:])
        zone_covered = []
        for _ in range(500):
            mapped, rows, columns = draw(map, counted, sizes, random)
            sample = StratifiedSample(counted.total, mapped, truth[rows, columns])
            areas = [sample.area(sample.reference == k) for k in range(3)]
            shares = np.bincount(truth.ravel()) / truth.size
            errors = np.abs([each.value for each in areas] - shares * counted.total.sum())
            covered.append(errors < [each.margin for each in areas])
            parts = [sample.area_within(columns < 75, west, k) for k in range(3)]
            assert sum(part.value for part in parts) == pytest.approx(west.sum())
            errors = np.abs([part.value for part in parts] - true_west)
            zone_covered.append(errors < [part.margin for part in parts])
    np.testing.assert_allclose(np.mean(covered, 0), 0.95, atol=0.025)
    assert np.mean(zone_covered, 0).min() > 0.94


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


def test_a_reference_saved_from_a_spreadsheet(land, labelled, tmp_path):
    labelled.to_csv(clean := tmp_path / "clean.csv", index=False)
    typed = labelled.assign(reference=labelled.reference.str.title() + " ").rename(
        columns=str.upper
    )
    text = typed.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (saved := tmp_path / "saved.csv").write_text(f"Survey;;;;\r\n{text};;;;\r\n", "utf-8-sig")
    assert evaluation.area(land[0], reference=saved) == evaluation.area(land[0], reference=clean)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda p: p.replace({"reference": {"rice": None}}), "have no reference class"),
        (lambda p: p.replace({"reference": {"maize": "maze"}}), "If it means 'maize'"),
        (lambda p: p.replace({"reference": {"maize": "corn"}}), "If they mean the same"),
        (lambda p: p.assign(map_class="wheat"), "map_class that the map lacks"),
        (lambda p: p.assign(lon=p.lat, lat=p.lon), "no lon and lat in degrees"),
        (lambda p: p.round(2), "keep six decimals"),
        (lambda p: p[p.map_class != "rice"], "fewer than two points mapped as rice"),
        (lambda p: pd.concat([p, p[:1]]), "listed twice"),
    ],
)
def test_a_reference_that_would_bias_the_estimate(land, labelled, tmp_path, spoil, message):
    spoil(labelled).to_csv(tmp_path / "points.csv", index=False)
    with pytest.raises(CubeError, match=message):
        evaluation.area(land[0], reference=tmp_path / "points.csv")


def test_the_sample_of_a_similar_map_is_refused(land, labelled, tmp_path):
    labelled.to_csv(points := tmp_path / "points.csv", index=False)
    similar = land[1].copy()
    similar[:30] = 2
    with pytest.raises(CubeError, match="drawn from"):
        evaluation.area(write_map(tmp_path / "similar.tif", similar, CROPS), reference=points)


def test_a_sample_keeps_text_as_text_and_labels_safe(land, tmp_path):
    odd = write_map(tmp_path / "odd.tif", land[1], ("=1+1", *CROPS[1:]))
    evaluation.sample(odd, size=30, out=(out := tmp_path / "points.csv"))
    points = pd.read_csv(out)
    assert not points.map_class.str.startswith("=").any()
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.sample(odd, size=30, out=out)
    points.assign(reference=points.map_class).to_csv(out, index=False)
    assert evaluation.area(odd, reference=out).overall_accuracy.value == 1
