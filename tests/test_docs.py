"""Follows the manual in one folder, on stand-ins: a simulated Jilin and very short training."""

import hashlib
import re
import shlex
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import rasterio
from archive import items_of, write_raster
from distributed import LocalCluster
from made_up import parcel_rows, saved
from stand_in import BLOBS

from cropcube.cli.commands import COMMANDS
from cropcube.cube.common.recipes import load_recipe, merged
from cropcube.cube.geo import region
from cropcube.cube.labelling.presets import PRESETS
from cropcube.evaluation.prediction import checks
from cropcube.training.dense.recipe import BUILT_IN, Recipe

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
DENSE = (
    *("../README", "jilin", "building", "labels", "training", "maps", "areas", "commands"),
    *("providers/planetary-computer", "providers/earth-search", "providers/other-catalogs"),
    *("python", "models", "clusters"),
)
SHORT = {"epochs": 1, "steps_per_epoch": 20, "patch": 16, "options": {"width": 4}}


def blocks(page):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", text, re.M | re.S)


@pytest.fixture
def follow(run, tmp_path, monkeypatch):
    """Runs a page's commands and Python. `before(words)` does what it asks of its reader."""
    monkeypatch.chdir(tmp_path)

    def follow(page, before=list):
        names = {}
        for language, code in blocks(page):
            if language == "python":
                exec(code, names)
            for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
                if words := shlex.split(line, comments=True):
                    # What torchrun starts is the same command; test_train.py runs it for real.
                    start = words.index("cropcube.cli" if words[0] == "torchrun" else "cube")
                    status, _, err = run(*before(words[start + 1 :]))
                    assert status == 0, f"{page}: {line}\n{err}"

    return follow


@pytest.fixture
def jilin(simulation, stand_in, tmp_path, monkeypatch):
    """The services, and the files that the pages expect their reader to have."""
    outline = geopandas.read_file(simulation.region).to_crs(4326).assign(name="jilin")
    outline.to_file(tmp_path / "outlines.geojson")
    monkeypatch.setattr(region, "OUTLINES", tmp_path / "outlines.geojson")
    stand_in.offer(items_of(simulation.catalog), hosts=BLOBS)
    stand_in.downloads["/crop10m"] = content = simulation.labels("secondary").read_bytes()
    download = "https://figshare.com/crop10m", hashlib.md5(content).hexdigest()
    monkeypatch.setitem(PRESETS, "crop10m", replace(PRESETS["crop10m"], downloads={2019: download}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    (tmp_path / "scenes").symlink_to(simulation.folder)
    for name, source in {"majorcrop": "primary", "necrops30m": "coarse", "labels": "truth"}.items():
        shutil.copy(simulation.labels(source), tmp_path / f"{name}.tif")
    fields = geopandas.read_file(simulation.fields)
    fields.to_file(tmp_path / "fields.gpkg")
    fields[fields.crop != "other"].to_file(tmp_path / "cropland.gpkg")
    outline.to_file(tmp_path / "counties.gpkg")
    decibels = [[[-10.0] * 8] * 8] * 2
    write_raster(tmp_path / "exports" / "jilin_2019_06.tif", decibels)


def test_from_scenes_to_areas(follow, jilin, s3, monkeypatch):
    monkeypatch.setattr(
        import_module("cropcube.training.dense.train"),
        "load_recipe",
        lambda *arguments: load_recipe(*arguments[:3], merged(arguments[3], SHORT)),
    )
    monkeypatch.setattr(checks, "LEAST_INT8_AGREEMENT", 0.5)
    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}

    def before(words):
        if "labelled.csv" in words:
            points = pd.read_csv("sample.csv")
            points.assign(reference=points.map_class).to_csv("labelled.csv")
        return [word.replace("tcp://scheduler:8786", cluster.scheduler_address) for word in words]

    with LocalCluster(n_workers=1, processes=False, memory_limit=0, **local) as cluster:
        for page in DENSE:
            follow(page, before)
    with rasterio.open("map.tif") as alone, rasterio.open("cluster.tif") as shared:
        assert (alone.read() == shared.read()).mean() > 0.999


def test_from_fields_to_decisions(follow, jilin, run):
    short = ["--epochs", 1, "--block-km", 0.25]

    def before(words):
        if words[1] == "import":  # test_datasets.py imports their layouts; here a table stands in.
            rows = parcel_rows(400)
            saved(rows.assign(fold=rows.id % 5 + 1), Path(words[-1]))
            return [*words, "--help"]
        if words[1] == "calibrate":
            rows = pd.read_parquet("fields.parquet").drop(columns="geometry")
            saved(rows, Path("labelled.parquet"))
            rows["date"] = pd.to_datetime(rows.date) + pd.DateOffset(years=1)
            saved(rows, Path("survey-2020.csv"))
            saved(rows.drop(columns="label"), Path("fields-2020.parquet"))
            other = "labelled.parquet", "--model", "s2-gru", "--out", "optical-run"
            run("parcels", "train", *other, *short)
        return words + {"train": short, "extract": ["--bands", "B04,B08"]}.get(words[1], [])

    follow("parcels", before)
    follow("decisions", before)
    assert len(pd.read_csv("july-2020.csv")) == len(geopandas.read_file("fields.gpkg"))


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_exploring_and_studying_the_demo(follow, run, simulation, labelled_cube, trained_run, full):
    """Reduced, a smaller simulation stands in for the demo's, and studies are only planned."""
    saved(parcel_rows(), Path("parcels.parquet"))
    if full:
        run("demo")
    else:
        shutil.copytree(simulation.folder, "cube-demo/simulated")
        shutil.copytree(labelled_cube, "cube-demo/cube.zarr")
        shutil.copy("parcels.parquet", "cube-demo")
        run("predict", trained_run, labelled_cube, "--out", "cube-demo/map.tif", "--runtime=torch")
    Path("demo").symlink_to("cube-demo")

    def reduced(words):
        extra = "--help" if words[0] == "demo" else "--dry-run"
        return words if extra in words else [*words, extra]

    follow("exploring")
    follow("studies", list if full else reduced)
    assert Path("ndvi-july.tif").exists()


def test_the_recipe_shown_is_valid(tmp_path):
    (code,) = (code for language, code in blocks("training") if language == "toml")
    (tmp_path / "recipe.toml").write_text(code)
    assert load_recipe(Recipe, tmp_path / "recipe.toml", BUILT_IN, {}).loss.boundary == 0


def test_every_command_and_recipe_key_is_documented():
    commands, training = ((ROOT / "docs" / f"{n}.md").read_text() for n in ("commands", "training"))
    assert [name for name in COMMANDS if f"`cube {name}`" not in commands] == []
    assert [key for key in Recipe.model_fields if f"`{key}`" not in training] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
