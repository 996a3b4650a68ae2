import re
from html import unescape
from itertools import combinations
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from archive import pixel_box, write_raster, write_shapes
from browser import layout_faults
from class_maps import predicted, read, with_errors, write_map, write_quality
from odc.geo.geobox import GeoBox
from scipy.spatial import KDTree

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store
from cropcube.evaluation.class_map import pixels_at
from cropcube.evaluation.html import Page
from cropcube.evaluation.reporting.pictures import MapFrame
from cropcube.evaluation.reporting.trust import percent
from cropcube.training.studies.dense import study

SHAPE = 200, 300
NAMES = (
    "dbl crop winwht/soybeans",
    "水稻",
    "pasture, meadow and other permanent grassland, not irrigated",
    "大豆与玉米带状复合种植",
    "winter_common_soft_wheat_for_seed_production_only",
)


def made_up_job(folder, classes):
    """A simulated cube, and a map of it with a masked corner, zones, quality and a sample."""
    random = np.random.default_rng(0)
    names = [NAMES[k] if k < 5 else f"{NAMES[k % 5]} {k}" for k in range(classes)]
    fields = KDTree(random.random((600, 2)) * SHAPE).query(np.indices(SHAPE).T)[1].T
    truth = fields % classes
    mapped = with_errors(np.arange(600) % classes, 0.2)[fields]
    mapped[:30, :60] = 255
    path = folder / "cube.zarr"
    radar = write_raster(folder / "radar_2019_06.tif", np.full((2, *SHAPE), -10, np.float32))
    cube.import_files(radar, out=path)
    cube.labels(path, "primary", write_map(folder / "labels.tif", truth, names))
    cube.split(path)
    map = predicted(folder / "map.tif", path, mapped, names, last_day="2019-06-28")
    quality = np.select([mapped == 255, fields % 23 == 0, fields % 41 == 0], [255, 1, 2])
    write_quality(map, quality)
    evaluation.sample(map, size=600, out=folder / "points.csv")
    points = pd.read_csv(folder / "points.csv")
    labels = truth[pixels_at(Store.open(path).lattice, points)]
    points.assign(reference=np.take(names, labels)).to_csv(folder / "points.csv")
    boxes = [(0, 0, 200, 140), (0, 140, 120, 300), (120, 140, 200, 300), (0, 0, 25, 50)]
    zone_names = ["前郭尔罗斯蒙古族自治县", "North Saint-Martin-de-Bienfaite", "South", "Town"]
    zones = write_shapes(folder / "zones.gpkg", [pixel_box(*box) for box in boxes], name=zone_names)
    return map, path, {"zones": zones, "reference": folder / "points.csv"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return made_up_job(tmp_path_factory.mktemp("job"), 4)


def text_of(page):
    return unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page.read_text("utf-8"), flags=re.S))


def test_the_report_gives_areas_trust_omissions_and_every_zone(job, tmp_path):
    map, path, options = job
    page = tmp_path / "report.html"
    scores = evaluation.evaluate(map, path, **options, subset="all", report=page)
    low, high = evaluation.area(map, **options).classes["水稻"].adjusted_hectares.interval
    text = text_of(page)
    expected = [
        "44.24° N, 124.27° E, from satellite imagery of June 2019, with data up to 28 June 2019",
        f"{low:,.1f} to {high:,.1f}",
        "Checked at 600 random points",
        "1,800 labelled pixels (3.0%) are unmapped",
        f"{scores.quality.few_observations_hectares:.1f} ha with few observations",
        "Overall accuracy",
        "No pixel of this zone was scored",
    ]
    places = [text.index(each) for each in expected]
    assert places == sorted(places)
    assert not re.search(r"\b(OA|AA|m?IoU)\b", text)
    source = page.read_text("utf-8")
    assert (source.count('<table class="matrix'), source.count("<img")) == (4, 4)
    assert not re.search(r'<script|(src|href)="(?!data:)', source)


def test_areas_come_largest_first_with_bars_to_scale_and_a_total(job, tmp_path):
    map, _, options = job
    page = tmp_path / "report.html"
    areas = evaluation.area(map, reference=options["reference"], report=page)
    adjusted = sorted(
        (each.adjusted_hectares for each in areas.classes.values()), key=attrgetter("value")
    )
    longest = max(each.interval[1] for each in adjusted)
    bar = r'<rect width="(\S+)".*?<path d="M(\S+) .*?H([\d.]+)'
    drawn = np.float64(re.findall(bar, page.read_text("utf-8"))) * longest
    expected = [(each.value, *each.interval) for each in reversed(adjusted)]
    np.testing.assert_allclose(drawn, expected, atol=0.05)
    assert re.search(rf"All classes\s+{areas.mapped_hectares:.1f}\s+100%", text_of(page))


