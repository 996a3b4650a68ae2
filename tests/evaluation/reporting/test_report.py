import re
from html import unescape

import numpy as np
import pandas as pd
import pytest
from affine import Affine
from archive import pixel_box, write_raster, write_shapes
from browser import layout_faults
from class_maps import predicted, read, with_errors, write_map, write_quality
from scipy.spatial import KDTree

from cropcube import cube, evaluation
from cropcube.cube import CubeError
from cropcube.cube.store.store import Store
from cropcube.evaluation.class_map import pixels_at
from cropcube.evaluation.html import Page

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
        "with data up to 2019-06-28",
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
    for width in (1280, 800):
        assert layout_faults(page, width) == []


@pytest.mark.acceptance
def test_the_browser_check_finds_faults(tmp_path):
    page = tmp_path / "bad.html"
    page.write_text(
        f'<div style="overflow-x:auto">{"x" * 200}</div><p>a<p style="margin-top:-2em">b'
    )
    kinds = {fault.split(":")[0] for fault in layout_faults(page, 800)}
    assert kinds == {"too narrow", "off the page", "overlapping"}
