"""The built-in studies, and the page that maps the papers to them."""

import re
from pathlib import Path

import numpy as np
import pytest
from archive import Archive, write_raster

from cropcube import cube, evaluation
from cropcube.training.studies import dense, parcels
from cropcube.training.studies.dense.subject import CubeSubject
from cropcube.training.studies.engine import read_study
from cropcube.training.studies.parcels.subject import TableSubject

PAGE = (Path(__file__).parents[3] / "docs" / "studies.md").read_text()
DENSE, PARCELS = (
    sorted(path.stem for path in kind.library.glob("*.toml"))
    for kind in (CubeSubject, TableSubject)
)
SOURCES = "primary,secondary,coarse"


def files_of(name, of_parcels=False):
    kind, home = (TableSubject, parcels) if of_parcels else (CubeSubject, dense)
    _, spec = read_study(name, kind, home.command.EXHIBITS)
    tables = [table.name for table in spec.table] + ["settings", "trials"] * spec.trained
    return {"report.html", *(f"{n}.csv" for n in tables), *(f"{f.name}.png" for f in spec.figure)}


@pytest.mark.parametrize(
    ("paper", "tables", "figures"), [("MAOSTFNet", 15, 8), ("STLRNet", 8, 6), ("GCAT", 8, 12)]
)
def test_the_page_maps_every_item_to_a_file_that_its_study_writes(paper, tables, figures):
    section = PAGE.split(f"### {paper}\n")[1].split("\n#")[0]
    for kind, count in (("Table", tables), ("Figure", figures)):
        assert re.findall(rf"^\| {kind} (\d+) ", section, re.M) == [*map(str, range(1, count + 1))]
    mapped = re.findall(r"\| `cube (parcels )?study ([\w-]+)` \| (.+) \|", section)
    assert len(mapped) >= tables + figures - 3
    for of_parcels, name, files in mapped:
        assert set(re.findall("`(.+?)`", files)) <= files_of(name, of_parcels)


def test_help_names_every_study():
    for home, names in ((dense, DENSE), (parcels, PARCELS)):
        assert set(names) <= set(re.findall(r"[\w-]+", home.study.__doc__))


def test_every_row_of_every_study_has_sound_settings(
    labelled_cube, simulated_parcels, tmp_path, monkeypatch
):
    for kind in (CubeSubject, TableSubject):
        monkeypatch.setattr(kind, "seconds", lambda *arguments: 0)
    common = {"out": tmp_path, "seeds": "1", "dry_run": True}
    (example := tmp_path / "example.toml").write_text(PAGE.split("```toml")[1].split("```")[0])
    plans = [dense.study(n, labelled_cube, labels=SOURCES, **common) for n in (*DENSE, example)]
    common["replay"] = simulated_parcels.with_name("later.parquet")
    plans += [parcels.study(name, simulated_parcels, **common) for name in PARCELS]
    assert [plan.failed | plan.skipped for plan in plans] == [{}] * len(plans)
    runs = {plan.study: {run.folder for run in plan.runs} for plan in plans}
    assert runs["screening"] | runs["products"] < runs["comparison"]
    assert len(runs["ablations"] & runs["perturbations"]) == 2
    assert len(runs["stlrnet-months"] & runs["stlrnet-ablations"]) == 2


