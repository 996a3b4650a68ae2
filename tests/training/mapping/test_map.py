import inspect
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import geopandas
import pandas as pd
import pytest
from runs import read

from cropcube import cube, evaluation, training
from cropcube.cube import CubeError
from cropcube.cube.simulation import simulate
from cropcube.training.mapping.job import MapJob
from cropcube.training.mapping.steps import contents_of

STEPS = ("labels", "training", "prediction", "areas", "report")
JOB = """
Region = "admin.gpkg"
where = "province = 'here'"
year = 2019
months = [6, 7, 8]
catalog = "scenes"
labels = "survey.xlsx"
zones = "admin.gpkg"
zone-column = "county"
model = "forest"
out = "result"
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    files = simulate(folder / "scenes", side=128, optical_passes=2, radar_passes=1, two_zones=False)
    fields = geopandas.read_file(files.fields)
    points = fields.representative_point().to_crs(4326)
    survey = pd.DataFrame({"Longitude": points.x, "Latitude": points.y, "Crop": fields.crop})
    survey.to_excel(folder / "survey.xlsx", index=False)
    here = geopandas.read_file(files.region).assign(province="here", county="=one")
    there = here.assign(province="there", county="two", geometry=here.translate(9000))
    pd.concat([here, there]).to_file(folder / "admin.gpkg")
    (folder / "job.toml").write_text(JOB)
    return folder, training.map(config=folder / "job.toml")


@pytest.fixture
def project(finished, tmp_path, monkeypatch):
    """The finished job, moved to another folder."""
    monkeypatch.chdir(shutil.copytree(finished[0], tmp_path / "moved"))
    return lambda **options: training.map(config="job.toml", **options)


def test_one_command_gives_what_the_single_ones_give(finished, tmp_path):
    folder, report = finished
    result = folder / "result"
    assert report.redone == STEPS and report.scores.oa > 0.5
    assert {"cube.zarr", "run", "map.tif", "areas.csv", "report.html"} <= {
        path.name for path in result.iterdir()
    }
    assert cube.info(result / "cube.zarr").shape == (128, 128)
    assert not cube.info(result / "cube.zarr").splits  # It would bind later labels to its blocks.
    evaluation.predict(result / "run", result / "cube.zarr", out=tmp_path / "map.tif")
    assert (read(result / "map.tif") == read(tmp_path / "map.tif")).all()
    assert report.scores.oa == evaluation.evaluate(result / "map.tif", result / "cube.zarr").oa
    assert "'=one" in (result / "areas.csv").read_text()
    assert evaluation.info(result / "run").model == "forest"
    assert evaluation.verify(result / "run").has_checksum
    assert "2019" in str(evaluation.info(result / "map.tif"))


def test_repeated_it_does_nothing_and_loads_no_torch(project, finished):
    script = (
        "import sys; from cropcube.cli.main import main;"
        "assert not main(['map', '--config', 'job.toml', '--json']) and 'torch' not in sys.modules"
    )
    files = [path for path in Path("result").rglob("*") if path.is_file()]
    written = [path.stat().st_mtime_ns for path in files]
    again = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert again["redone"] == [] and again["scores"]["oa"] == finished[1].scores.oa
    assert [path.stat().st_mtime_ns for path in files] == written


def test_only_what_is_out_of_date_is_redone(project):
    Path("result/areas.csv").unlink()
    assert project().redone == ("areas",)
    assert project(min_pixels=9).redone == STEPS[2:]
    september = project(months="6-9")
    assert september.redone == STEPS[1:] and september.last_day.month == 9


def test_files_that_are_not_its_own_stay(project):
    Path("result/areas.csv").write_text("my notes")
    with pytest.raises(CubeError, match=r"areas.csv is not as `cube map` left it"):
        project()
    with pytest.raises(CubeError, match="was made with"):
        project(crs="EPSG:32650")
    assert project(overwrite=True).redone == ("areas",)
    Path("other").mkdir()
    Path("other/report.html").write_text("mine")
    with pytest.raises(CubeError, match=r"report.html is not as"):
        project(out="other")
    assert [path.name for path in Path("other").iterdir()] == ["report.html"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": "survy.xlsx"}, "no file survy.xlsx. Check --labels"),
        ({"where": "state = 'here'"}, "Cannot apply --where"),
        ({"where": "province = 'hear'"}, "No row of"),
        ({"zone_column": "cuonty"}, "Did you mean 'county'"),
        ({"column": "corp"}, "Unknown column"),
        (
            {"zones": "scenes/fields.geojson", "where": "1 = 1"},
            "fits several files.*--region-where",
        ),
        ({"mask": "result/map.tif", "out": "result"}, "also an input"),
    ],
)
def test_slips_are_found_before_any_work(project, options, message):
    with pytest.raises(CubeError, match=message):
        project(**{"out": "new"} | options)
    assert not Path("new").exists()


def test_each_file_may_have_a_filter_of_its_own(project):
    options = {"codes": None, "labels_where": "Crop != 'rice'", "zones_where": "county = 'two'"}
    assert MapJob.of(options, "job.toml").file_options() == {
        "region": {"where": "province = 'here'"},
        "labels": {"where": "Crop != 'rice'"},
        "zones": {"where": "county = 'two'"},
        "mask": {},
    }


def test_a_folder_that_is_named_like_the_region_is_not_taken_for_it(tmp_path):
    names = {"region": "jilin", "labels": "crop10m", "catalog": "cdse", "recipe": "quick"}
    for name in names.values():
        (tmp_path / name).mkdir()
    lines = [f'{option} = "{name}"' for option, name in names.items()]
    (tmp_path / "job.toml").write_text("\n".join([*lines, "year = 2019", 'out = "jilin"']))
    assert MapJob.of({}, tmp_path / "job.toml").options(*names) == names


def test_edits_count_while_a_geopackage_is_still_open(tmp_path):
    path = tmp_path / "fields.gpkg"
    geopandas.GeoDataFrame(geometry=geopandas.points_from_xy([1], [2]), crs=4326).to_file(path)
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        before = contents_of(str(path))
        database.execute("DELETE FROM fields")
        assert contents_of(str(path)) != before


def test_a_jobs_folder_is_verified_whole(project):
    assert evaluation.verify("result").sound
    next(path for path in Path("result/cube.zarr/optical/c").rglob("*") if path.is_file()).unlink()
    assert not evaluation.verify("result").sound
    Path("result/run/weights.safetensors").write_bytes(b"")
    with pytest.raises(CubeError, match="safetensors is damaged"):
        evaluation.verify("result")


def test_every_option_may_be_in_a_job_file():
    options = inspect.signature(training.map).parameters.keys()
    assert options - {"config", "overwrite"} == MapJob.model_fields.keys()
    with pytest.raises(CubeError, match="Give --year, --labels"):
        training.map(region="jilin", out="out")