def test_the_report_says_what_a_baseline_and_crop_cover_left_out(tmp_path):
    truth = np.zeros((256, 512), np.uint8)
    truth[:, :256] = 1
    names = ("other", "maize")
    path = tmp_path / "cube.zarr"
    radar = np.full((2, *truth.shape), -10, np.float32)
    cube.import_files(write_raster(tmp_path / "radar_2019_06.tif", radar), out=path)
    map = write_map(tmp_path / "map.tif", truth, names)
    cube.labels(path, "primary", map)
    truth[:10, :100] = 255
    baseline = write_map(tmp_path / "baseline.tif", truth, names)
    page = tmp_path / "report.html"
    options = {"subset": "all", "baseline": baseline, "min_crop_cover": 0.1}
    evaluation.evaluate(map, path, **options, report=page)
    text = text_of(page)
    assert "1,000 labelled pixels (0.8%) are unmapped in the baseline" in text
    assert "65,536 labelled pixels (50.0%) lie in patches with under 10% crops" in text


@pytest.mark.parametrize(
    ("share", "text"),
    [(0, "0%"), (1e-5, "under 0.1%"), (0.004, "0.4%"), (0.9999, "over 99.9%"), (1, "100%")],
)
def test_no_share_is_rounded_to_none_or_all(share, text):
    assert percent(share) == text


def test_a_matrix_of_many_classes_shows_every_cell_once(tmp_path):
    counts = np.random.default_rng(0).poisson(0.2, (60, 60)) + 100 * np.eye(60, dtype=int)
    page = Page("")
    page.matrix([f"c{k}" for k in range(60)], counts)
    page.save(tmp_path / "page.html")
    cells = re.findall(r"c(\d+) mapped as c(\d+): (\d+)", (tmp_path / "page.html").read_text())
    shown = np.zeros_like(counts)
    for row, column, count in np.int_(cells):
        shown[row, column] += count
    np.testing.assert_array_equal(shown, counts)


def test_a_wide_table_continues_below_with_its_names_and_loses_no_cell(tmp_path):
    page = Page("")
    page.table(["Row", *(f"class {k}" for k in range(60))], [["first", *range(1000, 1060)]])
    page.save(tmp_path / "page.html")
    text = text_of(tmp_path / "page.html")
    assert re.findall(r"1,0(\d\d)", text) == [f"{k:02}" for k in range(60)]
    assert text.count("first") == (tmp_path / "page.html").read_text().count("<table") > 5


def test_a_report_keeps_text_as_text_and_is_never_replaced_unasked(job, tmp_path):
    name = '<b>=1+1</b>"$\\frac$'
    degrees = Affine(1.2e-4, 0, 124.25, 0, -1.2e-4, 44.25), "EPSG:4326"
    odd = write_map(tmp_path / "a.tif", read(job[0]), (name, "b", "c", "d"), *degrees)
    zones = write_shapes(tmp_path / "zones.gpkg", [pixel_box(0, 0, 200, 300)], name=[name])
    page = tmp_path / "report.html"
    for _ in range(2):
        evaluation.area(odd, zones=zones, report=page)
    written = page.read_text("utf-8")
    assert "&lt;b&gt;=1+1" in written and "<b>" not in written and "no intervals" in written
    with pytest.raises(CubeError, match="--overwrite"):
        evaluation.area(odd, report=page)
    assert page.read_text("utf-8") == written


@pytest.mark.acceptance
@pytest.mark.parametrize("classes", [4, 16, 60])
def test_nothing_is_clipped_or_overlaps_in_a_browser(tmp_path, classes):
    map, path, options = made_up_job(tmp_path, classes)
    page = tmp_path / "report.html"
    evaluation.evaluate(map, path, **options, subset="all", strata=True, baseline=map, report=page)
    data_study = study("data", path, labels="primary", out=tmp_path / "study")
    for width in (1280, 800):
        assert layout_faults(page, width) == []
        assert layout_faults(Path(data_study.report), width) == []


def test_a_long_narrow_map_has_coordinates_that_stay_apart():
    for shape in [(40, 3000), (3000, 40), (200, 300)]:
        grid = GeoBox(shape, Affine(10, 0, 600_000, 0, -10, 4_900_000), "EPSG:32651")
        frame = MapFrame(grid, None)
        figure = frame.draw(np.zeros((1, 1), np.uint8), ["#ffffff"])
        figure.draw_without_rendering()
        (axes,) = figure.axes
        labels = [*axes.get_xticklabels(), *axes.get_yticklabels()]
        boxes = [label.get_window_extent() for label in labels]
        assert boxes and not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.acceptance
def test_the_browser_check_finds_faults(tmp_path):
    page = tmp_path / "bad.html"
    page.write_text(
        f'<div style="overflow-x:auto">{"x" * 200}</div><p>a<p style="margin-top:-2em">b'
    )
    kinds = {fault.split(":")[0] for fault in layout_faults(page, 800)}
    assert kinds == {"too narrow", "off the page", "overlapping"}
