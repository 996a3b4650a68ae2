"""Follows each page of the manual as written, on a simulated Jilin and with very short training.

Each page is one test, in a folder of its own: `pytest tests/test_docs.py -k survey-points`.
A block that starts with a comment such as `# job.toml` is a file for the reader to save.
"""

import hashlib
import json
import re
import shlex
import shutil
import sys
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from unittest import mock

import geopandas
import pandas as pd
import pytest
import rasterio
from archive import items_of, write_raster
from distributed import LocalCluster
from made_up import parcel_rows, saved
from runs import read
from stand_in import BLOBS

from cropcube import cube, evaluation, training
from cropcube.cli.commands import COMMANDS
from cropcube.cube.common.recipes import load_recipe, merged
from cropcube.cube.geo import region
from cropcube.cube.indices import INDICES
from cropcube.cube.labelling.presets import PRESETS
from cropcube.cube.simulation import simulate, write_products
from cropcube.cube.sources.providers import PROVIDERS
from cropcube.models import registry
from cropcube.training.dense.recipe import BUILT_IN, Recipe

ROOT = Path(__file__).parents[1]
PAGES = {"README": ROOT / "README.md"} | {
    path.relative_to(ROOT / "docs").with_suffix("").as_posix(): path
    for path in sorted(ROOT.glob("docs/**/*.md"))
}
TESTED_APART = ("parcels", "decisions", "exploring", "studies")
NEED_THE_LABELS_PAGE = ("training", "default-model", "scores")
WALK_THROUGH_RESULTS = ("jilin-2019.zarr", "run", "map.tif", "july.tif")

SHORT = {"epochs": 1, "steps_per_epoch": 30}
NARROW = {"epochs": 1, "steps_per_epoch": 3, "validation_steps": 2, "patch": 16}
SHORT_PARCELS = ["--epochs", 1, "--block-km", 0.25]
SCHEDULER = "tcp://scheduler:8786"


def blocks(page):
    return re.findall(r"^```(sh|python|toml)\n(.*?)^```", PAGES[page].read_text(), re.M | re.S)


def command_lines(code):
    """The words after `cube` on each line."""
    for line in code.replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if words:
            # What torchrun starts is the same command; test_train.py runs it for real.
            program = "cropcube.cli" if words[0] == "torchrun" else "cube"
            yield words[words.index(program) + 1 :]


def short_recipe(kind, source, built_in, overrides):
    recipe = load_recipe(kind, source, built_in, merged(overrides, SHORT))
    if recipe.model in ("compact", "forest"):
        return recipe
    return load_recipe(
        kind, source, built_in, merged(overrides, NARROW | {"options": {"width": 4}})
    )


@pytest.fixture
def follow(run, tmp_path, monkeypatch):
    """Runs a page's blocks. `before(words)` does what the page asks of its reader."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def follow(page, before=list):
        names = {"__name__": "__main__"}
        for language, code in blocks(page):
            file = re.match(r"# ([\w-]+\.(?:py|toml))\n", code)
            if file:
                Path(file[1]).write_text(code)
            elif language == "toml":
                Path(f"{Path(page).name}.toml").write_text(code)
            elif language == "python":
                exec(code, names)
            else:
                for words in command_lines(code):
                    status, _, errors = run(*before(words))
                    assert status == 0, f"{page}: cube {shlex.join(words)}\n{errors}"

    with (
        mock.patch.dict(INDICES),
        mock.patch.dict(PROVIDERS),
        mock.patch.dict(registry._NETWORKS),
    ):
        yield follow


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    return simulate(folder, side=192, optical_passes=2, radar_passes=1, two_zones=False)


@pytest.fixture(scope="module")
def readers_files(scenes, tmp_path_factory):
    """The files that the pages expect their reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / "scenes").symlink_to(scenes.folder)
    write_products(scenes, folder / "downloads")
    maps = {"majorcrop": "primary", "necrops30m": "coarse", "crops-2018": "primary"}
    for name, source in maps.items():
        shutil.copy(scenes.labels(source), folder / f"{name}.tif")
    outline = geopandas.read_file(scenes.region).to_crs(4326).assign(name="jilin")
    for name in ("outlines.geojson", "counties.gpkg", "district.gpkg"):
        outline.to_file(folder / name)
    fields = geopandas.read_file(scenes.fields)
    fields.to_file(folder / "fields.gpkg")
    fields[fields.crop != "other"].to_file(folder / "cropland.gpkg")
    fields.assign(declared=fields.crop).to_file(folder / "register.gpkg")
    points = fields.representative_point().to_crs(4326)
    survey = pd.DataFrame({"lon": points.x, "lat": points.y, "crop": fields.crop})
    survey.to_excel(folder / "survey.xlsx", index=False)
    decibels = [[[-10.0] * 8] * 8] * 2
    write_raster(folder / "exports" / "jilin_2019_06.tif", decibels)
    return folder