def test_only_the_papers_networks_take_the_papers_training(labelled_cube, tmp_path, monkeypatch):
    recipes = {}

    def seconds(subject, run, *others):
        recipes[run.recipe["model"]] = run.recipe
        return 0

    monkeypatch.setattr(CubeSubject, "seconds", seconds)
    common = {"out": tmp_path, "labels": "primary", "seeds": "1", "dry_run": True}
    for recipe in (None, "maostfnet-paper"):
        plan = dense.study("comparison", labelled_cube, recipe=recipe, **common)
        hiding = [model for model in recipes if recipes[model]["hide_observations"]]
        assert (hiding, len(recipes), plan.untimed) == (["compact", "forest"], 12, hiding)
    settings = "learning_rate", "patch", "split_method", "min_crop_cover"
    assert [recipes["unet"][key] for key in settings] == [1e-4, 256, "hash", 0.1]
    assert [recipes["compact"][key] for key in settings] == [None, None, "hash", 0.1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_study_runs_on_ten_day_periods_of_two_years_with_few_bands(tmp_path):
    archive, random = Archive(tmp_path / "archive", 128), np.random.default_rng(0)
    classes = random.integers(1, 3, (16, 16), np.uint8).repeat(8, 0).repeat(8, 1)
    for day in ("2018-07-05", "2018-07-15", "2019-06-05", "2019-07-05", "2019-07-25"):
        archive.optical(f"{day}T02:30:00Z", 400.0 * classes + random.integers(0, 99, classes.shape))
    shape = {"period": "10d", "bands": "B03,B04,B08", "resolution": 20}
    path = archive.build(months="2018-07,2019-06,2019-07", **shape)
    labels = write_raster(tmp_path / "labels.tif", classes)
    cube.labels(path, "survey", labels, codes={1: "水稻", 2: "other"})
    (spec := tmp_path / "mine.toml").write_text(
        """title = "t"
        train.model = "maostfnet"
        figure = [
            { name = "a", kind = "attention" }, { name = "g", kind = "gates" },
            { name = "m", kind = "maps" }, { name = "t", kind = "trajectories" },
        ]
        [[row]]
        name = "All"
        [[row]]
        name = "Forest"
        train = { model = "forest", months = 7 }
        [[row]]
        name = "No {month}"
        each.month = "months"
        score = { perturb = "remove-month", month = "{month}" }"""
    )
    report = dense.study(spec, path, out=tmp_path, budget="tiny", steps_per_epoch=2, seeds=1)
    names = ["All", "Forest", "No July 2018", "No June 2019", "No July 2019"]
    assert [line["row"] for line in report.tables["scores"]] == names
    assert len({line["reference"] for line in report.tables["scores"]}) == 1
    assert report.tables["scores"][1]["oa"] > 0.95
    assert (report.trained, report.skipped, len(report.files)) == (2, {}, 8)


def test_tables_of_the_data_agree_with_evaluate(labelled_cube, trained_run, tmp_path):
    (path := tmp_path / "facts.toml").write_text(
        'title = "t"\ntable = [{ name = "c", measure = "composition" },'
        ' { name = "s", measure = "screening" }]'
    )
    tables = dense.study(path, labelled_cube, out=tmp_path, labels="primary").tables
    evaluation.predict(trained_run, labelled_cube, out=tmp_path / "map.tif", runtime="torch")
    found = evaluation.evaluate(tmp_path / "map.tif", labelled_cube, min_crop_cover=0.1)
    support = {name: scores.support for name, scores in found.classes.items()}
    assert (support | {"Labels": "primary"}).items() <= tables["c"][2].items()
    assert support.items() <= tables["s"][2].items()


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.slow
def test_every_kind_of_figure_draws(labelled_cube, simulated_parcels, tmp_path):
    def every(home, rows, **chosen):
        figures = (
            f'[[figure]]\nname = "{kind}"\nkind = "{kind}"\nrows = ["{chosen.get(kind, "*")}"]\n'
            for kind in home.command.EXHIBITS.drawings
        )
        (path := tmp_path / "every.toml").write_text(f'title = "t"\n{rows}\n{"".join(figures)}')
        return path

    rows = """row = [
        { name = "a", train.model = "maostfnet" },
        { name = "b", train = { model = "stlrnet", distil = false } },
    ]"""
    quick = {"out": tmp_path, "budget": "tiny", "seeds": "1"}
    options = {"labels": SOURCES, "steps_per_epoch": 2, "runtime": "torch"}
    one = dense.study(every(dense, rows, embedding="b"), labelled_cube, **quick, **options)
    rows = 'row = [{ name = "a", train.model = "s2-gru" }, { name = "b", gain_over = "a" }]'
    options = {"checkpoints": "08-31", "block_km": 0.2, "epochs": 1}
    other = parcels.study(every(parcels, rows), simulated_parcels, **quick, **options)
    for home, report in ((dense, one), (parcels, other)):
        assert {f"{kind}.png" for kind in home.command.EXHIBITS.drawings} <= set(report.files)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("studies")


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", DENSE)
def test_a_dense_study_runs(name, labelled_cube, out):
    quick = {"budget": "tiny", "steps_per_epoch": 4, "runtime": "torch", "seeds": "1"}
    report = dense.study(name, labelled_cube, out=out, labels=SOURCES, **quick)
    assert (set(report.files), report.skipped) == (files_of(name), {})


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", PARCELS)
def test_a_parcel_study_runs(name, simulated_parcels, out):
    quick = {"budget": "tiny", "epochs": 1, "seeds": "0"}
    later = simulated_parcels.with_name("later.parquet")
    report = parcels.study(name, simulated_parcels, out=out, replay=later, **quick)
    assert (set(report.files), report.skipped) == (files_of(name, True), {})


@pytest.mark.acceptance
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", sorted(set(PARCELS) - {"replay"}))
def test_a_parcel_study_runs_on_one_real_sensor(name, real_data, out):
    quick = {"budget": "tiny", "epochs": 1, "seeds": "0", "folds": "2"}
    report = parcels.study(name, real_data / "arkansas-2021.parquet", out=out / "real", **quick)
    assert set(report.files) == files_of(name, True)