@pytest.fixture(scope="module")
def walk_through(scenes, tmp_path_factory):
    """What the Jilin walk-through leaves, and a map of July. Many pages start from these."""
    folder = tmp_path_factory.mktemp("walk-through")
    path, run, whole_season, july = (folder / name for name in WALK_THROUGH_RESULTS)
    cube.build(region=scenes.region, year=2019, catalog=scenes.catalog, out=path)
    cube.labels(path, "crop10m", scenes.labels("secondary"))
    training.train(path, out=run, **SHORT)
    evaluation.predict(run, path, out=whole_season)
    evaluation.predict(run, path, months="6,7", out=july)
    return folder


@pytest.fixture
def jilin(scenes, readers_files, stand_in, tmp_path, monkeypatch):
    """The reader's files, and stand-ins for the services. 2018 has the same scenes as 2019."""
    for path in readers_files.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.setattr(region, "OUTLINES", readers_files / "outlines.geojson")
    items = items_of(scenes.catalog)
    stand_in.offer(items, hosts=BLOBS)
    for item in items:
        properties = json.loads(json.dumps(item["properties"]).replace("2019", "2018"))
        stand_in.offer([item | {"id": f"{item['id']}-2018", "properties": properties}], hosts=BLOBS)
    content = scenes.labels("secondary").read_bytes()
    stand_in.downloads["/crop10m"] = content
    download = "https://figshare.com/crop10m", hashlib.md5(content).hexdigest()
    monkeypatch.setitem(PRESETS, "crop10m", replace(PRESETS["crop10m"], downloads={2019: download}))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(import_module("cropcube.training.dense.train"), "load_recipe", short_recipe)


def copy_earlier_results(page, request):
    """Those of the walk-through's results that the page uses, and does not make itself."""
    code = "".join(code for _, code in blocks(page))
    words = re.findall(r"[^\s\"']+", code)
    if page == "jilin" or not set(WALK_THROUGH_RESULTS) & set(words):
        return
    folder = request.getfixturevalue("walk_through")
    made = re.findall(r"--out ([^\s.]+)", code)
    for path in folder.iterdir():
        if path.name.partition(".")[0] not in made:
            copy = shutil.copytree if path.is_dir() else shutil.copy
            copy(path, path.name)


def label_the_sample(scenes):
    points = pd.read_csv("sample.csv")
    places = geopandas.points_from_xy(points.lon, points.lat, crs=4326)
    names = dict(code.split("=") for code in scenes.codes("truth").split(","))
    with rasterio.open(scenes.labels("truth")) as truth:
        places = places.to_crs(truth.crs)
        codes = truth.sample(zip(places.x, places.y, strict=True))
        reference = [names.get(str(code), "other") for (code,) in codes]
    points.assign(reference=reference).to_csv("labelled.csv", index=False)


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p) and p not in TESTED_APART])
def test_a_page_can_be_followed(page, follow, jilin, scenes, request):
    copy_earlier_results(page, request)
    if page in NEED_THE_LABELS_PAGE:
        follow("labels")
    with ExitStack() as stack:
        address = SCHEDULER
        if any(SCHEDULER in code for _, code in blocks(page)):
            request.getfixturevalue("s3")
            local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
            cluster = LocalCluster(n_workers=1, processes=False, memory_limit=0, **local)
            address = stack.enter_context(cluster).scheduler_address

        def before(words):
            if "labelled.csv" in words:
                if not Path("sample.csv").exists():
                    evaluation.sample("map.tif", size=200, out="sample.csv")
                label_the_sample(scenes)
            return [word.replace(SCHEDULER, address) for word in words]

        follow(page, before)
    recipe = Path(f"{Path(page).name}.toml")
    if recipe.exists():
        assert load_recipe(Recipe, recipe, BUILT_IN, {}).model_fields_set
    if page == "guides/cluster":
        evaluation.predict("cluster-run", "s3://cubes/jilin.zarr", out="alone.tif")
        assert (read("alone.tif") == read("cluster.tif")).all()


def test_from_fields_to_decisions(follow, jilin, run):
    def before(words):
        if words[1] == "import":  # test_datasets.py imports their layouts; here a table stands in.
            rows = parcel_rows(400)
            saved(rows.assign(fold=rows.id % 5 + 1), Path(words[-1]))
            return [*words, "--help"]
        if words[1] == "calibrate":
            rows = pd.read_parquet("fields.parquet").drop(columns="geometry")
            rows["date"] = pd.to_datetime(rows.date) + pd.DateOffset(years=1)
            saved(rows, Path("survey-2020.csv"))
            saved(rows, Path("labelled.parquet"))
            saved(rows.drop(columns="label"), Path("fields-2020.parquet"))
            other = "fields.parquet", "--model", "s2-gru", "--out", "optical-run"
            run("parcels", "train", *other, *SHORT_PARCELS)
        return words + {"train": SHORT_PARCELS, "extract": ["--bands", "B04,B08"]}.get(words[1], [])

    follow("parcels", before)
    follow("decisions", before)
    assert len(pd.read_csv("july-2020.csv")) == len(geopandas.read_file("fields.gpkg"))


@pytest.mark.parametrize("full", [False, pytest.param(True, marks=pytest.mark.acceptance)])
def test_exploring_and_studying_the_demo(follow, run, request, full):
    """Reduced, a smaller simulation stands in for the demo's, and studies are only planned."""
    if full:
        run("demo")
    else:
        scenes = request.getfixturevalue("scenes")
        results = request.getfixturevalue("walk_through")
        shutil.copytree(scenes.folder, "cube-demo/simulated")
        path = shutil.copytree(results / "jilin-2019.zarr", "cube-demo/cube.zarr")
        cube.labels(path, "primary", scenes.labels("primary"), codes=scenes.codes("primary"))
        evaluation.predict(results / "run", path, out="cube-demo/map.tif")
        saved(parcel_rows(), Path("cube-demo/parcels.parquet"))
    Path("demo").symlink_to("cube-demo")

    def reduced(words):
        extra = "--help" if words[0] == "demo" else "--dry-run"
        return words if extra in words else [*words, extra]

    follow("exploring")
    assert Path("ndvi-july.tif").exists()
    follow("studies", list if full else reduced)
    options = "--labels", "primary", "--out", "own-study", "--dry-run"
    status, _, errors = run("study", "studies.toml", "demo/cube.zarr", *options)
    assert status == 0, errors


def test_every_command_and_recipe_key_is_documented():
    commands = PAGES["commands"].read_text()
    assert [name for name in COMMANDS if f"`cube {name}`" not in commands] == []
    keys = PAGES["training"].read_text()
    assert [key for key in Recipe.model_fields if f"`{key}`" not in keys] == []


def test_the_readme_lists_every_page():
    readme = PAGES["README"].read_text()
    assert [page for page in PAGES if f"(docs/{page}.md)" not in readme] == ["README"]


@pytest.mark.parametrize("path", PAGES.values(), ids=list(PAGES))
def test_links_lead_somewhere(path):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        target = path.parent / file if file else path
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
